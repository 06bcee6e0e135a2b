"""Answers a `Plan`, on a budget that suits what is at stake."""

import threading
from dataclasses import dataclass, field, replace

from moorage.scheduler.actions import Plan
from moorage.scheduler.events import Planned
from moorage.search.budget import Budget
from moorage.workflow.planners import plan_workflows

_OF_THE_HORIZON = 0.01
_LEAST_SECONDS = 0.02
_TO_PLAN_AGAIN = 0.05


@dataclass(frozen=True)
class Planning:
    planner: str = "search"
    budget: Budget = field(default_factory=Budget)
    workflows: int = 1
    """How many the run has. Their first plans share the steps."""

    def answer(self, action: Plan, stop: threading.Event | None = None) -> Planned:
        schedule = plan_workflows(action.problem, self.planner, self._budget(action), stop)
        return Planned(action.serial, schedule.workflows)

    def _budget(self, action: Plan) -> Budget:
        """Tasks wait for a first plan, so it must be brief beside them."""
        budget = self.budget
        if budget.steps is None:
            seconds = max(_OF_THE_HORIZON * action.horizon, _LEAST_SECONDS)
            return replace(budget, seconds=min(seconds, budget.seconds))
        share = max(action.newcomers / self.workflows, _TO_PLAN_AGAIN)
        return replace(budget, steps=round(budget.steps * share))
