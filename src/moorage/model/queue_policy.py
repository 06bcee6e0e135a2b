"""The rules of the job queue: its order, its backfilling and its limits. Times are in seconds."""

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
    """The weights of a job's priority, of any sign. The highest sum goes first, then the oldest.

    Each field's description gives the factor that it multiplies.
    """

    age: float = 1.0
    """The number of days that the job has waited."""
    size: float = 0.0
    """From 0 for one core to 1 for the whole cluster, on a logarithmic scale."""
    estimate: float = 0.0
    """From 0 for a time limit of zero to 1 for a week or no limit, on a logarithmic scale."""
    fair_share: float = 0.0
    """1 for a user who has used nothing, 1/2 at an even share, and towards 0 beyond that."""
    first_job: float = 0.0
    """1 for a user with nothing running, 1/2 with one running job, 1/3 with two."""
    in_class: float = 0.0
    """1 for a job of the class whose wait the score's `class_wait` measures."""


@dataclass(frozen=True, slots=True)
class Multifactor:
    """The weights of Slurm's multifactor priority, with its defaults. Factors are from 0 to 1."""

    age: int = 0
    fair_share: int = 0
    job_size: int = 0
    partition: int = 0
    qos: int = 0
    resources: Mapping[str, int] = field(default_factory=dict)
    """PriorityWeightTRES: the weights of the job's share of its partition's resources."""
    max_age: float = WEEK
    favor_small: bool = False
    relative_to_time: bool = False
    """PriorityFlags=SMALL_RELATIVE_TO_TIME."""
    fair_tree: bool = True
    dampening: int = 1
    """FairShareDampeningFactor, for the classic algorithm that applies without `fair_tree`."""
    period: float = 5 * MINUTE
    """PriorityCalcPeriod: the time between two calculations of fair share."""
    billing: Mapping[str, float] = field(default_factory=dict)
    """What a core, a GiB or a GPU counts in fair share. If it is empty, only cores count."""


@dataclass(frozen=True, slots=True)
class Scan:
    """How far Slurm's backfill scheduler looks ahead. It reserves whole nodes."""

    interval: float = 30.0
    window: float = DAY
    """A job that cannot start within this time reserves nothing."""
    jobs: int = 500
    jobs_per_user: int | None = None


@dataclass(frozen=True, slots=True)
class QueuePolicy:
    """The order of the queue, and how it backfills."""

    backfill: Backfill = Backfill.EASY
    depth: int | None = None
    """How many blocked jobs per partition get a reservation. By default, one (easy) or all."""
    backfill_order: BackfillOrder = BackfillOrder.QUEUE
    order: PriorityWeights | Multifactor = PriorityWeights()
    starvation: float | None = None
    """After this wait, a job goes ahead of all jobs of its priority that have waited less."""
    half_life: float = WEEK
    """The half-life of past use in fair share. Infinite if nothing is forgotten."""
    scan: Scan | None = None

    @property
    def backfills(self) -> bool:
        return self.backfill is not Backfill.NONE


class Owner(NamedTuple):
    """The user, account and QOS that work is charged to."""

    user: str = ""
    account: str = ""
    qos: str = ""

    @classmethod
    def of(cls, work: Work | Attempt) -> "Owner":
        return cls(work.user, work.account, work.qos)


@dataclass(frozen=True, slots=True, kw_only=True)
class Limit:
    """The most that may run at once, among the jobs and replicas that match every given name."""

    user: str | None = None
    account: str | None = None
    """Work in its sub-accounts counts too."""
    qos: str | None = None
    partition: str | None = None
    each_user: bool = True
    """True if the limit applies to each user separately, and False if they share it."""
    exempt: frozenset[str] = frozenset()
    """The users to whom it does not apply, because they have a limit of their own."""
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
        """Return True if the work of `other` in this partition counts against `owner`'s limit."""
        shares_it = other.user == owner.user or not self.each_user
        return shares_it and self.binds(other, partition, accounts)

    @property
    def bounds(self) -> Mapping[str | None, int]:
        """The limit on each resource and, under None, on the number of jobs and replicas."""
        jobs = [] if self.running is None else [(None, self.running)]
        return dict([*jobs, *self.resources.items()])


@dataclass(frozen=True, slots=True)
class Accounts:
    """The tree of accounts and their shares. Anyone not listed has one share, under the root."""

    parents: Mapping[str, str] = field(default_factory=dict)
    """The parent of each account that is not directly under the root."""
    account_shares: Mapping[str, int] = field(default_factory=dict)
    user_shares: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """The shares by user and account. The account is empty at a site without accounts."""
    qos_priorities: Mapping[str, int] = field(default_factory=dict)

    def lineage(self, account: str) -> list[str]:
        """Return the account, its parent and so on, without the root."""
        found: list[str] = []
        while account and account not in found:
            found.append(account)
            account = self.parents.get(account, "")
        return found
