"""The lever: a job's site factor, which Slurm adds to its priority.

Unlike `Priority=`, it neither pins a job nor releases one that is held, and 0 undoes it. Unlike
`Nice=`, it is not the user's to set.

What a site's settings mean for steering: whether it is safe, and how fast it may go.

Priorities that give a wanted order, of which as few as possible are new.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.model.queue_policy import MINUTE
from moorage.model.wording import some
from moorage.slurm.commands import NoAnswerError, NoRightError, SlurmError, call
from moorage.slurm.config import records
from moorage.slurm.config.syntax import read_scontrol
from moorage.slurm.export import SiteExport

LARGEST = 2**31 - 3

_PARTS = "%S %A %B %F %J %P %Q %N %T"
"""All that a priority is the sum of. The site factor is first."""
_OF_ONE_JOB = re.compile(r"for job [0-9]|^[0-9][][0-9_+,%-]*: ")


class Priority(NamedTuple):
    total: int
    factor: int
    pinned: bool
    """By `Priority=`. Then a factor has no effect, and is not shown."""

    @property
    def rest(self) -> int:
        """What Slurm's own weights give."""
        return self.total - self.factor


def priorities() -> dict[int, Priority]:
    """By job id, of the jobs that are in line. Of a job's partitions, the best counts."""
    found: dict[int, Priority] = {}
    for line in call("sprio", "--noheader", f"--format=%i %Y {_PARTS}").splitlines():
        if match := re.fullmatch(r"\s*([0-9]+)\s+([0-9]+)\s+((-?[0-9]+)\s.*)", line):
            job, total = int(match[1]), int(match[2])
            # A job whose parts are all 0 has the priority 1.
            pinned = total > 1 and set(match[3].split()) == {"0"}
            priority = Priority(total, int(match[4]), pinned)
            found[job] = max(priority, found.get(job, priority))
    return found


def set_factors(factors: Mapping[str, int]) -> None:
    """By job, in one call. What Slurm says against a single job is no failure.

    It may have ended meanwhile, or its partition may not take it as it is.
    """
    if not factors:
        return
    lines = (f"update JobId={job} SiteFactor={factor}\n" for job, factor in factors.items())
    try:
        call("scontrol", stdin="".join(lines))
    except SlurmError as error:
        lacks = isinstance(error, NoAnswerError | NoRightError)
        if lacks or not all(map(_OF_ONE_JOB.search, error.said.split("; "))):
            raise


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


def rate_limit(survey: SiteExport) -> RateLimit | None:
    """The limit that `rl_enable` sets for this user, if any."""
    options = survey.settings.options("SlurmctldParameters")
    if "rl_enable" not in options or survey.is_slurm_user:
        return None
    bucket, rate, period = (
        options.read(key, records.whole(1, 2**32), default, Diagnostics())
        for key, default in (("rl_bucket_size", 30), ("rl_refill_rate", 2), ("rl_refill_period", 1))
    )
    return RateLimit(bucket, rate / period)


def must_allow_steering(survey: SiteExport) -> None:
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


def passed_thresholds(survey: SiteExport) -> str:
    """The settings that keep jobs of low priority from reserving nodes, which steered jobs pass."""
    backfill = survey.settings.options("SchedulerParameters")
    passed = ["bf_min_prio_reserve"] if backfill.text("bf_min_prio_reserve").strip("0") else []
    if survey.database is not None:
        names = [name for name, least in _of_each_qos("MinPrioThreshold") if least.strip("0")]
        passed += [f"the MinPrioThreshold of QOS {some(names)}"] if names else []
    return " and ".join(passed)


def _preemption_modes(survey: SiteExport) -> Iterator[tuple[str, str]]:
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


_STEP = 2**18
"""Between neighbors, where there is room. Slurm's own factors seldom drift as far."""
_ROOMY = 2**12
"""Where there is no room, neighbors are moved until there is this much between two."""


def falling(levels: Sequence[int | None]) -> list[int]:
    """The places of a longest subsequence that strictly falls."""
    ends: list[int] = []  # For each length, minus the highest last level of a subsequence,
    lasts: list[int] = []  # and its place.
    before: dict[int, int | None] = {}
    for place, level in enumerate(levels):
        if level is not None:
            length = bisect_left(ends, -level)
            before[place] = lasts[length - 1] if length else None
            ends[length : length + 1], lasts[length : length + 1] = [-level], [place]
    places, last = [], lasts[-1] if lasts else None
    while last is not None:
        places.append(last)
        last = before[last]
    return places[::-1]


def changes(levels: Sequence[int | None], floor: int, ceiling: int) -> dict[int, int]:
    """New levels by place, with which all strictly fall, and lie between the floor and ceiling."""
    usable = [level if level and floor < level < ceiling else None for level in levels]
    kept = [(place, usable[place] or 0) for place in falling(usable)]
    anchors = _with_room([(-1, ceiling), *kept, (len(levels), floor)])
    new: dict[int, int] = {}
    for (first, high), (last, low) in pairwise(anchors):
        step = (high - low) // (last - first)
        if first < 0 or last == len(levels):
            # Jobs keep coming at both ends, so the room that is there is saved for them.
            step = min(step, _STEP)
            if first < 0:
                spare = high - low - step * (last - first)
                high -= spare // 2 if last == len(levels) else spare
        new |= {place: high - step * (place - first) for place in range(first + 1, last)}
    return new


def _with_room(anchors: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Of these places and levels, those that can stay. The first and the last always do."""

    def room(upper: tuple[int, int], lower: tuple[int, int]) -> int:
        return (upper[1] - lower[1]) // (lower[0] - upper[0])

    done, ahead = anchors[:1], anchors[:0:-1]
    while ahead:
        if not room(done[-1], ahead[-1]):
            while room(done[-1], ahead[-1]) < _ROOMY and len(done) + len(ahead) > 2:
                del done[max(len(done) - 1, 1) :], ahead[max(len(ahead) - 1, 1) :]
        done.append(ahead.pop())
    return done
