"""What may be changed in moorage's queue and in Slurm's, and the policies to try first.

Both scale with the longest wait under the current policy, so that a site whose jobs wait for
minutes is searched as well as one whose jobs wait for days.
"""

from dataclasses import replace

from moorage.advisor.knobs import Space, Value, durations, round_numbers
from moorage.model.policy import Policy
from moorage.model.presets import PRESETS, for_efficiency
from moorage.model.queueing import (
    DAY,
    HOUR,
    MINUTE,
    WEEK,
    Backfill,
    BackfillOrder,
    Multifactor,
    Order,
    QueuePolicy,
    Scan,
)

_HALF_LIVES = (DAY, WEEK, 30 * DAY)
_WINDOWS = (6 * HOUR, DAY, 2 * DAY, 4 * DAY, WEEK, 2 * WEEK)
_LATEST_RESCUE = 0.4
"""Of the longest wait that the guard allows. A starved job still has to wait for its cores."""
_USUAL_WEIGHT = 10_000
_HEAVIEST_WEIGHT = 10**9
"""Slurm's priority has 32 bits, and is the sum of several weighted factors."""


def space_of(policy: Policy, longest_wait: float, margin: float) -> tuple[Space, list[QueuePolicy]]:
    """The space, and its seeds. The first seed is one that is slow to replay."""
    longest_wait = max(longest_wait, 10 * MINUTE)
    if isinstance(order := policy.queue.order, Multifactor):
        return _of_slurm(policy.queue, order, longest_wait)
    return _of_moorage(policy, longest_wait, margin)


def _of_moorage(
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
    if policy.queue.scan:  # This is Slurm under a steered order, and it backfills as it does.
        del ladders["backfill"], ladders["backfill_order"]
    # On real logs, what wins within the guards favors short jobs and users who have had little.
    orders = [
        Order(estimate=-2 * pull, first_job=pull / 4, fair_share=pull / 2, in_class=wide * pull)
        for pull in (days / 2, days / 8, 2 * days)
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
        """Without a threshold, it is luck if a new order starves nobody in a few periods."""
        return queue.order in (policy.queue.order, Order()) or queue.starvation in thresholds

    return Space(policy.queue, ladders, starves_nobody), [*seeds, *presets, *rescuing]


def _of_slurm(
    queue: QueuePolicy, order: Multifactor, longest_wait: float
) -> tuple[Space, list[QueuePolicy]]:
    """The weights of partitions and QOS say who comes first at the site, so they stay."""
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
