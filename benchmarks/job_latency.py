"""What services cost the jobs: the scheduler's time for a job's event, with and without them.

    job_latency.py LOG

The log's jobs keep a simulated cluster busy. In the second case services arrive all the while,
and most find it full, so they need reservations. The solver's own time is off the queue's path,
and is shown apart.
"""

import argparse
import statistics
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import moorage
from moorage.batch.logged_jobs import LoggedJobs
from moorage.engine.loop import Loop
from moorage.engine.simulated import SimulatedEngine
from moorage.engine.solvers import Searches
from moorage.model.cluster import Cluster
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.policy import Policy
from moorage.model.resources import Resources
from moorage.model.work import Container, Job, Service, Work
from moorage.scheduler.actions import Action, Solve
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Ended, Event, Submitted
from moorage.scheduler.scheduler import Scheduler
from moorage.search.budget import DEFAULT_STEPS, Budget

JOBS, SERVICES, REPLICAS, ROUNDS = 20_000, 16, 2, 3


class TimedScheduler(Scheduler):
    """Times every turn in which a job arrives or ends."""

    def __init__(self, allocator: Allocator) -> None:
        super().__init__(allocator)
        self.turns: list[float] = []

    def handle(self, now: float, events: Iterable[Event]) -> list[Action]:
        events = list(events)
        began = time.perf_counter()
        actions = super().handle(now, events)
        seconds = time.perf_counter() - began
        if not self.closing and any(map(concerns_a_job, events)):
            self.turns.append(seconds)
        return actions


def concerns_a_job(event: Event) -> bool:
    return isinstance(event, Ended) or (
        isinstance(event, Submitted) and isinstance(event.work, Job)
    )


def services(span: float) -> list[Service]:
    """Spread over the log's time, each with its replicas on different nodes."""
    found = []
    for number in range(SERVICES):
        name = f"service{number}"
        apart = Constraint(((Cardinality(frozenset([name]), max=0),),))
        replicas = Container(name="main", count=REPLICAS, request=Resources())
        submit = span * (number + 0.5) / SERVICES
        found.append(
            Service(name=name, containers=(replicas,), constraints=(apart,), submit=submit)
        )
    return found


def play(cluster: Cluster, work: list[Work]) -> tuple[TimedScheduler, list[float]]:
    scheduler, engine = TimedScheduler(Allocator(cluster, Policy())), SimulatedEngine(cluster)
    solver, solving = Searches(budget=Budget(steps=DEFAULT_STEPS)).inline(engine), []

    def timed_solver(action: Solve) -> None:
        began = time.perf_counter()
        solver(action)
        solving.append(time.perf_counter() - began)

    Loop(scheduler, engine, timed_solver).play(work)
    return scheduler, solving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--nodes", default="22x16")
    arguments = parser.parse_args()
    workload = moorage.load(arguments.log, nodes=arguments.nodes)
    assert workload.log is not None
    assert workload.cluster is not None
    logged = LoggedJobs.of(workload.log, workload.cluster)
    jobs: list[Work] = [*islice(logged.as_jobs(logged.rows.eligible[0], set()), JOBS)]
    cases = {"Jobs alone": jobs, "With services": [*jobs, *services(jobs[-1].submit)]}
    # The cases take turns, so that a noisy neighbor hits both.
    rounds = [{c: play(workload.cluster, work) for c, work in cases.items()} for _ in range(ROUNDS)]
    print("| Case | Services placed | Median | Mean | 99th percentile | Solver, a cycle |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for case in cases:
        scheduler, solving = min((r[case] for r in rounds), key=lambda run: sum(run[0].turns))
        turns = [seconds * 1e6 for seconds in scheduler.turns]
        cycle = f"{statistics.fmean(solving) * 1e3:.1f} ms" if solving else "-"
        print(
            f"| {case} | {len(scheduler.placement)} | {statistics.median(turns):.0f} µs "
            f"| {statistics.fmean(turns):.0f} µs | {statistics.quantiles(turns, n=100)[-1]:.0f} µs "
            f"| {cycle} |"
        )


if __name__ == "__main__":
    main()
