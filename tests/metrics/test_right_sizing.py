import pytest

from histories import history, row
from moorage.metrics.right_sizing import sizings
from moorage.model.outcome import Request

MI, GI = 2**20, 2**30


def sizing(**measured):
    (only,) = sizings(history(row(end=100, **measured))).values()
    return only


@pytest.mark.parametrize(
    ("used", "throttled", "cores"),
    [(2, 0, 0.1), (33, None, 0.4), (102, 0, 1), (130, 0, 2), (25, 75, 1), (790, 0, 8)],
)
def test_the_suggested_cores_are_those_used_and_those_withheld(used, throttled, cores):
    assert sizing(cpu=0.25, cpu_seconds=used, throttled_seconds=throttled).suggested.cpu == cores


@pytest.mark.parametrize(
    ("asked", "peak", "state", "suggested"),
    [
        (8, 100 * MI, "succeeded", 128 * MI),
        (0, 3 * GI, "timed_out", 3.75 * GI),
        (1, GI, "succeeded", GI),
        (1, 2 * GI, "succeeded", 2.5 * GI),  # where the limit is not enforced
        (1, GI, "out_of_memory", 2 * GI),
        (8, MI, "failed", None),
    ],
)
def test_the_suggested_memory_leaves_room(asked, peak, state, suggested):
    assert sizing(memory=asked, peak_memory=peak, state=state).suggested.memory == suggested


def test_throttled_work_is_never_told_to_ask_for_less():
    assert sizing(cpu=4, cpu_seconds=25, throttled_seconds=75).suggested.cpu == 4
    assert sizing(cpu=4, cpu_seconds=99, throttled_seconds=1).suggested.cpu == 1


def test_a_gang_is_judged_member_by_member():
    gang = sizing(count=4, cpu=8, memory=16, cpu_seconds=400, peak_memory=GI)
    assert (gang.requested, gang.used) == (Request(2, 4 * GI), Request(1, GI))
    assert gang.cpu_seconds == 400


def test_copies_share_an_entry_and_the_hungriest_decides():
    found = sizings(
        history(
            row(name="db/main/0", kind="service", cpu_seconds=1),
            row(name="flow/7", kind="task", cpu_seconds=2),
            row(name="sweep[1]", cpu_seconds=2),
            row(name="sweep[2]", cpu_seconds=9),
            row(name="unmeasured"),
        )
    )
    assert list(found) == ["sweep", "flow/7", "db/main"]
    assert (found["sweep"].attempts, found["sweep"].used.cpu) == (2, 0.9)


def test_a_moment_says_nothing_about_cores():
    (brief,) = sizings(history(row(end=0, cpu_seconds=0.001), row(name="job0", end=0.5))).values()
    assert (brief.used.cpu, brief.suggested.cpu) == (None, None)


def test_real_cores_are_not_suggested_for_a_request_in_virtual_ones():
    past = history(row(end=100, cpu=16, cpu_seconds=80, peak_memory=100 * MI))
    (found,) = sizings(past, real_cores=False).values()
    assert (found.used.cpu, found.suggested) == (0.8, Request(None, 128 * MI))
