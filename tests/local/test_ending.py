"""Exits, stops and time limits, and that nothing is left after any of them."""

import os
import signal
import sys

import pytest

from moorage.local.shim import procfs
from moorage.local.shim.cgroups import hierarchy
from moorage.model.attempt import State
from moorage.scheduler.events import Ended

IDLE = "while :; do sleep 0.02; done"
PAIR = (("n1", 1), ("n2", 1))
EVERYWHERE = pytest.mark.parametrize("system", ["linux", "no cgroups", "old linux", "groups alone"])
ON_LINUX = pytest.mark.parametrize("system", ["linux", "no cgroups", "old linux"])


def child(name, prefix=""):
    return f"{prefix} sh -c 'echo $$ >{name}; exec sleep 600' </dev/null >/dev/null 2>&1 &"


def daemon(name):
    """With nothing left to know it by: no parent, session, environment or open file."""
    return f"({child(name, 'env -i setsid')})"


def summary(ended):
    return ended.state, ended.exit_code, ended.reason


@pytest.mark.parametrize(
    ("command", "code", "reason"),
    [
        ("exit 3", 3, "exited with status 3"),
        ("kill -KILL $$", 137, "killed by SIGKILL"),
        ("kill -TERM 0", 143, "killed by SIGTERM"),
    ],
)
def test_a_failure_has_its_code_and_reason(harness, command, code, reason):
    assert summary(harness.run(command)) == (State.FAILED, code, reason)


def test_a_time_limit_is_kept(harness):
    ended = harness.run(["sleep", "600"], time_limit=0.05)
    assert summary(ended) == (State.TIMED_OUT, 143, "reached its time limit of 0.05s")
    assert ended.log.read_text() == "moorage: reached its time limit of 0.05s\n"


def test_work_that_is_stopped_is_cancelled_even_if_it_exits_well(harness):
    attempt = harness.start(f"trap 'exit 0' TERM; echo >up; {IDLE}")
    harness.read("up")
    assert summary(harness.stop(attempt)) == (State.CANCELLED, 0, "stopped")


@EVERYWHERE
def test_sigkill_follows_the_grace_period(pretend, open_harness, system):
    pretend(system)
    harness = open_harness(grace=0.1)
    attempt = harness.start(f"trap '' TERM; echo >up; {IDLE}")
    harness.read("up")
    assert summary(harness.stop(attempt)) == (State.CANCELLED, 137, "stopped")


def test_sigkill_comes_before_forks_are_refused_and_again_after(tmp_path, monkeypatch):
    (tmp_path / "cgroup.procs").write_text(f"{os.getpid()}\n")
    (limit := tmp_path / "pids.max").write_text("9")
    limits = []
    monkeypatch.setattr(procfs, "send", lambda *_: limits.append(limit.read_text()))
    hierarchy.kill(str(tmp_path))
    assert limits == ["9", "0"]


@EVERYWHERE
def test_a_child_may_clean_up_after_its_shell_has_died(pretend, open_harness, system):
    pretend(system)
    harness = open_harness()
    cleanup = "echo term >>heard; sleep 0.2 && echo clean >>heard; exit"
    attempt = harness.start(f"sh -c \"trap '{cleanup}' TERM; echo >up; {IDLE}\"; true")
    harness.read("up")
    harness.engine.stop(attempt)
    harness.stop(attempt)
    assert (harness.folder / "heard").read_text() == "term\nclean\n"


def test_hurry_ends_this_grace_period_and_the_next(harness):
    first, second = (
        harness.start(f"trap 'echo >heard' TERM; echo >up{n}; {IDLE}") for n in range(2)
    )
    harness.read("up0"), harness.read("up1")
    harness.engine.stop(first)
    harness.read("heard")
    harness.engine.hurry()
    assert harness.expect(Ended, first).exit_code == 137
    assert harness.stop(second).exit_code == 137


def test_suspended_work_wakes_to_be_stopped(harness):
    attempt = harness.start(f"trap 'exit 5' TERM; echo $$ >pid; {IDLE}")
    os.kill(harness.pid("pid"), signal.SIGSTOP)
    assert harness.stop(attempt).exit_code == 5


def test_a_gang_ends_when_all_have(harness):
    ended = harness.run("[ $MOORAGE_RANK = 0 ] || { sleep 0.1; echo >last; }", shares=PAIR)
    assert ended.state == State.SUCCEEDED
    assert (harness.folder / "last").exists()


def test_one_members_failure_stops_the_others_and_gives_the_code(harness):
    ended = harness.run("[ $MOORAGE_RANK = 1 ] && exit 4; exec sleep 600", shares=PAIR)
    assert summary(ended) == (State.FAILED, 4, "rank 1 exited with status 4")
    assert ended.log.name == "job.1.rank1.log"


def test_leftovers_that_are_slow_to_go_do_not_spoil_a_success(open_harness):
    harness = open_harness()
    stubborn = f"(trap 'echo >heard' TERM; echo >up; {IDLE}) &"
    attempt = harness.start(f"{stubborn} until [ -s up ]; do sleep 0.01; done")
    harness.read("heard")
    harness.engine.stop(attempt)
    harness.engine.hurry()
    assert harness.expect(Ended, attempt).state == State.SUCCEEDED


@EVERYWHERE
def test_children_go_when_their_job_ends(pretend, open_harness, system):
    pretend(system)
    harness = open_harness(grace=1)
    assert harness.run(f"{child('pid')} until [ -s pid ]; do sleep 0.01; done").exit_code == 0
    assert not harness.alive(harness.pid("pid"))


@ON_LINUX
@pytest.mark.parametrize("how", ["exit", "stop"])
def test_the_whole_tree_goes_and_no_other(linux, pretend, open_harness, system, how):
    pretend(system)
    harness = open_harness()
    harness.start(f"{daemon('neighbor')}; sleep 600")
    own_group = (
        f"{sys.executable} -Sc 'import os,sys; os.setpgrp(); os.execvp(\"sh\", sys.argv[1:])'"
    )
    tree = f"{child('a')} {child('b', own_group)} {child('c', 'setsid')} {daemon('d')}"
    attempt = harness.start(f"{tree}; until [ -e go ]; do sleep 0.01; done")
    neighbor, *pids = map(harness.pid, ["neighbor", *"abcd"])
    if how == "stop":
        harness.engine.stop(attempt)
    else:
        (harness.folder / "go").touch()
    harness.expect(Ended, attempt)
    assert not any(map(harness.alive, pids))
    assert harness.alive(neighbor)


def test_a_daemon_that_keeps_moving_is_caught(linux, open_harness):
    harness = open_harness(grace=0.1)
    script = "trap '' TERM; echo $$ >>pids; sleep 0.01; setsid sh hop &"
    (harness.folder / "hop").write_text(f"[ $(cat pids | wc -l) -lt 500 ] || exit; {script}")
    attempt = harness.start("sh hop; sleep 600")
    harness.until(lambda: len(harness.read("pids").split()) > 5)
    harness.stop(attempt)
    pids = (harness.folder / "pids").read_text()
    assert not any(harness.alive(int(pid)) for pid in pids.split())
    harness.run("sleep 0.1")
    assert (harness.folder / "pids").read_text() == pids


def test_an_orphan_without_its_mark_goes_by_its_session_or_with_the_run(
    linux, pretend, open_harness
):
    pretend("no cgroups")
    harness = open_harness()
    unmarked = "prlimit --locks=unlimited"
    orphans = f"({child('near', unmarked)}); ({child('far', unmarked + ' setsid')})"
    attempt = harness.start(f"{orphans}; sleep 600")
    near, far = harness.pid("near"), harness.pid("far")
    harness.stop(attempt)
    assert not harness.alive(near)
    harness.leave()
    assert not harness.alive(far)


@pytest.mark.parametrize("system", ["no cgroups", "groups alone"])
def test_without_cgroups_work_runs_is_measured_and_one_line_says_so(pretend, open_harness, system):
    pretend(system)
    harness = open_harness()
    ended = harness.run("dd if=/dev/zero of=/dev/null bs=41943040 count=1", memory=2**24)
    assert ended.state == State.SUCCEEDED
    assert (ended.usage.cpu_seconds > 0, ended.usage.peak_memory > 40 * 2**20) == (True, True)
    assert ended.usage.throttled_seconds is None
    (line,) = harness.engine.enforcement.warning.splitlines()
    assert "memory limits and process limits are not enforced" in line
    assert "To get them" in line


def test_a_pid_that_has_changed_hands_is_not_signalled(linux, harness):
    attempt = harness.start("echo $$ >pid; exec sleep 600")
    stranger = procfs.look_up(harness.pid("pid"))
    procfs.send(stranger._replace(born=stranger.born - 1), signal.SIGKILL)
    procfs.send(stranger, signal.SIGUSR1)
    assert harness.expect(Ended, attempt).reason == "killed by SIGUSR1"
