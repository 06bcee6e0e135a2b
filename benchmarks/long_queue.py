"""What a long queue costs the scheduler: each operation with 100,000 jobs waiting, and with one.

The jobs are separate submissions of 20 users in 24 sizes, on a full machine of 64 cores. The long
queue is built as after a restart, from its facts.
"""

import argparse
import gc
import random
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import TypeVar

from moorage.model.attempt import State
from moorage.model.cluster import Cluster, Node
from moorage.model.policy import Policy, with_preset
from moorage.model.resources import MILLI, Resources
from moorage.model.work import Job, Process, TaskSpec
from moorage.scheduler.actions import Start
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Ended, Event, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.scheduler.submissions import JobState

T = TypeVar("T")
GIB, ROUNDS = 2**30, 500
CLUSTER = Cluster((Node("machine", Resources(64 * MILLI, 1024 * GIB)),))


def submissions() -> Iterator[Submitted]:
    rng = random.Random(0)
    for number in count(1):
        step = TaskSpec(
            request=Resources(MILLI * rng.choice([1, 2, 4, 8]), GIB * rng.randint(1, 6)),
            time_limit=600.0 * rng.randint(1, 12),
            process=Process(("python", "train.py", f"--seed={number}"), Path("/work")),
        )
        job = Job(name=f"{number}:train", user=f"user{rng.randrange(20)}", step=step)
        yield Submitted(job, number)


class Bench:
    """Keeps a queue at its length."""

    def __init__(self, preset: str, waiting: int) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self._waiting, self._now = waiting, 1e6
        self._fresh, self._running = submissions(), list[int]()
        facts = [next(self._fresh) for _ in range(waiting)]
        facts = [Submitted(each.work, each.id, at=float(n)) for n, each in enumerate(facts)]
        self._scheduler = Scheduler(Allocator(CLUSTER, with_preset(Policy(), preset)), forgets=True)
        self._turn("rebuild", *facts)

    def round(self) -> None:
        scheduler = self._scheduler
        while scheduler._jobs.count(JobState.QUEUED) <= self._waiting:
            event = next(self._fresh)
            self._turn("submit", event)
        name = next(reversed(scheduler._jobs._by_state[JobState.QUEUED])).name
        self._timed("why", lambda: scheduler.why(name, self._now))
        self._timed("estimate", lambda: scheduler.estimated_starts([name], self._now))
        self._turn("end", Ended(self._running.pop(0), State.SUCCEEDED, 0))

    def estimate_the_front(self) -> None:
        self._turn("idle")
        names = [job.name for job in self._scheduler._jobs.in_state(JobState.QUEUED)[:200]]
        self._timed("front", lambda: self._scheduler.estimated_starts(names, self._now))

    def _turn(self, what: str, *events: Event) -> None:
        self._now += 1
        actions = self._timed(what, lambda: self._scheduler.handle(self._now, events))
        self._running += [action.attempt.id for action in actions if isinstance(action, Start)]

    def _timed(self, what: str, do: Callable[[], T]) -> T:
        began = time.process_time()
        result = do()
        self.seconds[what].append(time.process_time() - began)
        return result


def compare(preset: str, jobs: int) -> str:
    short, long = Bench(preset, 1), Bench(preset, jobs)
    for _ in range(ROUNDS):  # in turns, so that a noisy neighbor hits both
        short.round()
        long.round()
    long.estimate_the_front()
    cells = [f"`{preset}`"]
    for what in ("submit", "end", "why"):
        few, many = (statistics.median(each.seconds[what]) * 1e6 for each in (short, long))
        cells.append(f"{many:.0f} µs ({many / few:.1f} times)")
    cells += [f"{long.seconds['front'][0] * 1e3:.0f} ms", f"{long.seconds['rebuild'][0]:.1f} s"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["easy", "fair-share", "conservative"])
    parser.add_argument("--jobs", type=int, default=100_000)
    arguments = parser.parse_args()
    print("| Preset | Submission | End | `why` | 200 estimates | Rebuild |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for preset in arguments.presets:
        print(compare(preset, arguments.jobs), flush=True)
        gc.collect()
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
