"""What the rows of a history held of each resource, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from moorage.efficiency.runs import counted, lengths, ran, so_far
from moorage.model.attempt import Kind
from moorage.model.history import Floats, History, Ints, Mask
from moorage.model.period import Interval
from moorage.model.resources import CPU, MEMORY, MILLI

Shares = Mapping[str, float | None]


@dataclass(frozen=True, eq=False)
class Holdings:
    """Row by row. Unlike `Runs` it holds services, and work that still runs or has no wait."""

    submit: Floats
    start: Floats
    seconds: Floats
    """Zero for what did not run."""
    busy: Floats
    """Those of the seconds that count in utilization."""
    work: Mask
    """The runs of jobs and tasks."""
    services: Mask
    """The replicas of services that ran, or still run."""
    amounts: Mapping[str, Ints]
    """Of the resources that any row of the whole history holds."""

    @classmethod
    def of(cls, history: History, period: Interval | None = None) -> Self:
        """With a period, all times are clipped to it."""
        memory = {MEMORY: history.memory} if history.memory.any() else {}
        ended = so_far(history)
        submit, start, started = history.submit, history.start, ran(ended)
        if period:
            times = (submit, start, ended.end)
            submit, start, end = (np.clip(each, period.since, period.until) for each in times)
            ended = replace(ended, start=start, end=end)
        seconds = np.where(started, lengths(ended), 0.0)
        amounts = {CPU: history.cpu, **memory, **history.resources}
        services = started & history.kind.equal(Kind.SERVICE)
        return cls(submit, start, seconds, seconds, counted(history), services, amounts)

    def __getitem__(self, rows: Ints) -> Self:
        amounts = {name: column[rows] for name, column in self.amounts.items()}
        times = self.submit[rows], self.start[rows], self.seconds[rows], self.busy[rows]
        return type(self)(*times, self.work[rows], self.services[rows], amounts)

    def busy_within(self, period: Interval) -> Self:
        """The same holdings, of which utilization counts only what lies in the period."""
        start, end = np.clip([self.start, self.start + self.seconds], period.since, period.until)
        return replace(self, busy=np.nan_to_num(end - start))

    def span(self, rows: Mask) -> float | None:
        """From the first submission to the last end."""
        first = np.fmin(self.submit, self.start).min(where=rows, initial=np.inf)
        last = (self.start + self.seconds).max(where=rows, initial=-np.inf)
        return float(last - first) if rows.any() else None

    def extent(self) -> Interval | None:
        """From the first start to the last end."""
        first = float(np.fmin.reduce(self.start, initial=np.inf))
        last = float(np.fmax.reduce(self.start + self.seconds, initial=-np.inf))
        return Interval(first, last) if first <= last else None

    def held_seconds(self, resource: str, rows: Mask) -> float:
        return float((self.amounts[resource] * self.seconds).sum(where=rows)) / MILLI

    def resources(self, capacity: Mapping[str, int]) -> list[str]:
        """Those that the rows or the cluster have."""
        return sorted({*self.amounts, *capacity}, key=lambda name: (name != MEMORY, name))

    def utilizations(self, capacity: Mapping[str, int], over: float | None) -> Shares:
        """The share of each resource that was in use, over so many seconds."""

        def share(name: str) -> float | None:
            if not over or not capacity.get(name):
                return None
            return float((self.amounts.get(name, 0) * self.busy).sum()) / (capacity[name] * over)

        return {name: share(name) for name in self.resources(capacity)}


def most_at_once(history: History, amounts: Ints) -> int:
    """What ends at a moment makes room for what starts at it."""
    rows = ran(history) & (amounts > 0)
    times = np.r_[history.end[rows], history.start[rows]]
    steps = np.r_[-amounts[rows], amounts[rows]][np.argsort(times, kind="stable")]
    return int(np.cumsum(steps).max(initial=0))
