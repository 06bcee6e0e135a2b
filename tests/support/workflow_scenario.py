"""A scenario in which workflows are planned."""

import math
from dataclasses import astuple, replace

from moorage.engine.solvers import Searches
from moorage.model.schedule import Objective
from moorage.scheduler.actions import PlanWorkflows, Send
from moorage.scheduler.events import Delivered
from moorage.scheduler.scheduler import Scheduler
from moorage.search.budget import Budget
from scenario import Scenario


class WorkflowScenario(Scenario):
    """`takes` says how long an attempt really runs. Plans and data come only when told to."""

    def __init__(self, *arguments, objective="makespan", takes=None, steps=2_000, **options):
        super().__init__(*arguments, **options)
        self.scheduler = Scheduler(self.scheduler._allocator, Objective(objective))
        self.planning = []
        self.sending = []
        self.causes = []
        self._planner = Searches(budget=Budget(steps=steps))
        self._takes = takes

    def plan(self):
        """Return the planner's answer to the oldest request."""
        return self._planner.answer(self.planning.pop(0))

    def finish_planning(self):
        while self.planning or self.solving:
            self.solve_until_quiet()
            if self.planning:
                self.tell(self.plan())
                self.confirm()

    def deliver(self):
        sent, self.sending = self.sending, []
        self.tell(*(Delivered(each.serial) for each in sent))
        self.confirm()

    def play(self, seconds):
        """Let time pass, with a planner that answers at once."""
        until = self.now + seconds
        self.finish_planning()
        while self.next_due() <= until:
            self._step()
        self.now = until

    def play_out(self):
        for _ in range(10_000):
            self.finish_planning()
            if self.sending:
                self.deliver()
            elif self.next_due() < math.inf:
                self._step()
            else:
                return
        raise AssertionError("it never came to rest")

    def planned_vs_actual(self, name):
        """Return the planned and the real makespan, and how often it was planned again."""
        return astuple(self.scheduler.planned_vs_actual[name])

    def _step(self):
        self.now = self.next_due()
        self.tell(*(event for end, event in self._ends.values() if end == self.now))
        self.confirm()
        self.finish_planning()

    def _perform(self, action):
        if isinstance(action, PlanWorkflows):
            self.planning.append(action)
            self.causes.append(action.cause)
        elif isinstance(action, Send):
            self.sending.append(action)
        else:
            super()._perform(action)

    def _schedule_end(self, attempt):
        runtime = self._takes(attempt) if self._takes else attempt.runtime
        super()._schedule_end(replace(attempt, runtime=runtime))
