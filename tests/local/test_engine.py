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


def test_a_job_starts_and_ends_with_both_streams_in_its_log(bench):
    ended = bench.run("echo out; echo err >&2; cat; echo end")
    assert bench.story() == [Started, Ended]
    assert ended == Ended(1, State.SUCCEEDED, 0, "", ended.log)
    assert ended.log.read_text() == "out\nerr\nend\n"


def test_starting_twice_starts_once_even_after_the_end(bench):
    attempt = bench.attempt("echo ran >>runs")
    bench.engine.start(attempt)
    bench.engine.start(attempt)
    bench.expect(Ended, attempt.id)
    bench.engine.start(attempt)
    bench.run("true")
    assert bench.read("runs") == "ran"
    assert len(bench.events) == 4


def test_stopping_what_is_unknown_or_over_is_ignored(bench):
    bench.engine.stop(bench.run("true").attempt)
    bench.engine.stop(99)
    bench.run("true")
    assert [event.attempt for event in bench.events] == [1, 1, 2, 2]


def test_work_without_a_command_fails(bench):
    bench.engine.start(replace(bench.attempt("true"), process=None))
    assert bench.expect(Ended, 1) == Ended(1, State.FAILED, 127, "it has no command")


def test_waiting_ends_at_the_given_time(bench):
    until = bench.engine.now() + 0.05
    assert bench.engine.wait(until) == []
    assert bench.engine.now() >= until
    assert bench.engine.wait(until - 100) == []


def test_time_does_not_follow_the_wall_clock_back(bench, monkeypatch):
    before = bench.engine.now()
    assert before == pytest.approx(time.time(), abs=60)
    monkeypatch.setattr(time, "time", lambda: before - 3600)
    assert bench.engine.now() >= before


def test_a_thread_wakes_a_wait_that_has_no_end_in_sight(bench):
    threading.Timer(0.05, bench.engine.post, [Shutdown()]).start()
    assert bench.engine.wait(1e300) == [Shutdown()]


def test_a_signal_handler_can_post(bench):
    before = signal.signal(signal.SIGUSR2, lambda *_: bench.engine.post(Shutdown(True)))
    try:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGUSR2]).start()
        assert bench.engine.wait(None) == [Shutdown(True)]
    finally:
        signal.signal(signal.SIGUSR2, before)


def test_an_engine_outlives_the_thread_that_opened_it(open_bench):
    with ThreadPoolExecutor(1) as thread:
        bench = thread.submit(open_bench).result()
        attempt = thread.submit(bench.start, "until [ -e go ]; do sleep 0.01; done").result()
    (bench.folder / "go").touch()
    assert bench.expect(Ended, attempt).state == State.SUCCEEDED


def test_posting_never_blocks_and_is_harmless_afterwards(bench):
    for _ in range(5000):
        bench.engine.post(Shutdown())
    assert len(bench.engine.wait(None)) == 5000
    bench.leave()
    bench.engine.post(Shutdown())
    bench.engine.hurry()


def test_neither_side_blocks_when_both_have_much_to_say(bench):
    missing = "x" * 20_000
    attempts = [bench.start([missing]) for _ in range(200)]
    assert all(missing in bench.expect(Ended, attempt).reason for attempt in attempts)


def test_hundreds_run_at_once_on_a_few_descriptors(open_bench):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
    try:
        bench = open_bench()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    attempts = [bench.start(["sleep", "600"]) for _ in range(300)]
    bench.expect(Started, attempts[-1])
    for attempt in attempts:
        bench.engine.stop(attempt)
    assert {bench.expect(Ended, attempt).state for attempt in attempts} == {State.CANCELLED}


def test_an_idle_keeper_is_never_woken(pretend, open_bench, linux):
    pretend("no cgroups")  # On v1 it looks for kills for memory once a second while work runs.
    bench = open_bench()
    status = Path(f"/proc/{bench.keeper()}/status")
    bench.expect(Started, bench.start(["sleep", "600"], time_limit=1e12))

    def wakings():
        assert bench.engine.wait(bench.engine.now() + 0.2) == []
        return [line for line in status.read_text().splitlines() if "ctxt_switches" in line]

    bench.until(lambda: wakings() == wakings() == wakings())


def test_the_keeper_is_out_of_a_terminals_reach(bench):
    keeper = bench.keeper()
    assert os.getsid(keeper) == keeper


def test_leaving_kills_the_work_without_grace_and_waits_for_the_keeper(bench):
    keeper = bench.keeper()
    bench.start(STUBBORN)
    work = bench.pid("pid")
    bench.leave()
    assert not bench.alive(work)
    assert not bench.alive(keeper)


def test_an_exception_passes_through_an_engine_that_has_hardly_started(tmp_path):
    with pytest.raises(KeyError), LocalEngine(cluster(), tmp_path):
        raise KeyError


def test_a_killed_keeper_is_an_error_and_leaves_only_strangers_alive(open_bench, linux):
    bench, other = open_bench(), open_bench()
    other.start("echo $$ >stranger; exec sleep 600")
    keeper = bench.keeper()
    attempt = bench.start(f"(setsid sh -c 'echo $$ >daemon; exec sleep 600' &); {STUBBORN}")
    bench.expect(Started, attempt)
    work = [bench.pid("pid"), bench.pid("daemon")]
    os.kill(keeper, signal.SIGKILL)
    bench.start("true")
    with pytest.raises(EngineError, match="was killed by SIGKILL"):
        bench.engine.wait(None)
    assert not any(map(bench.alive, work))
    assert bench.alive(bench.pid("stranger"))


def test_a_terminated_keeper_stops_the_work_in_good_order(bench):
    keeper = bench.keeper()
    attempt = bench.start("trap 'exit 9' TERM; echo >up; while :; do sleep 0.05; done")
    bench.read("up")
    os.kill(keeper, signal.SIGTERM)
    assert bench.expect(Ended, attempt).exit_code == 9
    with pytest.raises(EngineError, match="was told to stop"):
        bench.engine.wait(None)


def test_when_run_is_killed_the_keeper_stops_the_work_and_ends(bench):
    command = inner_run(f"echo $PPID >keeper; {STUBBORN}")
    with subprocess.Popen(command, cwd=bench.folder) as run:
        try:
            pids = [bench.pid("keeper"), bench.pid("pid")]
        finally:
            run.kill()
    assert bench.until(lambda: not any(map(bench.alive, pids)))


def test_a_run_inside_a_run_goes_with_it(bench, linux):
    attempt = bench.start(inner_run(f"echo $PPID >keeper; {STUBBORN}"))
    pids = [bench.pid("keeper"), bench.pid("pid")]
    bench.stop(attempt)
    assert not any(map(bench.alive, pids))


@pytest.mark.parametrize("logs", ["file", "file/logs"])
def test_an_unusable_logs_folder_is_bad_input(tmp_path, logs):
    (tmp_path / "file").write_text("precious")
    engine = LocalEngine(cluster(), tmp_path / logs)
    with pytest.raises(InputError, match=r"cannot write logs in .*[Nn]ot a"), engine:
        pass
    assert (tmp_path / "file").read_text() == "precious"


def test_a_time_limit_is_kept_in_the_middle_of_a_burst_of_starts(bench):
    keeper = bench.keeper()
    os.kill(keeper, signal.SIGSTOP)
    limited = bench.start(["sleep", "600"], time_limit=0.001)
    for _ in range(60):
        bench.start(["true"])
    bench.engine.stop(limited)  # It waits behind the starts, and the first cause decides.
    os.kill(keeper, signal.SIGCONT)
    assert bench.expect(Ended, limited).state == State.TIMED_OUT
