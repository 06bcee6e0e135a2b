"""What the rows of a history held of each resource, and for how long."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from moorage.efficiency.runs import counted, lengths, ran
from moorage.model.history import Floats, History, Ints, Mask
from moorage.model.resources import CPU, MEMORY, MILLI

Shares = Mapping[str, float | None]


@dataclass(frozen=True, eq=False)
class Holdings:
    """Row by row. Unlike `Runs` it holds services, and work with no known submission."""

    submit: Floats
    start: Floats
    seconds: Floats
    """Zero for what did not run."""
    work: Mask
    """The runs of jobs and tasks."""
    amounts: Mapping[str, Ints]
    """Of the resources that any row of the whole history holds."""

    @classmethod
    def of(cls, history: History) -> Self:
        memory = {MEMORY: history.memory} if history.memory.any() else {}
        seconds = np.where(ran(history), lengths(history), 0.0)
        amounts = {CPU: history.cpu, **memory, **history.resources}
        return cls(history.submit, history.start, seconds, counted(history), amounts)

    def __getitem__(self, rows: Ints) -> Self:
        amounts = {name: column[rows] for name, column in self.amounts.items()}
        times = self.submit[rows], self.start[rows], self.seconds[rows]
        return type(self)(*times, self.work[rows], amounts)

    def span(self, rows: Mask) -> float | None:
        """From the first submission to the last end."""
        first = np.fmin(self.submit, self.start).min(where=rows, initial=np.inf)
        last = (self.start + self.seconds).max(where=rows, initial=-np.inf)
        return float(last - first) if rows.any() else None

    def work_seconds(self, resource: str) -> float:
        return float((self.amounts[resource] * self.seconds).sum(where=self.work)) / MILLI

    def resources(self, capacity: Mapping[str, int]) -> list[str]:
        """Those that the rows or the cluster have."""
        return sorted({*self.amounts, *capacity}, key=lambda name: (name != MEMORY, name))

    def utilizations(self, capacity: Mapping[str, int], over: float | None) -> Shares:
        """The share of each resource that was in use, over so many seconds."""

        def share(name: str) -> float | None:
            if not over or not capacity.get(name):
                return None
            return float((self.amounts.get(name, 0) * self.seconds).sum()) / (capacity[name] * over)

        return {name: share(name) for name in self.resources(capacity)}


def most_at_once(history: History, amounts: Ints) -> int:
    """What ends at a moment makes room for what starts at it."""
    rows = ran(history) & (amounts > 0)
    times = np.r_[history.end[rows], history.start[rows]]
    steps = np.r_[-amounts[rows], amounts[rows]][np.argsort(times, kind="stable")]
    return int(np.cumsum(steps).max(initial=0))
