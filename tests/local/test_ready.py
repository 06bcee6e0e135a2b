from moorage.model.attempt import State
from moorage.scheduler.events import Ended, Inspected, Ready, Started


def test_a_replica_is_ready_once_its_probe_succeeds(harness):
    probe = "echo try >>tries; echo $WHO $MOORAGE_INDEX $(wc -l <tries); [ $(wc -l <tries) = 3 ]"
    attempt = harness.start("sleep 600", ready=probe, env={"WHO": "db"}, index=2)
    harness.expect(Ready, attempt)
    assert harness.engine.wait(harness.engine.now() + 0.15) == []
    harness.stop(attempt)
    assert harness.event_types() == [Started, Ready, Ended]
    assert harness.read("tries").split() == ["try"] * 3
    assert harness.read("logs/job.1.ready.log").splitlines() == [
        "db 2 2",
        "moorage: the ready command exited with status 1",
    ]


def test_a_probe_that_hangs_is_killed_and_tried_again(open_harness):
    harness = open_harness(probe_timeout=0.3)
    probe = "[ -s pid ] || { echo $$ >pid; exec sleep 600; }"
    harness.expect(Ready, harness.start("sleep 600", ready=probe))
    assert not harness.alive(harness.pid("pid"))
    assert "took more than 0.3s" in harness.read("logs/job.1.ready.log")


def test_a_replica_that_never_became_ready_points_to_the_reason(harness):
    attempt = harness.start(["sleep", "600"], ready=["./ping"])
    assert harness.read("logs/job.1.ready.log") == "moorage: command './ping' not found"
    assert harness.stop(attempt).log.read_text().endswith("see job.1.ready.log\n")
    assert Ready(attempt) not in harness.events


def test_a_probe_goes_with_its_replica(harness):
    server = "until [ -s pid ]; do sleep 0.01; done; exit 2"
    ended = harness.run(server, ready="echo $$ >pid; exec sleep 600")
    assert harness.event_types() == [Started, Ended]
    assert (ended.state, ended.exit_code) == (State.FAILED, 2)
    assert not harness.alive(harness.pid("pid"))
    assert list(ended.log.parent.iterdir()) == [ended.log]


def test_a_replica_can_be_probed_anew(served):
    served.serve()
    (served.folder / "up").touch()
    attempt = served.start("sleep 600", ready="echo >>tries; [ -e up ]")
    served.expect(Ready, attempt)
    (served.folder / "up").unlink()
    served.engine.probe(attempt)
    served.until(lambda: (served.folder / "tries").stat().st_size > 2)
    served.serve()
    served.expect(Started, attempt)
    assert served.event_types(attempt) == [Started]
    (served.folder / "up").touch()
    served.expect(Ready, attempt)


def test_an_inspection_tells_whether_a_replica_holds_a_lock(served, linux):
    served.serve()
    plain = served.start("echo >plain; exec sleep 600")
    locking = served.start("flock lock sh -c 'echo >locked; exec sleep 600'")
    served.read("plain"), served.read("locked")
    for attempt, exclusive in ((plain, False), (locking, True), (99, True)):
        served.engine.inspect(attempt)
        assert served.expect(Inspected, attempt).exclusive is exclusive
