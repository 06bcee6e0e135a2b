"""Answers the scheduler's `Solve` and `PlanWorkflows` actions, at once or beside the queue."""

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

_HORIZON_FRACTION = 0.01
"""The time that planning may take, as a part of the time that the workflows take."""
_MIN_SECONDS = 0.02
_MIN_SHARE_OF_STEPS = 0.02

Solver = Callable[[Solve | PlanWorkflows], None]
"""A function that has the engine deliver `Proposed` or `Planned`."""


@dataclass(frozen=True)
class Searches:
    """The placer and the planner of a run or a server, and their budget."""

    placer: str = "search"
    planner: str = "search"
    budget: Budget = field(default_factory=Budget)
    workflows: int = 1
    """How many workflows the run has. Their first plans share the budget's steps."""

    def answer(self, action: Solve | PlanWorkflows, stop: threading.Event | None = None) -> Event:
        """Run the search that an action asks for, and return the event that answers it."""
        if isinstance(action, Solve):
            return Proposed(
                action.evaluation, propose(action.snapshot, self.budget, stop, self.placer)
            )
        return self.plan(action, stop)

    def plan(self, action: PlanWorkflows, stop: threading.Event | None = None) -> Planned:
        # Most runs have no workflow, and need not wait for this import.
        from moorage.workflow.planners import plan_workflows

        schedule = plan_workflows(action.problem, self.planner, self._plan_budget(action), stop)
        return Planned(action.serial, schedule.workflows)

    def inline(self, engine: Engine) -> Solver:
        """Return a solver that answers at once. Virtual time stands still while it searches."""
        return lambda action: engine.post(self.answer(action))

    @contextmanager
    def in_background(self, engine: Engine) -> Iterator[Solver]:
        """Give a solver that uses threads. The searches release the GIL, so jobs keep starting."""
        stop = threading.Event()
        searches: list[Future[None]] = []

        def solve(action: Solve | PlanWorkflows) -> None:
            try:
                engine.post(self.answer(action, stop))
            except BaseException:
                # The loop would wait for ever. The error is raised once the loop has ended.
                engine.post(Shutdown(interrupted=True))
                raise

        with ThreadPoolExecutor(max_workers=2, thread_name_prefix="solver") as threads:
            try:
                yield lambda action: searches.append(threads.submit(solve, action))
            finally:
                stop.set()
        for search in searches:
            search.result()

    def _plan_budget(self, action: PlanWorkflows) -> Budget:
        """Scale the budget down, since tasks wait for their first plan."""
        budget = self.budget
        if budget.steps is None:
            seconds = max(_HORIZON_FRACTION * action.horizon, _MIN_SECONDS)
            return replace(budget, seconds=min(seconds, budget.seconds))
        share = max(action.newcomers / self.workflows, _MIN_SHARE_OF_STEPS)
        return replace(budget, steps=round(budget.steps * share))
