import pytest

from moorage.slurm.states import OF_ATTEMPT, OF_JOB, OF_RUN, reason_code


@pytest.mark.parametrize(
    ("word", "meanings"),
    [
        ("PREEMPTED", ["cancelled", "cancelled", "lost"]),
        ("REQUEUE_HOLD", ["cancelled", "held", "waiting"]),
        ("SPECIAL_EXIT", ["failed", "held", "failed"]),
        ("CONFIGURING", ["running", "running", "waiting"]),
    ],
)
def test_a_state_means_what_its_reader_needs(word, meanings):
    assert [table[word] for table in (OF_RUN, OF_JOB, OF_ATTEMPT)] == meanings


@pytest.mark.parametrize(
    ("reason", "code"),
    [
        ("Priority", "priority"),
        ("DependencyNeverSatisfied", "dependency"),
        ("JobHeldAdmin", "held"),
        ("QOSMaxCpuPerUserLimit", "user_limit"),
        ("AssocGrpCpuLimit", "user_limit"),
        ("ReqNodeNotAvail, UnavailableNodes:n1", "nodes_closed"),
        ("QOSNotAllowed", ""),
    ],
)
def test_slurms_reasons_have_our_codes(reason, code):
    assert reason_code(reason) == code
