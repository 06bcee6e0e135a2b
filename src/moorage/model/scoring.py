"""What the efficiency score counts, and how much."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate

from moorage.model.history import History, Ints, Labels, Mask
from moorage.model.queueing import DAY, HOUR

CLASS_WAIT = "class_wait"
TERMS = ("utilization", "first_job", CLASS_WAIT, "started_jobs", "started_users")


@dataclass(frozen=True, slots=True, kw_only=True)
class JobClass:
    """The jobs that meet every condition that is given. With none, the wide ones."""

    min_cpu: int | None = None
    max_cpu: int | None = None
    """Thousandths of a core, over all members."""
    users: tuple[str, ...] = ()
    accounts: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    """Shell patterns, such as `gromacs*`."""

    def members(
        self, cluster_cpu: int, cpu: Ints, user: Labels, account: Labels, name: Labels
    ) -> Mask:
        """Which of these jobs belong. Wide is more than a quarter of the cluster."""
        if self == WIDE:
            return (cpu > cluster_cpu // 4) & (cluster_cpu > 0)
        chosen = cpu >= (self.min_cpu or 0)
        if self.max_cpu is not None:
            chosen &= cpu <= self.max_cpu
        if self.users:
            chosen &= user.where(self.users.__contains__)
        if self.accounts:
            chosen &= account.where(self.accounts.__contains__)
        if self.names:
            pattern = re.compile("|".join(map(translate, self.names)))
            chosen &= name.where(lambda text: pattern.match(text) is not None)
        return chosen

    def rows_of(self, history: History, cluster_cpu: int) -> Mask:
        return self.members(cluster_cpu, history.cpu, history.user, history.account, history.title)


WIDE = JobClass()

SiteTerm = Callable[[History], float | None]
"""A site's own term: from 0 to 1, or None where it is undefined."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Scoring:
    weights: Mapping[str, float] = field(default_factory=lambda: dict.fromkeys(TERMS, 1.0))
    """By term. One that is not named weighs nothing."""
    window: float = DAY
    patience: float = HOUR
    """The wait that scores a half: tau."""
    job_class: JobClass = WIDE
    """The class of `class_wait`."""
    classes: Mapping[str, JobClass] = field(default_factory=dict)
    """Each is one more term, under its name, and is measured as `class_wait` is."""
    functions: Mapping[str, SiteTerm] = field(default_factory=dict)
