"""Two ways to answer a `Solve` or a `Plan`: at once, or beside the queue."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from moorage.engines.planning import Planning
from moorage.engines.protocol import Engine
from moorage.scheduler.actions import Plan, Solve
from moorage.scheduler.events import Event, Proposed, Shutdown
from moorage.scheduler.proposal import propose
from moorage.search.budget import Budget

Solver = Callable[[Solve | Plan], None]
"""Sees to it that the engine delivers `Proposed` or `Planned`."""


def instant_solver(
    engine: Engine, budget: Budget, placer: str = "search", planning: Planning | None = None
) -> Solver:
    """For virtual time, which stands still while the solver thinks."""
    return lambda action: engine.post(_answer(action, budget, placer, planning, None))


@contextmanager
def background_solver(
    engine: Engine, budget: Budget, placer: str = "search", planning: Planning | None = None
) -> Iterator[Solver]:
    """Solves in threads. The searches release the GIL, so jobs keep starting meanwhile."""
    stop = threading.Event()
    cycles: list[Future[None]] = []

    def solve(action: Solve | Plan) -> None:
        try:
            engine.post(_answer(action, budget, placer, planning, stop))
        except BaseException:
            # The loop would wait for this answer for ever. The error is raised once it has ended.
            engine.post(Shutdown(interrupted=True))
            raise

    with ThreadPoolExecutor(max_workers=2, thread_name_prefix="solver") as threads:
        try:
            yield lambda action: cycles.append(threads.submit(solve, action))
        finally:
            stop.set()
    for cycle in cycles:
        cycle.result()


def _answer(
    action: Solve | Plan,
    budget: Budget,
    placer: str,
    planning: Planning | None,
    stop: threading.Event | None,
) -> Event:
    if isinstance(action, Solve):
        return Proposed(action.cycle, propose(action.snapshot, budget, stop, placer))
    assert planning, "a scheduler with an objective needs a planner"
    return planning.answer(action, stop)
