"""The rows of a history that are scored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from moorage.model.attempt import Kind
from moorage.model.history import Floats, History, Ints, Mask


def ran(history: History) -> Mask:
    """The rows that started and ended."""
    return np.isfinite(history.start) & np.isfinite(history.end)


def counted(history: History) -> Mask:
    """The runs of jobs and tasks that started and ended."""
    return ran(history) & ~history.kind.equal(Kind.SERVICE)


def lengths(history: History) -> Floats:
    """How long each row ran. A clock that was set back cannot make that negative."""
    return np.maximum(history.end - history.start, 0.0)


def so_far(history: History, until: float | None = None) -> History:
    """The history with an end for the work that still runs.

    Where its runtime so far is unknown, that is the end of the record, or `until` if that is later.
    """
    if not (running := history.running).any():
        return history
    last = history.latest if until is None else max(history.latest, until)
    runtime = np.where(running & np.isnan(history.runtime), last - history.start, history.runtime)
    end = np.where(running, history.start + runtime, history.end)
    return replace(history, end=end, runtime=runtime)


def only(history: History, rows: Mask) -> History:
    """With no copy of a long history, if all of it stays."""
    return history if rows.all() else history.select(rows)


def grouped_order(codes: Ints) -> Ints:
    """The stable order of these codes. numpy sorts short integers by radix, in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max(initial=0))), kind="stable")


@dataclass(frozen=True, eq=False)
class Runs:
    """Runs of jobs and tasks whose submission is known, in the order in which they queued."""

    row: Ints
    """Of each in its history."""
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
        """Those that started from `since` on."""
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
