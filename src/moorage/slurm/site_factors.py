"""Steers Slurm's queue by site factors, which Slurm adds to jobs' priorities.

Unlike `Priority=`, a site factor neither pins a job nor releases a held one, and 0 undoes it.
Unlike `Nice=`, it is not the user's to set.

This module reads and sets factors, checks that a site's settings allow steering and how fast, and
chooses priorities that give a wanted order with the fewest changes.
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
from moorage.slurm.commands import NoAnswerError, PermissionDeniedError, SlurmError, call
from moorage.slurm.config import records
from moorage.slurm.config.syntax import read_scontrol
from moorage.slurm.fetch import SiteExport

LARGEST = 2**31 - 3

_PARTS = "%S %A %B %F %J %P %Q %N %T"
"""sprio's fields for the terms whose sum is a priority. The site factor is first."""
_ABOUT_ONE_JOB = re.compile(r"for job [0-9]|^[0-9][][0-9_+,%-]*: ")

_PREEMPTS_BY_PRIORITY = {"WITHIN", "PRIORITY"}
"""The preemption modes in which the priorities of two jobs decide whether one stops the other."""
_QUERIES = 10
"""The requests that one cycle's squeue, sinfo and sprio make, with a few to spare."""

_STEP = 2**18
"""The gap between neighbors' priorities, given room. Slurm's own factors seldom drift as far."""
_LEAST_GAP = 2**12
"""Where there is no room, neighbors are moved until there is this much between two."""


class Priority(NamedTuple):
    total: int
    factor: int
    pinned: bool
    """True if `Priority=` was set. A factor then has no effect, and is not shown."""

    @property
    def rest(self) -> int:
        """The part of the priority that Slurm's own weights give."""
        return self.total - self.factor


def priorities() -> dict[int, Priority]:
    """Return the priorities of pending jobs by job id. A job's best partition counts."""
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
    """Set factors by job id, in one call. An error about a single job is ignored.

    That job may have ended meanwhile, or its partition may not take it as it is.
    """
    if not factors:
        return
    lines = (f"update JobId={job} SiteFactor={factor}\n" for job, factor in factors.items())
    try:
        call("scontrol", stdin="".join(lines))
    except SlurmError as error:
        is_general = isinstance(error, NoAnswerError | PermissionDeniedError)
        if is_general or not all(map(_ABOUT_ONE_JOB.search, error.said.split("; "))):
            raise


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
        """The number of jobs whose factors can be reset in about a minute."""
        return self.per_cycle + math.floor(self.per_second * MINUTE)

    def pause(self, sent: int) -> float:
        """Return the seconds until the bucket has refilled, after a cycle sent so many factors."""
        return (_QUERIES + sent) / self.per_second


def rate_limit(export: SiteExport) -> RateLimit | None:
    """Return the limit that `rl_enable` sets for this user, if any."""
    options = export.settings.options("SlurmctldParameters")
    if "rl_enable" not in options or export.is_slurm_user:
        return None
    bucket, rate, period = (
        options.read(key, records.whole(1, 2**32), default, Diagnostics())
        for key, default in (("rl_bucket_size", 30), ("rl_refill_rate", 2), ("rl_refill_period", 1))
    )
    return RateLimit(bucket, rate / period)


def check_steerable(export: SiteExport) -> None:
    """Raise `UnsafeToSteerError` if a setting forbids steering, or `PermissionDeniedError`."""
    settings = export.settings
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
    export.require_operator("Steering")
    for holder, mode in _preemption_modes(export):
        if _PREEMPTS_BY_PRIORITY.intersection(mode.upper().split(",")):
            raise UnsafeToSteerError(
                "Steering raises the priority of waiting jobs, so they would preempt running ones: "
                f"{holder} has PreemptMode={mode}.\n"
                "Take WITHIN and PRIORITY out of that setting, or leave out --steer."
            )


def passed_thresholds(export: SiteExport) -> str:
    """Name the priority thresholds for reserving nodes, all of which steered jobs pass."""
    backfill = export.settings.options("SchedulerParameters")
    passed = ["bf_min_prio_reserve"] if backfill.text("bf_min_prio_reserve").strip("0") else []
    if export.database is not None:
        names = [name for name, least in _qos_values("MinPrioThreshold") if least.strip("0")]
        passed += [f"the MinPrioThreshold of QOS {some(names)}"] if names else []
    return " and ".join(passed)


def _preemption_modes(export: SiteExport) -> Iterator[tuple[str, str]]:
    """Yield each PreemptMode that the site's plugin reads, with what it belongs to."""
    plugin = export.settings.text("PreemptType")
    if not plugin or plugin.endswith("none"):
        return
    yield "the cluster", export.settings.text("PreemptMode")
    if plugin.endswith("qos"):
        yield from ((f"QOS {name}", mode) for name, mode in _qos_values("PreemptMode"))
        return
    printed = call("scontrol", "--all", "show", "partitions").encode()
    for each in read_scontrol(Source("scontrol show partitions", Path("/"), printed)).partitions:
        yield f"partition {each.text('PartitionName')}", each.text("PreemptMode")


def _qos_values(field: str) -> Iterator[tuple[str, str]]:
    for line in call("sacctmgr", "-nP", "show", "qos", f"format=Name,{field}").splitlines():
        name, _, value = line.rpartition("|")
        yield name, value


def longest_decreasing(levels: Sequence[int | None]) -> list[int]:
    """Return the indices of a longest strictly decreasing subsequence."""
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


def relevel(levels: Sequence[int | None], floor: int, ceiling: int) -> dict[int, int]:
    """Return new levels by index, so that all strictly decrease between ceiling and floor."""
    usable = [level if level and floor < level < ceiling else None for level in levels]
    kept = [(place, usable[place] or 0) for place in longest_decreasing(usable)]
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
    """Return the anchors, as (index, level), that can stay. The first and last always do."""

    def room(upper: tuple[int, int], lower: tuple[int, int]) -> int:
        return (upper[1] - lower[1]) // (lower[0] - upper[0])

    done, ahead = anchors[:1], anchors[:0:-1]
    while ahead:
        if not room(done[-1], ahead[-1]):
            while room(done[-1], ahead[-1]) < _LEAST_GAP and len(done) + len(ahead) > 2:
                del done[max(len(done) - 1, 1) :], ahead[max(len(ahead) - 1, 1) :]
        done.append(ahead.pop())
    return done
