"""One small server after another in the home that is named, each ended by SIGKILL.

The store is a file of lines, `start ID` and `end ID EXIT_CODE`. Each job adds its id to `runs`.
"""

import asyncio
import os
import random
import signal
import sys
import time
from pathlib import Path

from moorage.local.detached_engine import DetachedLocalEngine
from moorage.local.machine import this_machine
from moorage.model.attempt import Attempt, Kind, Submitter
from moorage.model.resources import Resources
from moorage.model.work import Process
from moorage.scheduler.events import Ended

HOME, STORE = Path(sys.argv[1]), Path("store")
DEATHS, AT_ONCE = 30, 3


def attempt(number):
    command = ("sh", "-c", f"echo {number} >>runs; exit {number % 100}")
    process = Process(command, Path.cwd())
    return Attempt(
        id=number, work_id=number, kind=Kind.JOB, name="job", request=Resources(), process=process
    )


def submitter(number):
    """Some launch requests take several writes, so that a death can tear them."""
    ballast = {f"V{n}": "x" * 100_000 for n in range(3 * (number % 3 == 0))}
    return Submitter(os.geteuid(), ballast)


def commit(*words):
    with STORE.open("a") as store:
        store.write(" ".join(map(str, words)) + "\n")


async def serve(*, last):
    lines = [line.split() for line in STORE.read_text().splitlines()]
    started = {int(line[1]) for line in lines if line[0] == "start"}
    running = started - {int(line[1]) for line in lines if line[0] == "end"}
    with DetachedLocalEngine(this_machine(), HOME, HOME / "logs") as engine:
        for each in engine.adopt(map(attempt, running)):
            engine.start(each, submitter(each.id))
        while running or not last:
            while len(running) < AT_ONCE and not last:
                commit("start", number := len(started) + 1)
                started.add(number)
                running.add(number)
                engine.start(attempt(number), submitter(number))
            for event in await asyncio.wait_for(engine.events(), 60):
                if isinstance(event, Ended):
                    commit("end", event.attempt, event.exit_code)
                    running.remove(event.attempt)
                    engine.acknowledge([event.attempt])


def live_briefly(moments):
    before = STORE.stat().st_size
    if (server := os.fork()) == 0:
        asyncio.run(serve(last=False))
    # However slow the machine is, every other server gets as far as its store.
    deadline = time.monotonic() + moments.choice([0, 60])
    while STORE.stat().st_size == before and time.monotonic() < deadline:
        time.sleep(0.001)
    time.sleep(moments.uniform(0, 0.03))
    os.kill(server, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(server, 0)[1]) == -signal.SIGKILL


STORE.touch()
seeded = random.Random(7)
for _ in range(DEATHS):
    live_briefly(seeded)
asyncio.run(serve(last=True))
