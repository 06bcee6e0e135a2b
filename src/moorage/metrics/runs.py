"""Selects the rows of a history that are scored, and what they held of each resource."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from moorage.model.attempt import Kind
from moorage.model.history import Floats, History, Interval, Ints, Mask
from moorage.model.resources import CPU, MEMORY, MILLI

Shares = Mapping[str, float | None]


def ran(history: History) -> Mask:
    """Select the rows that started and ended."""
    return np.isfinite(history.start) & np.isfinite(history.end)


def counted(history: History) -> Mask:
    """Select the attempts of jobs and tasks that started and ended."""
    return ran(history) & ~history.kind.equal(Kind.SERVICE)


def lengths(history: History) -> Floats:
    """Return how long each row ran. A clock that was set back cannot make that negative."""
    return np.maximum(history.end - history.start, 0.0)


def so_far(history: History, until: float | None = None) -> History:
    """Give an end to the work that is still running.

    If its runtime so far is unknown, it ends with the history, or at `until` if that is later.
    """
    if not (running := history.running).any():
        return history
    last = history.latest if until is None else max(history.latest, until)
    runtime = np.where(running & np.isnan(history.runtime), last - history.start, history.runtime)
    end = np.where(running, history.start + runtime, history.end)
    return replace(history, end=end, runtime=runtime)


def only(history: History, rows: Mask) -> History:
    """Select these rows, without copying the history if they are all of it."""
    return history if rows.all() else history.select(rows)


def grouped_order(codes: Ints) -> Ints:
    """Return the stable order of these codes. NumPy radix-sorts short integers in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


@dataclass(frozen=True, eq=False)
class Runs:
    """The attempts of jobs and tasks whose submission is known, in queue order."""

    row: Ints
    """The row of each attempt in its history."""
    submit: Floats
    eligible: Floats
    start: Floats
    runtime: Floats
    cpu: Ints
    user: Ints
    id: Ints
    critical_path: Floats

    @classmethod
    def of(cls, history: History, since: float = -np.inf) -> Self:
        """Select the attempts that started at `since` or later."""
        known = counted(history) & np.isfinite(history.submit) & (history.start >= since)
        # Logs hold jobs that start before they are submitted. Such a job did not wait.
        submit = np.minimum(history.submit, history.start)
        eligible = np.minimum(np.fmax(history.eligible, submit), history.start)
        rows = np.flatnonzero(known)
        rows = rows[np.argsort(eligible[rows], kind="stable")]
        return cls(
            row=rows,
            submit=submit[rows],
            eligible=eligible[rows],
            start=history.start[rows],
            runtime=lengths(history)[rows],
            cpu=history.cpu[rows],
            user=history.user.codes[rows],
            id=history.id[rows],
            critical_path=history.critical_path[rows],
        )

    def __getitem__(self, places: Ints) -> Self:
        return type(self)(**{name: column[places] for name, column in vars(self).items()})

    def __len__(self) -> int:
        return len(self.submit)

    @property
    def wait(self) -> Floats:
        return self.start - self.eligible

    @property
    def end(self) -> Floats:
        return self.start + self.runtime


@dataclass(frozen=True, eq=False)
class Holdings:
    """What each row of a history held, and for how long.

    Unlike `Runs`, this includes services, and work that is still running or has no known wait.
    """

    submit: Floats
    start: Floats
    seconds: Floats
    """How long each row ran, or zero if it did not."""
    busy: Floats
    """The part of `seconds` that counts in utilization."""
    work: Mask
    """The attempts of jobs and tasks."""
    services: Mask
    """The replicas of services that ran, or still run."""
    amounts: Mapping[str, Ints]
    """A column for each resource that any row of the whole history holds."""

    @classmethod
    def of(cls, history: History, period: Interval | None = None) -> Self:
        """Build the holdings. With a period, all times are clipped to it."""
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
        """Return the same holdings, with only their time in the period counted as busy."""
        start, end = np.clip([self.start, self.start + self.seconds], period.since, period.until)
        return replace(self, busy=np.nan_to_num(end - start))

    def span(self, rows: Mask) -> float | None:
        """Return the time from the first submission to the last end."""
        first = np.fmin(self.submit, self.start).min(where=rows, initial=np.inf)
        last = (self.start + self.seconds).max(where=rows, initial=-np.inf)
        return float(last - first) if rows.any() else None

    def extent(self) -> Interval | None:
        """Return the interval from the first start to the last end."""
        first = float(np.fmin.reduce(self.start, initial=np.inf))
        last = float(np.fmax.reduce(self.start + self.seconds, initial=-np.inf))
        return Interval(first, last) if first <= last else None

    def held_seconds(self, resource: str, rows: Mask) -> float:
        return float((self.amounts[resource] * self.seconds).sum(where=rows)) / MILLI

    def resources(self, capacity: Mapping[str, int]) -> list[str]:
        """Return the resources that the rows or the cluster have."""
        return sorted({*self.amounts, *capacity}, key=lambda name: (name != MEMORY, name))

    def utilizations(self, capacity: Mapping[str, int], over: float | None) -> Shares:
        """Return the fraction of each resource that was in use, over this many seconds."""

        def share(name: str) -> float | None:
            if not over or not capacity.get(name):
                return None
            return float((self.amounts.get(name, 0) * self.busy).sum()) / (capacity[name] * over)

        return {name: share(name) for name in self.resources(capacity)}


def most_at_once(history: History, amounts: Ints) -> int:
    """Return the peak total. What ends at a moment makes room for what starts at that moment."""
    rows = ran(history) & (amounts > 0)
    times = np.r_[history.end[rows], history.start[rows]]
    steps = np.r_[-amounts[rows], amounts[rows]][np.argsort(times, kind="stable")]
    return int(np.cumsum(steps).max(initial=0))
