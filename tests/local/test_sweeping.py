"""No process and no cgroup is left, however things end, and nothing of others is touched."""

import os
import signal
import subprocess

import pytest

from cgroups import HOG, Group, inner_run
from moorage.model.attempt import State
from moorage.model.errors import EngineError
from moorage.scheduler.events import Ended

pytestmark = pytest.mark.usefixtures("cgroups")

# It has no parent, session, environment or mark left to know it by.
DAEMON = "(env -i prlimit --locks=unlimited setsid sh -c 'echo $$ >pid; exec sleep 600' &)"
WAIT = "until [ -e go ]; do sleep 0.02; done"


@pytest.mark.parametrize("how", ["exit", "stop", "leave"])
def test_a_daemon_and_the_cgroup_go_with_the_attempt(harness, how):
    attempt = harness.start(f"{DAEMON}; {WAIT}")
    daemon = harness.pid("pid")
    group = Group.of(daemon)
    if how == "exit":
        (harness.folder / "go").touch()
        harness.expect(Ended, attempt)
    elif how == "stop":
        harness.stop(attempt)
    else:
        harness.leave()
    assert not harness.alive(daemon)
    assert not group.exists()
    harness.leave()
    assert not group.parent.exists()


def test_work_that_keeps_forking_goes_at_its_time_limit(open_harness):
    harness = open_harness(grace=0.1)
    run = harness.sleeper().parent
    before = run.children()
    forks = "trap '' TERM; while :; do (setsid sleep 600 &); sleep 0.01; done"
    assert harness.run(forks, time_limit=0.3, processes=200).state == State.TIMED_OUT
    assert run.children() == before


def test_what_cannot_start_leaves_no_cgroup(harness):
    run = harness.sleeper().parent
    before = run.children()
    for command in (["no-such"], ["/"], ["true", "\0"]):
        assert harness.run(command).state == State.FAILED
    assert run.children() == before


def test_the_cgroups_that_work_makes_in_its_own_go_too(harness):
    attempt = harness.start(f"{DAEMON}; exec sleep 600")
    daemon = harness.pid("pid")
    group = Group.of(daemon)
    for folder in group.make("deeper").paths:
        (folder / "cgroup.procs").write_text(str(daemon))
    harness.stop(attempt)
    assert not harness.alive(daemon)
    assert not group.exists()


def test_a_cgroup_that_was_deleted_is_made_again(harness):
    attempt = harness.start("echo $$ >pid; exec sleep 600")
    run = Group.of(harness.pid("pid")).parent
    harness.stop(attempt)
    for folder in run.paths:
        folder.rmdir()
    assert harness.run(HOG, memory=2**25).state == State.OUT_OF_MEMORY


def test_a_killed_shim_leaves_nothing(harness):
    shim = harness.shim()
    harness.start(f"{DAEMON}; exec sleep 600")
    daemon = harness.pid("pid")
    run = Group.of(daemon).parent
    os.kill(shim, signal.SIGKILL)
    with pytest.raises(EngineError):
        harness.expect(Ended, 99)
    assert harness.until(lambda: not harness.alive(daemon) and not run.exists())


def test_the_next_start_sweeps_up_after_kill_9_and_spares_the_living(harness, open_harness, outer):
    living = harness.sleeper()
    command = inner_run(f"echo $PPID >shim; {DAEMON}; exec sleep 600")
    with subprocess.Popen(command, cwd=harness.folder) as run:
        shim, daemon = harness.pid("shim"), harness.pid("pid")
        left = Group.of(daemon).parent
        # Each would clear up after the other.
        run.send_signal(signal.SIGSTOP)
        os.kill(shim, signal.SIGKILL)
        run.kill()
    harness.until(lambda: not harness.alive(shim))
    open_harness()
    assert harness.until(lambda: not harness.alive(daemon) and not left.exists())
    assert living.read("pids.current") == "1"
    assert outer.exists()
