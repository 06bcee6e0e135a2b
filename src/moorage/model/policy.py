"""The operator's choices."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from moorage.model.queueing import Accounts, Limit, QueuePolicy
from moorage.model.resources import MIB
from moorage.model.scoring import Scoring


@dataclass(frozen=True, slots=True)
class Objectives:
    """What a placement should keep low, once all that can be placed is: weights, or values."""

    violations: float = 0.0
    fragmentation: float = 0.0
    balance: float = 0.0
    nodes: float = 0.0
    moves: float = 0.0


DEFAULT_OBJECTIVES = Objectives(violations=1.0, fragmentation=0.25, moves=0.5)
DEFAULT_LOG_LIMIT = 100 * MIB


@dataclass(frozen=True, slots=True)
class CpuPolicy:
    """How the local engine divides the machine's cores."""

    percent: float = 100.0
    """Of the cores, for all work together."""
    strict: bool = False
    """Whether a container is held to its share even while cores are idle."""
    period: float = 0.1
    """Seconds over which both are measured."""


@dataclass(frozen=True, slots=True)
class SlurmSettings:
    queue: QueuePolicy
    written: Mapping[str, str] = field(default_factory=dict)
    """The settings of the queue as the file has them, by Slurm's own spelling of their names."""
    ignored: tuple[str, ...] = ()
    """Settings that bear on waits, and that the model leaves out."""


@dataclass(frozen=True, slots=True)
class Policy:
    queue: QueuePolicy = field(default_factory=QueuePolicy)
    objectives: Objectives = DEFAULT_OBJECTIVES
    scoring: Scoring = field(default_factory=Scoring)
    limits: tuple[Limit, ...] = ()
    time_limit: float | None = None
    """The longest that a job or task may ask for. Loading has applied it to the work."""
    accounts: Accounts = field(default_factory=Accounts)
    slurm: SlurmSettings | None = None
    """What a `slurm.conf` says, whichever queue is in force."""
    failover: float = 60.0
    """Seconds that a lost container waits for its node, before it is placed again."""
    preemption: bool = True
    """Whether preemptible jobs give way to other work. If not, they are like any other job."""
    cpu: CpuPolicy = field(default_factory=CpuPolicy)
    log_limit: int = DEFAULT_LOG_LIMIT
    """The most bytes of each log that the local engine keeps, from its start and from its end."""
    log_retention: float = 90 * 86_400.0
    """Seconds for which a server keeps the logs of an attempt that has ended."""
