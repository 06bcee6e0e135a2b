"""The server's own faults, and those of its other processes, harm no work."""

import asyncio
import os
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from moorage.engine.solvers import Searches
from moorage.scheduler.scheduler import Scheduler
from moorage.search.budget import Budget
from moorage.server import workers
from moorage.server.event_loop import Driver
from moorage.server.store.store import Store
from moorage.server.workers import WorkerPool
from needs import need


def drive(simulated, monkeypatch, faults):
    """Run until the one job has ended, and raise these faults in the turns that see its end."""
    handle, machine = Scheduler.handle, simulated.machine

    def faulty(self, now, events):
        if "Ended" in repr(events) and faults:
            raise faults.pop()
        return handle(self, now, events)

    async def events():
        await asyncio.sleep(0)
        machine.time += 1
        return machine.poll()

    async def run(store):
        driver = Driver(store, machine, simulated.setup, Searches("search", "list", Budget()))
        driver.core.listeners.append(lambda outcomes: outcomes and driver.stop())
        driver.core.restore()
        await asyncio.wait_for(driver.run(), 60)

    simulated.submit("jobs: [{name: a, command: [3, 4]}]")
    machine.events = events
    monkeypatch.setattr(Scheduler, "handle", faulty)
    with closing(Store(simulated.store.path)) as store:
        asyncio.run(run(store))


def test_after_a_fault_the_server_goes_on_from_the_store(simulated, monkeypatch, caplog):
    drive(simulated, monkeypatch, [KeyError("a bug")])
    assert "a bug" in caplog.text
    assert simulated.store.item(1).outcome.exit_code == 4


def test_a_fault_that_comes_back_ends_the_server_and_loses_nothing(simulated, monkeypatch):
    with pytest.raises(KeyError):
        drive(simulated, monkeypatch, [KeyError("a bug"), KeyError("a bug")])
    assert simulated.start().item(1)["exit_code"] == 4


def test_an_errand_that_dies_or_is_cancelled_does_not_stop_the_next():
    async def run():
        workers = WorkerPool()
        with pytest.raises(ChildProcessError):
            await workers.run(partial(os._exit, 1))
        first = await workers.run(os.getpid)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(workers.run(partial(time.sleep, 600)), 0.05)
        assert await workers.run(os.getpid) not in (first, os.getpid())
        await workers.close()
        with pytest.raises(ProcessLookupError):
            os.kill(first, 0)

    asyncio.run(run())


def test_an_errand_is_not_shielded_like_the_server_when_memory_runs_out():
    async def run():
        workers = WorkerPool()
        try:
            return await workers.run(Path("/proc/self/oom_score_adj").read_text)
        finally:
            await workers.close()

    assert asyncio.run(run()) == "1000\n"


def test_a_process_keeps_to_idle_cores_until_it_gets_none_and_so_do_its_children():
    need(workers.can_undo_idle_priority(), "the right to lower a niceness")

    async def policies(parent, child):
        with workers.idle_priority(parent):
            first = {os.sched_getscheduler(pid) for pid in (parent, child)}
            async with asyncio.timeout(60):
                while os.sched_getscheduler(parent) == os.SCHED_IDLE:
                    await asyncio.sleep(0.02)
            return first, os.sched_getscheduler(child)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", "sh -c 'echo $$; exec cat'; true"], **pipes) as starved:
        seen = asyncio.run(policies(starved.pid, int(starved.stdout.readline())))
    assert seen == ({os.SCHED_IDLE}, os.SCHED_OTHER)
