"""The rules of the job queue: its order, its backfilling and its limits. Times are seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from moorage.model.attempt import Attempt
from moorage.model.work import Work

MINUTE, HOUR, DAY, WEEK = 60.0, 3_600.0, 86_400.0, 604_800.0


class Backfill(StrEnum):
    NONE = "none"
    EASY = "easy"
    CONSERVATIVE = "conservative"


class BackfillOrder(StrEnum):
    QUEUE = "queue"
    SHORTEST = "shortest"


@dataclass(frozen=True, slots=True)
class PriorityWeights:
    """Weights, of any sign. The job with the highest sum goes first; of equals, the older."""

    age: float = 1.0
    """For each day that it has waited."""
    size: float = 0.0
    """From 0 for one core to 1 for the whole cluster, on a logarithmic scale."""
    estimate: float = 0.0
    """From 0 for a time limit of nothing to 1 for a week or none, on a logarithmic scale."""
    fair_share: float = 0.0
    """1 for a user who has used nothing, a half at an even share, and towards 0 beyond."""
    first_job: float = 0.0
    """1 for a user with nothing running, a half with one job, a third with two."""
    in_class: float = 0.0
    """1 for a job of the class whose wait the score's `class_wait` measures."""


@dataclass(frozen=True, slots=True)
class Multifactor:
    """Slurm's priority: weights of factors from 0 to 1. The defaults are Slurm's own."""

    age: int = 0
    fair_share: int = 0
    job_size: int = 0
    partition: int = 0
    qos: int = 0
    resources: Mapping[str, int] = field(default_factory=dict)
    """PriorityWeightTRES: of the job's share of its partition's `cpu`, `memory`, `gpu`."""
    max_age: float = WEEK
    favor_small: bool = False
    relative_to_time: bool = False
    """PriorityFlags=SMALL_RELATIVE_TO_TIME."""
    fair_tree: bool = True
    dampening: int = 1
    """Of the classic fair share, which holds without `fair_tree`."""
    period: float = 5 * MINUTE
    """Between two calculations of fair share."""
    billing: Mapping[str, float] = field(default_factory=dict)
    """What a core, a GiB or a GPU counts in fair share. If it is empty, only cores count."""


@dataclass(frozen=True, slots=True)
class Scan:
    """How far Slurm's backfill scheduler looks. It reserves whole nodes."""

    interval: float = 30.0
    window: float = DAY
    """A job that cannot start within this time reserves nothing."""
    jobs: int = 500
    jobs_per_user: int | None = None


@dataclass(frozen=True, slots=True)
class QueuePolicy:
    backfill: Backfill = Backfill.EASY
    depth: int | None = None
    """How many blocked jobs of each partition get a reservation, if not one (easy) or all."""
    backfill_order: BackfillOrder = BackfillOrder.QUEUE
    order: PriorityWeights | Multifactor = PriorityWeights()
    starvation: float | None = None
    """After this wait, a job goes ahead of all of its priority that have waited less."""
    half_life: float = WEEK
    """Of the use that fair share remembers. Infinite if it forgets nothing."""
    scan: Scan | None = None

    @property
    def backfills(self) -> bool:
        return self.backfill is not Backfill.NONE


class Owner(NamedTuple):
    user: str = ""
    account: str = ""
    qos: str = ""

    @classmethod
    def of(cls, work: Work | Attempt) -> "Owner":
        return cls(work.user, work.account, work.qos)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    """The most that may run at once, of the jobs and replicas that match every given name."""

    user: str | None = None
    account: str | None = None
    """Its sub-accounts count too."""
    qos: str | None = None
    partition: str | None = None
    each_user: bool = True
    """Whether every user has the limit to themselves. If not, they share it."""
    exempt: frozenset[str] = frozenset()
    """Users whom it does not bind, because they have a limit of their own."""
    running: int | None = None
    resources: Mapping[str, int] = field(default_factory=dict)
    """Totals of `cpu`, `memory`, `gpu` and so on, in the units of `Resources`."""

    def binds(self, owner: Owner, partition: str, accounts: "Accounts") -> bool:
        return (
            self.user in (None, owner.user)
            and self.qos in (None, owner.qos)
            and self.partition in (None, partition)
            and owner.user not in self.exempt
            and (self.account is None or self.account in accounts.lineage(owner.account))
        )

    def counts(self, other: Owner, partition: str, owner: Owner, accounts: "Accounts") -> bool:
        """Whether the other's work in that partition takes from what the limit leaves the owner."""
        shares_it = other.user == owner.user or not self.each_user
        return shares_it and self.binds(other, partition, accounts)

    @property
    def bounds(self) -> Mapping[str | None, int]:
        """The most of each resource and, under None, of jobs and replicas."""
        jobs = [] if self.running is None else [(None, self.running)]
        return dict([*jobs, *self.resources.items()])


@dataclass(frozen=True, slots=True)
class Accounts:
    """Who is due how much in fair share. Whoever is not named has one share, under the root."""

    parents: Mapping[str, str] = field(default_factory=dict)
    """Of each account that is not directly under the root."""
    account_shares: Mapping[str, int] = field(default_factory=dict)
    user_shares: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """By user and account. The account is empty where there are none."""
    qos_priorities: Mapping[str, int] = field(default_factory=dict)

    def lineage(self, account: str) -> list[str]:
        """The account, its parent and so on, short of the root."""
        found: list[str] = []
        while account and account not in found:
            found.append(account)
            account = self.parents.get(account, "")
        return found
