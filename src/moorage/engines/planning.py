"""Answers a `Plan`, on a budget that suits what is at stake."""

import threading
from dataclasses import dataclass, field, replace

from moorage.scheduler.actions import Plan
from moorage.scheduler.events import Planned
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

    def answer(self, action: Plan, stop: threading.Event | None = None) -> Planned:
        # Most runs have no workflow, and need not wait for this import.
        from moorage.workflow.planners import plan_workflows

        schedule = plan_workflows(action.problem, self.planner, self._budget(action), stop)
        return Planned(action.serial, schedule.workflows)

    def _budget(self, action: Plan) -> Budget:
        """Tasks wait for a first plan, so it must be brief beside them."""
        budget = self.budget
        if budget.steps is None:
            seconds = max(_OF_THE_HORIZON * action.horizon, _LEAST_SECONDS)
            return replace(budget, seconds=min(seconds, budget.seconds))
        share = max(action.newcomers / self.workflows, _LEAST_SHARE)
        return replace(budget, steps=round(budget.steps * share))
