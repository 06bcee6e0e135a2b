"""The parameters that the search may change in moorage's queue or Slurm's, and the first policies.

Each parameter has a ladder of round values. The ladders and the first policies scale with the
longest wait under the current policy, so that a site whose jobs wait for minutes is searched as
well as one whose jobs wait for days.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from moorage.model.policy import PRESETS, Policy, for_efficiency
from moorage.model.queue_policy import (
    DAY,
    HOUR,
    MINUTE,
    WEEK,
    Backfill,
    BackfillOrder,
    Multifactor,
    PriorityWeights,
    QueuePolicy,
    Scan,
)

Value = Any
Rungs = tuple[int, ...]
"""A policy, as the position of each parameter on its ladder."""

DURATIONS = (
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 4, 6, 8, 12, 18, 24, 36)),
    *(n * DAY for n in (2, 3, 4, 5, 7, 10, 14, 21, 30, 60)),
)

_HALF_LIVES = (DAY, WEEK, 30 * DAY)
_WINDOWS = (6 * HOUR, DAY, 2 * DAY, 4 * DAY, WEEK, 2 * WEEK)
_LATEST_RESCUE = 0.4
"""The latest starvation threshold, as a fraction of the longest wait that the guard allows. A
starved job still has to wait for its cores."""
_USUAL_WEIGHT = 10_000
_HEAVIEST_WEIGHT = 10**9
"""Slurm's priority has 32 bits, and is the sum of several weighted factors."""


def round_numbers(least: float, most: float) -> list[float]:
    """Return the round numbers in a range, as in 0.1, 0.2, 0.5, 1, 2."""
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    numbers = (float(f"{digit}e{power}") for power in powers for digit in (1, 2, 5))
    return [number for number in numbers if least <= number <= most]


def durations(least: float, most: float) -> list[float]:
    return [each for each in DURATIONS if least <= each <= most]


@dataclass(frozen=True)
class Parameter:
    """One setting of the queue, with the values that the search may give it."""

    path: str
    """The path of a field of `QueuePolicy`, as in `order.size`."""
    ladder: Sequence[Value]

    def nearest(self, value: Value) -> int:
        if value in self.ladder:
            return self.ladder.index(value)
        distances = [abs(_sort_key(rung) - _sort_key(value)) for rung in self.ladder]
        return distances.index(min(distances))


class Space:
    """The sensible policies that differ from the current one only in these parameters."""

    def __init__(
        self,
        current: QueuePolicy,
        ladders: Mapping[str, Iterable[Value]],
        sensible: Callable[[QueuePolicy], bool] = lambda _: True,
    ) -> None:
        self._current, self._sensible = current, sensible
        self.parameters = [
            Parameter(path, sorted(dict.fromkeys([*values, _get(current, path)]), key=_sort_key))
            for path, values in ladders.items()
        ]
        self.origin = self.nearest(current)

    def nearest(self, queue: QueuePolicy) -> Rungs:
        return tuple(
            parameter.nearest(_get(queue, parameter.path)) for parameter in self.parameters
        )

    def policy(self, rungs: Rungs) -> QueuePolicy:
        queue = self._current
        for parameter, rung in zip(self.parameters, rungs, strict=True):
            queue = _set(queue, parameter.path, parameter.ladder[rung])
        return queue

    def admits(self, rungs: Rungs) -> bool:
        return rungs != self.origin and self._sensible(self.policy(rungs))

    def changed(self, rungs: Rungs) -> list[int]:
        """Return the parameters that differ from the current policy."""
        return [at for at, rung in enumerate(rungs) if rung != self.origin[at]]


def _sort_key(value: Value) -> float:
    """Return a sort key. None means no limit, and values that are not numbers have no order."""
    if value is None:
        return math.inf
    return value if isinstance(value, int | float) else 0


def _get(queue: QueuePolicy, path: str) -> Value:
    return reduce(getattr, path.split("."), queue)


def _set(owner: Value, path: str, value: Value) -> Value:
    name, _, rest = path.partition(".")
    return replace(owner, **{name: _set(getattr(owner, name), rest, value) if rest else value})


def space_of(policy: Policy, longest_wait: float, margin: float) -> tuple[Space, list[QueuePolicy]]:
    """Return the space and its seed policies. The first seed is one that is slow to replay."""
    longest_wait = max(longest_wait, 10 * MINUTE)
    if isinstance(order := policy.queue.order, Multifactor):
        return _slurm_space(policy.queue, order, longest_wait)
    return _moorage_space(policy, longest_wait, margin)


def _moorage_space(
    policy: Policy, longest_wait: float, margin: float
) -> tuple[Space, list[QueuePolicy]]:
    # A weight is a head start in days, as long as age weighs 1.
    days = longest_wait / DAY
    favors = [0.0, *round_numbers(days / 50, days * 20)]
    patience = _LATEST_RESCUE * (1 + margin) * longest_wait
    thresholds = durations(min(longest_wait / 8, DAY), patience)
    ladders: dict[str, list[Value]] = {
        "backfill": [Backfill.EASY],
        "backfill_order": list(BackfillOrder),
        "order.age": [1.0],
        "order.estimate": [0.0 - weight for weight in favors],
        "order.size": [0.0 - weight for weight in favors] + favors,
        "order.fair_share": favors,
        "order.first_job": favors,
        "order.in_class": favors,
        "starvation": list(thresholds),
        "half_life": list(_HALF_LIVES),
    }
    if policy.queue.scan:  # moorage only steers Slurm's order, and cannot change its backfill.
        del ladders["backfill"], ladders["backfill_order"]
    # On real logs, what wins within the guards favors short jobs and users who have had little.
    orders = [
        PriorityWeights(
            estimate=-2 * weight,
            first_job=weight / 4,
            fair_share=weight / 2,
            in_class=wide * weight,
        )
        for weight in (days / 2, days / 8, 2 * days)
        for wide in (0.125, 1)
    ]
    eager = replace(policy.queue, backfill=Backfill.EASY, backfill_order=BackfillOrder.SHORTEST)
    seeds = [replace(eager, order=order, starvation=patience * 0.7) for order in orders]
    presets = [
        PRESETS["shortest-backfill"](policy),
        for_efficiency(policy.scoring, newcomers=1.0),  # More tends to lengthen the longest wait.
        PRESETS["fair-share"](policy),
        PRESETS["easy"](policy),
    ]
    rescuing = [replace(each, starvation=thresholds[-1]) for each in (*seeds, *presets[1:3])]

    def starves_nobody(queue: QueuePolicy) -> bool:
        """Require a threshold: without one, a new order starves nobody only by luck."""
        return (
            queue.order in (policy.queue.order, PriorityWeights()) or queue.starvation in thresholds
        )

    return Space(policy.queue, ladders, starves_nobody), [*seeds, *presets, *rescuing]


def _slurm_space(
    queue: QueuePolicy, order: Multifactor, longest_wait: float
) -> tuple[Space, list[QueuePolicy]]:
    """Return Slurm's space. The weights of partitions and QOS are site policy, so they stay."""
    usual = max(order.age, order.fair_share, order.job_size) or _USUAL_WEIGHT
    heaviest = min(1000 * usual, _HEAVIEST_WEIGHT)
    weights = [0, *map(int, round_numbers(min(max(usual / 100, 1), heaviest), heaviest))]
    ladders: dict[str, list[Value]] = {
        "order.age": list(weights),
        "order.fair_share": list(weights),
        "order.job_size": list(weights),
        "order.max_age": durations(max(longest_wait / 4, HOUR), max(longest_wait * 4, WEEK)),
        "order.favor_small": [False, True],
        "order.relative_to_time": [False, True],
        "half_life": list(_HALF_LIVES),
    }
    if queue.scan:
        # A shorter window gains by denying blocked jobs their reservations, and so starves them.
        ladders["scan.window"] = [each for each in _WINDOWS if each > queue.scan.window]
        ladders["scan.jobs"] = [100, 200, 500, 1_000, 2_000]
        ladders["scan.jobs_per_user"] = [5, 10, 20, 50, 100, None]
    backfilling = queue
    if not queue.backfills:
        ladders |= {"backfill": [Backfill.CONSERVATIVE], "scan": [Scan()]}
        backfilling = replace(queue, backfill=Backfill.CONSERVATIVE, scan=Scan())
    aged = [replace(order, age=usual, max_age=longest_wait, fair_share=usual // n) for n in (1, 5)]
    # Only relative to time can Slurm favor short jobs. That factor is tiny, and needs much weight.
    sizes = [(100 * usual, False, True), (1000 * usual, False, True), (usual // 2, False, False)]
    orders = [
        replace(base, job_size=size, favor_small=small, relative_to_time=relative)
        for size, small, relative in (*sizes, (0, False, False), (usual // 5, True, False))
        for base in (*aged, order)
    ]
    seeds = [*(replace(backfilling, order=each) for each in orders), backfilling]
    # A workload file may join Slurm's priority to a backfilling that Slurm does not have.
    return Space(queue, ladders, lambda each: _slurm_takes(each) or not _slurm_takes(queue)), seeds


def _slurm_takes(queue: QueuePolicy) -> bool:
    if queue.scan is None:
        return not queue.backfills
    return queue.backfills and (queue.scan.jobs_per_user or 0) <= queue.scan.jobs
