import os
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from builders import cluster
from cgroups import inner_run
from moorage.local.engine import LocalEngine
from moorage.model.attempt import State
from moorage.model.errors import EngineError, InputError
from moorage.scheduler.events import Ended, Shutdown, Started

STUBBORN = "trap '' TERM; echo $$ >pid; exec sleep 600"


def test_a_job_starts_and_ends_with_both_streams_in_its_log(harness):
    ended = harness.run("echo out; echo err >&2; cat; echo end")
    assert harness.event_types() == [Started, Ended]
    assert ended == Ended(1, State.SUCCEEDED, 0, "", ended.log)
    assert ended.log.read_text() == "out\nerr\nend\n"


def test_starting_twice_starts_once_even_after_the_end(harness):
    attempt = harness.attempt("echo ran >>runs")
    harness.engine.start(attempt)
    harness.engine.start(attempt)
    harness.expect(Ended, attempt.id)
    harness.engine.start(attempt)
    harness.run("true")
    assert harness.read("runs") == "ran"
    assert len(harness.events) == 4


def test_stopping_what_is_unknown_or_over_is_ignored(harness):
    harness.engine.stop(harness.run("true").attempt)
    harness.engine.stop(99)
    harness.run("true")
    assert [event.attempt for event in harness.events] == [1, 1, 2, 2]


def test_work_without_a_command_fails(harness):
    harness.engine.start(replace(harness.attempt("true"), process=None))
    assert harness.expect(Ended, 1) == Ended(1, State.FAILED, 127, "it has no command")


def test_waiting_ends_at_the_given_time(harness):
    until = harness.engine.now() + 0.05
    assert harness.engine.wait(until) == []
    assert harness.engine.now() >= until
    assert harness.engine.wait(until - 100) == []


def test_time_does_not_follow_the_wall_clock_back(harness, monkeypatch):
    before = harness.engine.now()
    assert before == pytest.approx(time.time(), abs=60)
    monkeypatch.setattr(time, "time", lambda: before - 3600)
    assert harness.engine.now() >= before


def test_a_thread_wakes_a_wait_that_has_no_end_in_sight(harness):
    threading.Timer(0.05, harness.engine.post, [Shutdown()]).start()
    assert harness.engine.wait(1e300) == [Shutdown()]


def test_a_signal_handler_can_post(harness):
    before = signal.signal(signal.SIGUSR2, lambda *_: harness.engine.post(Shutdown(True)))
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR2]).start()
        assert harness.engine.wait(None) == [Shutdown(True)]
    finally:
        signal.signal(signal.SIGUSR2, before)


def test_an_engine_outlives_the_thread_that_opened_it(open_harness):
    with ThreadPoolExecutor(1) as thread:
        harness = thread.submit(open_harness).result()
        attempt = thread.submit(harness.start, "until [ -e go ]; do sleep 0.01; done").result()
    (harness.folder / "go").touch()
    assert harness.expect(Ended, attempt).state == State.SUCCEEDED


def test_posting_never_blocks_and_is_harmless_afterwards(harness):
    for _ in range(5000):
        harness.engine.post(Shutdown())
    assert len(harness.engine.wait(None)) == 5000
    harness.leave()
    harness.engine.post(Shutdown())
    harness.engine.hurry()


def test_neither_side_blocks_when_both_have_much_to_say(harness):
    missing = "x" * 20_000
    attempts = [harness.start([missing]) for _ in range(200)]
    assert all(missing in harness.expect(Ended, attempt).reason for attempt in attempts)


def test_hundreds_run_at_once_on_a_few_descriptors(open_harness):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        harness = open_harness()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    attempts = [harness.start(["sleep", "600"]) for _ in range(300)]
    harness.expect(Started, attempts[-1])
    for attempt in attempts:
        harness.engine.stop(attempt)
    assert {harness.expect(Ended, attempt).state for attempt in attempts} == {State.CANCELLED}


def test_an_idle_shim_is_never_woken(pretend, open_harness, linux):
    pretend("no cgroups")  # On v1 it looks for kills for memory once a second while work runs.
    harness = open_harness()
    status = Path(f"/proc/{harness.shim()}/status")
    harness.expect(Started, harness.start(["sleep", "600"], time_limit=1e12))

    def wakings():
        assert harness.engine.wait(harness.engine.now() + 0.2) == []
        return [line for line in status.read_text().splitlines() if "ctxt_switches" in line]

    harness.until(lambda: wakings() == wakings() == wakings())


def test_the_shim_is_out_of_a_terminals_reach(harness):
    shim = harness.shim()
    assert os.getsid(shim) == shim


def test_leaving_kills_the_work_without_grace_and_waits_for_the_shim(harness):
    shim = harness.shim()
    harness.start(STUBBORN)
    work = harness.pid("pid")
    harness.leave()
    assert not harness.alive(work)
    assert not harness.alive(shim)


def test_an_exception_passes_through_an_engine_that_has_hardly_started(tmp_path):
    with pytest.raises(KeyError), LocalEngine(cluster(), tmp_path):
        raise KeyError


def test_a_killed_shim_is_an_error_and_leaves_only_strangers_alive(open_harness, linux):
    harness, other = open_harness(), open_harness()
    other.start("echo $$ >stranger; exec sleep 600")
    shim = harness.shim()
    attempt = harness.start(f"(setsid sh -c 'echo $$ >daemon; exec sleep 600' &); {STUBBORN}")
    harness.expect(Started, attempt)
    work = [harness.pid("pid"), harness.pid("daemon")]
    os.kill(shim, signal.SIGKILL)
    harness.start("true")
    with pytest.raises(EngineError, match="was killed by SIGKILL"):
        harness.engine.wait(None)
    assert not any(map(harness.alive, work))
    assert harness.alive(harness.pid("stranger"))


def test_a_terminated_shim_stops_the_work_in_good_order(harness):
    shim = harness.shim()
    attempt = harness.start("trap 'exit 9' TERM; echo >up; while :; do sleep 0.05; done")
    harness.read("up")
    os.kill(shim, signal.SIGTERM)
    assert harness.expect(Ended, attempt).exit_code == 9
    with pytest.raises(EngineError, match="was told to stop"):
        harness.engine.wait(None)


def test_when_run_is_killed_the_shim_stops_the_work_and_ends(harness):
    command = inner_run(f"echo $PPID >shim; {STUBBORN}")
    with subprocess.Popen(command, cwd=harness.folder) as run:
        try:
            pids = [harness.pid("shim"), harness.pid("pid")]
        finally:
            run.kill()
    assert harness.until(lambda: not any(map(harness.alive, pids)))


def test_a_run_inside_a_run_goes_with_it(harness, linux):
    attempt = harness.start(inner_run(f"echo $PPID >shim; {STUBBORN}"))
    pids = [harness.pid("shim"), harness.pid("pid")]
    harness.stop(attempt)
    assert not any(map(harness.alive, pids))


@pytest.mark.parametrize("logs", ["file", "file/logs"])
def test_an_unusable_logs_folder_is_bad_input(tmp_path, logs):
    (tmp_path / "file").write_text("precious")
    engine = LocalEngine(cluster(), tmp_path / logs)
    with pytest.raises(InputError, match=r"cannot write logs in .*[Nn]ot a"), engine:
        pass
    assert (tmp_path / "file").read_text() == "precious"


def test_a_time_limit_is_kept_in_the_middle_of_a_burst_of_starts(harness):
    shim = harness.shim()
    os.kill(shim, signal.SIGSTOP)
    limited = harness.start(["sleep", "600"], time_limit=0.001)
    for _ in range(60):
        harness.start(["true"])
    harness.engine.stop(limited)  # It waits behind the starts, and the first cause decides.
    os.kill(shim, signal.SIGCONT)
    assert harness.expect(Ended, limited).state == State.TIMED_OUT
