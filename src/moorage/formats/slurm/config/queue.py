"""Slurm's priority and backfill settings, as a queue."""

import math
from collections.abc import Iterable
from dataclasses import replace

from moorage.formats import limits
from moorage.formats.choices import write_one_of
from moorage.formats.complaints import BadValueError, Complaints
from moorage.formats.slurm.config import values
from moorage.formats.slurm.config.records import Record
from moorage.model.queueing import MINUTE, WEEK, Backfill, Multifactor, QueuePolicy, Scan
from moorage.model.resources import CPU, MEMORY

MULTIFACTOR, BACKFILL, BUILTIN = "priority/multifactor", "sched/backfill", "sched/builtin"

WEIGHTS = {
    "PriorityWeightAge": "age",
    "PriorityWeightFairshare": "fair_share",
    "PriorityWeightJobSize": "job_size",
    "PriorityWeightPartition": "partition",
    "PriorityWeightQOS": "qos",
}
KEYS = (
    "SchedulerType",
    "SchedulerParameters",
    "PriorityType",
    *WEIGHTS,
    "PriorityWeightTRES",
    "PriorityMaxAge",
    "PriorityFavorSmall",
    "PriorityFlags",
    "PriorityDecayHalfLife",
    "PriorityUsageResetPeriod",
    "PriorityCalcPeriod",
    "FairShareDampeningFactor",
)
OF_SCAN = ("bf_interval", "bf_window", "bf_max_job_test", "max_job_bf", "bf_max_job_user")

_WEIGHT = values.whole(0, limits.SLURM_WEIGHT)


def queue_of(settings: Record, partitions: Iterable[Record], errors: Complaints) -> QueuePolicy:
    """Without multifactor, every weight is zero: first come, first served."""
    scan = scan_of(settings, errors) if _backfills(settings, errors) else None
    queue = QueuePolicy(Backfill.CONSERVATIVE if scan else Backfill.NONE, scan=scan)
    order = _multifactor(settings, errors)
    plugin = settings.read("PriorityType", _priority_plugin, None, errors)
    if plugin != MULTIFACTOR and (plugin or not has_weights(order)):
        return replace(queue, order=Multifactor())
    half_life = settings.read("PriorityDecayHalfLife", values.time, WEEK, errors) or math.inf
    order = replace(order, billing=_highest([billing_of(record, errors) for record in partitions]))
    return replace(queue, order=order, half_life=half_life)


def has_weights(order: Multifactor) -> bool:
    return any(getattr(order, name) for name in WEIGHTS.values()) or any(order.resources.values())


def billing_of(partition: Record, errors: Complaints) -> dict[str, float]:
    weights, billing = partition.options("TRESBillingWeights"), {}
    for tres in weights:
        name = values.resource_of(tres)
        weight = weights.read(tres, values.tres_weight(name), 0.0, errors)
        if name and weight > 0:
            price = weight * 1_024 if name == MEMORY else weight  # We price a GiB.
            billing[name] = min(max(price, 1 / limits.WEIGHT), limits.WEIGHT)
    return billing


def _highest(billings: list[dict[str, float]]) -> dict[str, float]:
    """Our fair share has one price for each resource, whatever the partition."""
    if not any(billings):
        return {}
    prices = [billing or {CPU: 1.0} for billing in billings]
    return {name: max(p.get(name, 0.0) for p in prices) for each in prices for name in each}


def _priority_plugin(text: str) -> str:
    return _plugin(text, ("priority/basic", MULTIFACTOR))


def _scheduler_plugin(text: str) -> str:
    return _plugin(text, (BACKFILL, BUILTIN))


def _plugin(text: str, known: tuple[str, ...]) -> str:
    for name in known:
        if text.lower() in (name, name.partition("/")[2]):
            return name
    raise BadValueError.of(text, "moorage has no model of", write_one_of(known))


def _multifactor(settings: Record, errors: Complaints) -> Multifactor:
    flags, stock = settings.options("PriorityFlags"), Multifactor()
    age, fair_share, job_size, partition, qos = (
        settings.read(key, _WEIGHT, 0, errors) for key in WEIGHTS
    )
    return Multifactor(
        age,
        fair_share,
        job_size,
        partition,
        qos,
        resources=_tres_weights(settings.options("PriorityWeightTRES"), errors),
        max_age=settings.read("PriorityMaxAge", _span, stock.max_age, errors),
        favor_small=settings.read("PriorityFavorSmall", values.yes, False, errors),
        relative_to_time="small_relative_to_time" in flags,
        fair_tree="no_fair_tree" not in flags and "depth_oblivious" not in flags,
        dampening=settings.read("FairShareDampeningFactor", values.whole(1, 65_535), 1, errors),
        period=settings.read("PriorityCalcPeriod", _span, stock.period, errors),
    )


def _tres_weights(options: Record, errors: Complaints) -> dict[str, int]:
    """In whole points, as a priority is. Rounding moves one by half a point at the most."""
    weights = {}
    for tres in options:
        name = values.resource_of(tres)
        weight = options.read(tres, values.tres_weight(name), 0.0, errors)
        if name and (points := round(min(max(weight, -(2**31)), limits.SLURM_WEIGHT))):
            weights[name] = points
    return weights


def _span(text: str) -> float:
    return min(max(values.time(text), MINUTE), limits.SECONDS)


def _backfills(settings: Record, errors: Complaints) -> bool:
    plugin = settings.read("SchedulerType", _scheduler_plugin, BACKFILL, errors)
    return plugin == BACKFILL and not is_paused(settings)


def is_paused(settings: Record) -> bool:
    return settings.options("SchedulerParameters").text("bf_interval") == "-1"


def scan_of(settings: Record, errors: Complaints) -> Scan:
    options, stock = settings.options("SchedulerParameters"), Scan()

    def read(keys: str, most: int, default: float) -> int:
        """Slurm takes its default in place of a number that is out of range."""
        number = options.read(keys, values.leading_whole, 0, errors)
        return number if 1 <= number <= most else int(default)

    return Scan(
        interval=float(read("bf_interval", 10_800, stock.interval)),
        window=MINUTE * read("bf_window", 43_200, stock.window / MINUTE),
        jobs=read("bf_max_job_test max_job_bf", 1_000_000, stock.jobs),
        jobs_per_user=read("bf_max_job_user", limits.WHOLE, 0) or None,
    )
