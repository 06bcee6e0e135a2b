import time

import pytest

from builders import cluster
from moorage.local import machine as gpus
from moorage.local.machine import this_machine
from moorage.model.attempt import Kind, State
from moorage.scheduler.events import Delayed, Ended, Started

ON_N2 = (("n2", 1),)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def with_gpus(count, visible=None):
        for name in (*range(count), "ctl", "-uvm"):
            (tmp_path / f"nvidia{name}").touch()
        monkeypatch.setattr(gpus, "_DEVICES", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    return with_gpus


def hold(harness, **options):
    """Start work that keeps its devices, and return its id and what it sees."""
    attempt = harness.start("echo $CUDA_VISIBLE_DEVICES >$MOORAGE_NAME; exec sleep 600", **options)
    seen = harness.read("job")
    (harness.folder / "job").unlink()
    return attempt, seen


@pytest.mark.parametrize(
    ("visible", "count"),
    [(None, 3), ("", 0), ("-1", 0), ("2, 0", 2), ("0,7,1", 1), ("GPU-8932f937", 1)],
)
def test_the_one_node_has_the_devices_that_cuda_would_see(machine, visible, count):
    machine(3, visible)
    assert this_machine().total("gpu") == count * 1000


def test_attempts_have_distinct_devices_and_give_them_back(machine, open_harness):
    machine(4)
    harness = open_harness(cluster(1, gpu=4))
    (first, one), (_, two) = hold(harness, gpu=1), hold(harness, gpu=2)
    assert (one, two) == ("0", "1,2")
    harness.stop(first)
    assert harness.run(["no-such"], gpu=2).exit_code == 127
    assert hold(harness, gpu=2)[1] == "0,3"


def test_work_that_asks_for_none_sees_none_whatever_its_env_says(machine, open_harness):
    machine(2)
    ended = open_harness().run(["env"], env={"CUDA_VISIBLE_DEVICES": "0"})
    assert "CUDA_VISIBLE_DEVICES=" in ended.log.read_text().splitlines()


def test_nodes_take_the_devices_of_an_outer_list_in_turn(machine, open_harness):
    machine(8, "6,GPU-8932f937,3,5")
    harness = open_harness(cluster(2, gpu=2))
    assert hold(harness, gpu=2, shares=ON_N2)[1] == "3,5"
    assert hold(harness, gpu=2)[1] == "6,GPU-8932f937"


def test_a_node_larger_than_the_machine_never_gets_a_hidden_device(machine, open_harness):
    machine(4, "1")
    harness = open_harness(cluster(2, gpu=3))
    assert hold(harness, gpu=3)[1] == hold(harness, gpu=3, shares=ON_N2)[1] == "1,4,5"


def test_fractions_share_a_device_and_leave_the_others_whole(machine, open_harness):
    machine(2)
    harness = open_harness(cluster(1, gpu=2))
    assert [hold(harness, gpu=gpu)[1] for gpu in (0.5, 1, 0.25, 0.25)] == ["0", "1", "0", "0"]


def test_each_member_of_a_gang_has_its_own(machine, open_harness):
    machine(0)
    harness = open_harness(cluster(1, gpu=4))
    attempt = harness.start("echo $CUDA_VISIBLE_DEVICES", gpu=2, shares=(("n1", 2),))
    logs = sorted(harness.expect(Ended, attempt).log.parent.iterdir())
    assert [log.read_text() for log in logs] == ["0,1\n", "2,3\n"]


@pytest.fixture
def scattered(machine, open_harness):
    """A harness with half of each of its two devices taken, and the attempt on the second."""
    machine(2)
    harness = open_harness(cluster(1, gpu=2))
    _, (between, _), (last, _) = (hold(harness, gpu=0.5) for _ in range(3))
    harness.stop(between)
    return harness, last


def test_a_whole_device_is_waited_for_rather_than_shared(scattered):
    harness, fraction = scattered
    whole = harness.start("echo $CUDA_VISIBLE_DEVICES", gpu=1)
    assert harness.expect(Delayed, whole).reason.startswith("waits for 1 whole GPU on n1")
    harness.run("true")
    assert harness.event_types(whole) == []
    freed = time.time()
    harness.stop(fraction)
    assert harness.expect(Ended, whole).log.read_text() == "1\n"
    assert harness.expect(Started, whole).at >= freed


def test_work_that_waits_for_a_device_can_be_stopped_and_never_starts(scattered):
    harness, fraction = scattered
    whole = harness.start("true", gpu=1)
    ended = harness.stop(whole)
    assert (ended.state, ended.ran) == (State.CANCELLED, False)
    harness.stop(fraction)
    assert hold(harness, gpu=1)[1] == "1"
    assert harness.event_types(whole) == [Ended]


def test_a_fraction_waits_rather_than_overfill_a_device(machine, open_harness):
    machine(2)
    harness = open_harness(cluster(1, gpu=2))
    _, (second, device) = hold(harness, gpu=0.6), hold(harness, gpu=0.6)
    third = harness.start("echo $CUDA_VISIBLE_DEVICES", gpu=0.6)
    assert harness.expect(Delayed, third).reason.startswith("waits for 0.6 of one GPU on n1")
    harness.stop(second)
    assert harness.expect(Ended, third).log.read_text() == f"{device}\n"


def test_what_could_never_have_its_devices_fails_and_says_why(machine, open_harness):
    machine(2)
    harness = open_harness(cluster(1, gpu=2))
    gang = harness.run("true", gpu=0.6, shares=(("n1", 3),))
    for _ in range(2):
        hold(harness, gpu=0.6, kind=Kind.SERVICE)
    job = harness.run("true", gpu=0.8)
    assert [(each.state, each.ran) for each in (gang, job)] == [(State.FAILED, False)] * 2
    assert gang.reason.endswith("as its members would overfill the devices")
    assert job.reason.endswith("as services hold a part of the devices")


def test_a_server_warns_of_more_gpus_than_the_machine_has(machine, served):
    machine(1)
    served.serve(cluster(2, gpu=1))
    assert "the nodes have 2 GPUs and this machine has 1" in " ".join(served.engine.warnings)
