"""What a site's settings mean for steering: whether it is safe, and how fast it may go."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from moorage.engines.slurm.commands import SlurmError, call
from moorage.engines.slurm.site.survey import Survey
from moorage.formats.complaints import Complaints
from moorage.formats.slurm.config import values
from moorage.formats.slurm.config.printouts import read_scontrol
from moorage.formats.source import Source
from moorage.model.queueing import MINUTE
from moorage.model.wording import some

_BY_PRIORITY = {"WITHIN", "PRIORITY"}
"""The preemption modes in which the priorities of two jobs decide whether one stops the other."""
_QUERIES = 10
"""The requests that one cycle's squeue, sinfo and sprio make, with a few to spare."""


class UnsafeToSteerError(SlurmError):
    """The site's settings rule steering out."""


@dataclass(frozen=True)
class RateLimit:
    """The controller's token bucket for one user's requests. Each site factor takes one."""

    bucket: int
    per_second: float

    @property
    def per_cycle(self) -> int:
        """The factors that one cycle can send without being told to back off."""
        return max(self.bucket - _QUERIES, 1)

    @property
    def most_steered(self) -> int:
        """As many jobs as can be let go in about a minute."""
        return self.per_cycle + math.floor(self.per_second * MINUTE)

    def pause(self, sent: int) -> float:
        """Seconds until the bucket has back what a cycle took that sent so many factors."""
        return (_QUERIES + sent) / self.per_second


def rate_limit(survey: Survey) -> RateLimit | None:
    """The limit that `rl_enable` sets for this user, if any."""
    options = survey.settings.options("SlurmctldParameters")
    if "rl_enable" not in options or survey.is_slurm_user:
        return None
    bucket, rate, period = (
        options.read(key, values.whole(1, 2**32), default, Complaints())
        for key, default in (("rl_bucket_size", 30), ("rl_refill_rate", 2), ("rl_refill_period", 1))
    )
    return RateLimit(bucket, rate / period)


def must_allow_steering(survey: Survey) -> None:
    """Raises `UnsafeToSteerError` for a setting that forbids it, and `NoRightError` for a user."""
    settings = survey.settings
    if not (kind := settings.text("PriorityType")).endswith("multifactor"):
        raise UnsafeToSteerError(
            f"Steering needs PriorityType=priority/multifactor, and this cluster has {kind}.\n"
            "With all its weights at 0, that also starts jobs in the order of their arrival."
        )
    if (plugin := settings.text("PrioritySiteFactorPlugin")) and "none" not in plugin:
        raise UnsafeToSteerError(
            f"Steering sets each job's site factor, and PrioritySiteFactorPlugin={plugin} "
            "does so too.\nTake that out of slurm.conf, or leave out --steer."
        )
    survey.must_operate("Steering")
    for whose, mode in _preemption_modes(survey):
        if _BY_PRIORITY.intersection(mode.upper().split(",")):
            raise UnsafeToSteerError(
                "Steering raises the priority of waiting jobs, so they would preempt running ones: "
                f"{whose} has PreemptMode={mode}.\n"
                "Take WITHIN and PRIORITY out of that setting, or leave out --steer."
            )


def passed_thresholds(survey: Survey) -> str:
    """The settings that keep jobs of low priority from reserving nodes, which steered jobs pass."""
    backfill = survey.settings.options("SchedulerParameters")
    passed = ["bf_min_prio_reserve"] if backfill.text("bf_min_prio_reserve").strip("0") else []
    if survey.database is not None:
        names = [name for name, least in _of_each_qos("MinPrioThreshold") if least.strip("0")]
        passed += [f"the MinPrioThreshold of QOS {some(names)}"] if names else []
    return " and ".join(passed)


def _preemption_modes(survey: Survey) -> Iterator[tuple[str, str]]:
    """Each PreemptMode that the site's plugin reads, with whose it is."""
    plugin = survey.settings.text("PreemptType")
    if not plugin or plugin.endswith("none"):
        return
    yield "the cluster", survey.settings.text("PreemptMode")
    if plugin.endswith("qos"):
        yield from ((f"QOS {name}", mode) for name, mode in _of_each_qos("PreemptMode"))
        return
    printed = call("scontrol", "--all", "show", "partitions").encode()
    for each in read_scontrol(Source("scontrol show partitions", Path("/"), printed)).partitions:
        yield f"partition {each.text('PartitionName')}", each.text("PreemptMode")


def _of_each_qos(field: str) -> Iterator[tuple[str, str]]:
    for line in call("sacctmgr", "-nP", "show", "qos", f"format=Name,{field}").splitlines():
        name, _, value = line.rpartition("|")
        yield name, value
