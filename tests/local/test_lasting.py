"""Work outlives its server, and the next one learns the truth about it."""

import asyncio
import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from builders import cluster
from cgroups import HOG, Group
from moorage.local import shim_connector, shim_process
from moorage.local.detached_engine import DetachedLocalEngine
from moorage.local.machine import real_cores
from moorage.local.shim import detached
from moorage.model.attempt import State
from moorage.model.errors import EngineError
from moorage.model.policy import CpuPolicy
from moorage.scheduler.events import Delayed, Ended, Ready, Started

WAIT = "until [ -e go ]; do sleep 0.02; done"
SLEEP = "echo $$ >pid; exec sleep 600"


@pytest.fixture
def bench(served):
    served.serve()
    return served


def call(bench):
    """A server that we speak for ourselves."""
    line = socket.socket(socket.AF_UNIX)
    line.connect(str(bench.home / "keeper" / "socket"))
    assert line.recv(100) == b'["hello",2]\n'
    return line


def start_message(attempt):
    """Keepers of this version expect just this."""
    command, folder = attempt.process.command, str(attempt.process.workdir)
    limits, stem = [1, 0, 0.1, 0, 0], f"7.{attempt.id}"
    order = [attempt.id, command, folder, {}, [{}], stem, None, None, "", "", limits, None, 18, []]
    return json.dumps(["start", *order, 2**20]).encode() + b"\n"


def test_the_next_server_finds_work_running_and_ready_and_can_stop_it(bench):
    attempt = bench.start(SLEEP, ready="true")
    bench.expect(Ready, attempt)
    keeper, started = bench.engine.keeper_pid, bench.expect(Started, attempt)
    bench.leave()
    os.kill(keeper, signal.SIGHUP)
    assert bench.serve() == []
    bench.expect(Ready, attempt)
    assert bench.events == [started, Ready(attempt)]
    assert bench.alive(bench.pid("pid"))
    assert bench.stop(attempt).state == State.CANCELLED


@pytest.mark.parametrize("keeper_stays", [True, False])
def test_what_ended_meanwhile_has_its_true_status_and_time(bench, keeper_stays):
    if keeper_stays:
        bench.start("sleep 600")
    attempt = bench.start(f"echo $$ >pid; {WAIT}; echo bye; exit 42")
    bench.expect(Started, attempt)
    bench.leave()
    before = time.time()
    (bench.folder / "go").touch()
    bench.until((bench.home / "keeper" / "outcomes").exists if keeper_stays else bench.vacant)
    after = time.time()
    for _ in range(2):  # It is told until it is acknowledged.
        assert bench.serve() == []
        ended = bench.expect(Ended, attempt)
        assert (ended.state, ended.exit_code, ended.log.read_text()) == (State.FAILED, 42, "bye\n")
        assert before <= ended.at <= after
    bench.engine.acknowledge([attempt])
    bench.until(lambda: not (bench.home / "keeper" / "outcomes").exists())


def test_a_time_limit_is_kept_without_a_server(bench):
    attempt = bench.start("sleep 600", time_limit=0.2)
    bench.leave()
    bench.until(bench.vacant)
    bench.serve()
    assert bench.expect(Ended, attempt).state == State.TIMED_OUT


@pytest.mark.parametrize("keeper_stays", [True, False])
def test_what_the_keeper_never_heard_of_is_given_back(bench, keeper_stays):
    if keeper_stays:
        bench.expect(Started, bench.start("sleep 600"))
    attempt = bench.store("echo once >>runs")
    bench.leave()
    if not keeper_stays:
        bench.until(bench.vacant)
    assert bench.serve() == [attempt]
    for _ in range(2):
        bench.engine.start(attempt, bench.submitter)
    bench.expect(Ended, attempt.id)
    assert bench.engine.adopt(bench.running.values()) == []
    assert bench.read("runs") == "once"


def test_half_a_message_starts_nothing_and_a_repeated_one_starts_once(bench):
    bench.expect(Started, bench.start("sleep 600"))
    bench.leave()
    whole, torn = bench.store("echo whole >>runs"), bench.store("echo torn >>runs")
    with call(bench) as line:
        line.sendall(2 * start_message(whole) + start_message(torn)[:-1])
        bench.read("runs")
        assert bench.serve() == [torn]
    bench.expect(Ended, whole.id)
    bench.run("true")
    assert bench.read("runs") == "whole"


def test_servers_that_are_killed_at_any_moment_run_all_work_exactly_once(served):
    script = Path(__file__).with_name("mortal_servers.py")
    subprocess.run([sys.executable, script, served.home], check=True, cwd=served.folder)
    store = [line.split() for line in (served.folder / "store").read_text().splitlines()]
    started = [int(line[1]) for line in store if line[0] == "start"]
    assert started
    assert sorted(map(int, served.read("runs").split())) == started
    ends = sorted((int(line[1]), int(line[2])) for line in store if line[0] == "end")
    assert ends == [(attempt, attempt % 100) for attempt in started]
    served.until(served.vacant)


@pytest.mark.parametrize("server_lives", [True, False])
@pytest.mark.parametrize("system", ["linux", "no cgroups"])
def test_a_dead_keepers_work_is_swept_before_it_is_lost(
    served, pretend, linux, system, server_lives
):
    pretend(system)
    served.serve()
    done = served.expect(Ended, served.start("exit 3"))
    attempt = served.start(f"(setsid sh -c '{SLEEP}' &); sleep 600")
    daemon, keeper = served.pid("pid"), served.engine.keeper_pid
    left = Group.of(daemon).parent if served.engine.enforcement.cgroups else None
    if not server_lives:
        served.leave()
        served.until((served.home / "keeper" / "outcomes").exists)
    os.kill(keeper, signal.SIGKILL)
    if not server_lives:
        assert served.serve() == []
    lost = served.expect(Ended, attempt)
    assert (lost.state, lost.reason, lost.log.exists()) == (State.LOST, "its keeper died", True)
    assert not served.alive(daemon)
    assert not (left and left.exists())
    # This server too dies before it has stored the news.
    assert served.serve() == []
    assert (served.expect(Ended, attempt), served.expect(Ended, done.attempt)) == (lost, done)
    assert served.run("true").state == State.SUCCEEDED


def test_after_a_reboot_work_is_lost_and_no_process_is_taken_for_its_own(bench, monkeypatch):
    attempt = bench.start("sleep 600")
    bench.expect(Started, attempt)
    bench.clear()
    monkeypatch.setattr(detached, "this_boot", lambda: "the next")
    monkeypatch.setattr(shim_process, "sweep", lambda *_: pytest.fail("swept"))
    assert bench.serve() == []
    ended = bench.expect(Ended, attempt)
    assert (ended.state, ended.reason) == (State.LOST, "the machine was restarted")


def test_at_a_shutdown_work_is_stopped_in_good_order_and_lost(bench):
    attempt = bench.start(f"trap 'echo saved; exit' TERM; sh -c '{SLEEP}' & wait")
    bench.pid("pid")
    bench.leave()
    os.kill(bench.engine.keeper_pid, signal.SIGTERM)
    bench.until(bench.vacant)
    bench.serve()
    ended = bench.expect(Ended, attempt)
    assert (ended.state, ended.log.read_text()) == (State.LOST, "saved\n")


def test_work_is_not_run_again_because_the_keepers_papers_were_removed(bench):
    attempt = bench.expect(Ended, bench.start("true")).attempt
    bench.leave()
    bench.until(bench.vacant)
    outcomes = bench.home / "keeper" / "outcomes"
    outcomes.write_text("{")
    with pytest.raises(EngineError, match=r"outcomes .* cannot be read"):
        bench.serve()
    outcomes.unlink()
    assert bench.serve() == []
    assert bench.expect(Ended, attempt).state == State.LOST


def test_a_new_store_inherits_no_work_and_no_log(bench):
    old = bench.running.pop(bench.start(f"echo old; {SLEEP}"))
    work = bench.pid("pid")
    bench.serve()
    assert not bench.alive(work)
    new = bench.attempt(["echo", "new"])
    bench.engine.start(replace(new, id=old.id), bench.submitter)
    assert bench.expect(Ended, old.id).log.read_text() == "new\n"
    assert [log.read_text() for log in (bench.home / "logs").glob("*.old")] == ["old\n"]


def test_a_keeper_of_an_unknown_version_is_left_in_peace(bench, monkeypatch):
    attempt = bench.start(SLEEP)
    work = bench.pid("pid")
    with monkeypatch.context() as patch:
        patch.setattr(shim_connector, "VERSION", 1)
        with pytest.raises(EngineError, match="kept by a newer moorage"):
            bench.serve()
    assert bench.alive(work)
    bench.serve()
    assert bench.stop(attempt).state == State.CANCELLED


FIRST_VERSION = """
import sys; sys.path.append(sys.argv[1])
from shim import detached, protocol
detached.VERSION = 1
of, send = protocol.LaunchRequest.of, protocol.Channel.send
protocol.LaunchRequest.of = lambda fields: of([*fields, 2**20])
lengths = {"started": 2, "ended": 8}
protocol.Channel.send = lambda self, *words: send(self, *words[: lengths.get(words[0])])
"""


def test_a_keeper_of_the_first_version_goes_on_working_and_is_replaced_when_idle(
    served, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(shim_process, "_BOOT", FIRST_VERSION + shim_process._BOOT)
        patch.setattr(DetachedLocalEngine, "_upgrade_if_idle", lambda _: None)
        served.serve()
        attempt, old = served.start("sleep 600"), served.engine.keeper_pid
        assert served.expect(Started, attempt).at
    served.serve()
    assert served.expect(Started, attempt).at is None
    assert "an older moorage" in " ".join(served.engine.warnings)
    assert served.keeper() == old
    served.stop(attempt)
    served.engine.acknowledge([attempt])
    assert served.keeper() != old
    assert "an older moorage" not in " ".join(served.engine.warnings)


def test_a_suspended_keeper_delays_starts_and_is_woken_by_the_next_server(bench):
    bench.expect(Started, bench.start("sleep 600"))
    os.kill(bench.engine.keeper_pid, signal.SIGSTOP)
    attempt = bench.start("true")
    assert bench.expect(Delayed, attempt).reason == "waits for the keeper to start its command"
    woken = time.time()
    for unstarted in bench.serve():
        bench.engine.start(unstarted, bench.submitter)
    assert bench.expect(Ended, attempt).began >= woken


def test_work_and_its_log_outlive_the_removal_of_the_home_under_a_server(bench):
    attempt = bench.start(f"echo before; echo $$ >pid; {WAIT}; echo after")
    bench.pid("pid")
    shutil.rmtree(bench.home, ignore_errors=True)
    assert bench.engine.rehouse()
    assert bench.serve() == []
    (bench.folder / "go").touch()
    ended = bench.expect(Ended, attempt)
    assert (ended.state, ended.log.read_text()) == (State.SUCCEEDED, "before\nafter\n")


def test_work_that_no_server_can_reach_any_more_is_stopped(bench):
    bench.start(SLEEP)
    work, keeper = bench.pid("pid"), bench.engine.keeper_pid
    bench.leave()
    bench.until(lambda: shutil.rmtree(bench.home, ignore_errors=True) or not bench.home.exists())
    bench.until(lambda: not (bench.alive(work) or bench.alive(keeper)))
    assert not bench.home.exists()


def test_nonsense_ends_the_call_and_not_the_work(bench):
    attempt = bench.start(SLEEP)
    bench.expect(Started, attempt)
    bench.leave()
    for nonsense in (b"\xff{\n", b'["dance"]\n', b'["start",1]\n', b"[]\n", b"7\n", b'["stop"]\n'):
        with call(bench) as line:
            line.sendall(nonsense)
            assert line.recv(100) == b""
    bench.serve()
    assert bench.stop(attempt).state == State.CANCELLED


def test_gpus_stay_assigned(served, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    served.serve(cluster(1, gpu=2))
    first = served.start("echo $CUDA_VISIBLE_DEVICES >first; sleep 600", gpu=1)
    held = served.read("first")
    served.serve(cluster(1, gpu=2))
    assert served.run("echo $CUDA_VISIBLE_DEVICES", gpu=1).log.read_text().strip() != held
    served.stop(first)
    assert served.run("true", gpu=2).state == State.SUCCEEDED


def test_a_cluster_may_lose_its_gpus_between_servers(served):
    served.serve(cluster(1, gpu=2))
    running = served.start("sleep 600", gpu=1)
    served.expect(Started, running)
    stored = served.store("true", gpu=1)
    assert served.serve(cluster(1)) == [stored]
    served.engine.start(stored, served.submitter)
    assert served.expect(Ended, stored.id).state == State.LOST
    assert served.stop(running).state == State.CANCELLED


def test_limits_hold_without_a_server_and_no_run_sweeps_them(bench, open_bench, cgroups):
    attempt = bench.start(f"echo $$ >pid; {WAIT}; {HOG}", memory=2**25)
    work = bench.pid("pid")
    run = Group.of(work).parent
    bench.leave()
    open_bench()
    assert bench.alive(work)
    (bench.folder / "go").touch()
    bench.until(bench.vacant)
    assert not run.exists()
    bench.serve()
    assert bench.expect(Ended, attempt).state == State.OUT_OF_MEMORY


def test_the_limit_on_all_work_follows_the_policy(served, cgroups):
    served.serve(cluster(1, cpu=1), cpu=CpuPolicy(percent=80, strict=True))
    run = served.sleeper().parent
    served.engine.share(CpuPolicy(percent=10))
    served.until(lambda: run.bandwidth() == (round(10_000 * real_cores()), 100_000))
    served.serve()
    served.until(lambda: run.bandwidth()[0] is None)


def test_a_full_disk_costs_no_work_and_no_outcome(served, small_disk):
    small_disk = small_disk("256k")
    served.serve()
    attempt, late = served.start(f"{WAIT}; exit 42"), served.start("sleep 600", time_limit=0.3)
    served.expect(Started, late)
    with pytest.raises(OSError, match="No space"):
        (small_disk / "ballast").write_bytes(bytes(2**20))
    served.leave()
    (served.folder / "go").touch()
    served.until((small_disk / "keeper/outcomes.new").exists)
    served.serve()
    assert served.expect(Ended, attempt).exit_code == 42
    assert served.expect(Ended, late).state == State.TIMED_OUT
    os.kill(served.engine.keeper_pid, signal.SIGKILL)
    served.expect(Ended, served.start("true"))  # Even a new keeper finds room.
    served.leave()
    (small_disk / "ballast").unlink()
    served.until(served.vacant)
    served.serve()
    assert served.expect(Ended, attempt).exit_code == 42


def test_a_home_may_lie_too_deep_for_a_sockets_address(served, linux):
    served.home /= "deep" * 40
    served.serve()
    attempt = served.start("sleep 600")
    served.expect(Started, attempt)
    assert served.serve() == []
    assert served.stop(attempt).state == State.CANCELLED


def test_an_order_larger_than_the_socket_reaches_a_waiting_engines_keeper(bench):
    async def start_while_waiting():
        waiter = asyncio.create_task(bench.engine.events())
        await asyncio.sleep(0)
        attempt = bench.start("true", env={f"V{n}": "x" * 100_000 for n in range(8)})
        bench.events += await asyncio.wait_for(waiter, 30)
        while Started not in bench.story(attempt):
            bench.events += await asyncio.wait_for(bench.engine.events(), 30)

    asyncio.run(start_while_waiting())


def test_an_idle_engine_is_never_woken(bench, monkeypatch):
    looks, poll = [], bench.engine.poll
    monkeypatch.setattr(bench.engine, "poll", lambda: looks.append(1) or poll())
    with pytest.raises(TimeoutError):
        bench.news(bench.engine.now() + 0.2)
    assert looks == [1]
    assert bench.run("true").state == State.SUCCEEDED


def test_the_keeper_holds_nothing_of_acknowledged_work(served, monkeypatch):
    """It counts its own objects, which shows a leak long before its size would."""
    file = f"open({str(served.folder / 'blocks')!r}, 'w')"
    tell = f"(gc.collect(), print(sys.getallocatedblocks(), file={file}))"
    hook = f"signal.signal(signal.SIGUSR2, lambda *_: {tell})"
    monkeypatch.setattr(
        shim_process, "_BOOT", f"import gc, signal, sys; {hook}; {shim_process._BOOT}"
    )
    served.serve()

    def blocks_after(rounds):
        for _ in range(rounds):
            served.events.clear()
            served.run(["true"], time_limit=600, ready=["true"])
        served.serve()
        os.kill(served.engine.keeper_pid, signal.SIGUSR2)
        blocks = int(served.read("blocks"))
        (served.folder / "blocks").unlink()
        return blocks

    served.start("sleep 600")
    served.ids = itertools.count(1000)  # Python allocates nothing for small numbers.
    before = blocks_after(40)
    assert blocks_after(120) - before < 60
