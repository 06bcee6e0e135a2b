"""The figures of a history for parts of it: periods of time, and groups of jobs."""

from dataclasses import dataclass

from moorage.model.scorecard import Scorecard


@dataclass(frozen=True)
class Period(Scorecard):
    """Some whole windows. Its jobs are those that were submitted in it."""

    start: float
    end: float


@dataclass(frozen=True)
class Group(Scorecard):
    name: str | None
    """None for all those together that are not listed."""
    members: int = 1
    """How many users, accounts or partitions it stands for."""


@dataclass(frozen=True)
class Breakdown:
    over_time: tuple[Period, ...]
    by_user: tuple[Group, ...]
    by_account: tuple[Group, ...]
    by_partition: tuple[Group, ...]
    by_size: tuple[Group, ...]
    by_class: tuple[Group, ...]
    """Each is named by its term."""


@dataclass(frozen=True)
class Change:
    """The mean wait of the same jobs in two schedules."""

    name: str
    jobs: int
    before: float
    after: float


@dataclass(frozen=True)
class Changes:
    """Who waits less and who more, over the jobs that ran in both schedules."""

    sizes: tuple[Change, ...]
    users: tuple[Change, ...]
    """From those who are spared the most waiting in all, to those who get the most added."""
    users_better: int
    users_worse: int
