"""Two ways to answer a `Solve` or a `PlanWorkflows`: at once, or beside the queue.

Answers a `PlanWorkflows`, on a budget that suits what is at stake.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from moorage.engine.base import Engine
from moorage.scheduler.actions import PlanWorkflows, Solve
from moorage.scheduler.events import Event, Planned, Proposed, Shutdown
from moorage.scheduler.services.proposal import propose
from moorage.search.budget import Budget

_OF_THE_HORIZON = 0.01
_LEAST_SECONDS = 0.02
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Planning:
    planner: str = "search"
    budget: Budget = field(default_factory=Budget)
    workflows: int = 1
    """How many the run has. Their first plans share the steps."""

    def answer(self, action: PlanWorkflows, stop: threading.Event | None = None) -> Planned:
        # Most runs have no workflow, and need not wait for this import.
        from moorage.workflow.planners import plan_workflows

        schedule = plan_workflows(action.problem, self.planner, self._budget(action), stop)
        return Planned(action.serial, schedule.workflows)

    def _budget(self, action: PlanWorkflows) -> Budget:
        """Tasks wait for a first plan, so it must be brief beside them."""
        budget = self.budget
        if budget.steps is None:
            seconds = max(_OF_THE_HORIZON * action.horizon, _LEAST_SECONDS)
            return replace(budget, seconds=min(seconds, budget.seconds))
        share = max(action.newcomers / self.workflows, _LEAST_SHARE)
        return replace(budget, steps=round(budget.steps * share))


Solver = Callable[[Solve | PlanWorkflows], None]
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

    def solve(action: Solve | PlanWorkflows) -> None:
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
    action: Solve | PlanWorkflows,
    budget: Budget,
    placer: str,
    planning: Planning | None,
    stop: threading.Event | None,
) -> Event:
    if isinstance(action, Solve):
        return Proposed(action.cycle, propose(action.snapshot, budget, stop, placer))
    assert planning, "a scheduler with an objective needs a planner"
    return planning.answer(action, stop)
