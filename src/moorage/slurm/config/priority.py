"""Translates between Slurm's priority and backfill settings and a queue policy.

`queue_of` reads the settings, and `lines_to_change` gives the lines that set another policy.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from moorage.files import limits
from moorage.files.diagnostics import BadValueError, Diagnostics, write_one_of
from moorage.model.policy import SlurmSettings
from moorage.model.queue_policy import MINUTE, WEEK, Backfill, Multifactor, QueuePolicy, Scan
from moorage.model.resources import CPU, MEMORY
from moorage.slurm.config import records
from moorage.slurm.config.records import ConfigRecord, Value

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
BACKFILL_OPTIONS = ("bf_interval", "bf_window", "bf_max_job_test", "max_job_bf", "bf_max_job_user")

_WEIGHT = records.whole(0, limits.SLURM_WEIGHT)

_Options = dict[str, str | None]
"""The words of a list, by name. None stands for a word that must not be there."""

_OLDER_NAMES = {"max_job_bf": "bf_max_job_test", "depth_oblivious": "no_fair_tree"}


def queue_of(
    settings: ConfigRecord, partitions: Iterable[ConfigRecord], errors: Diagnostics
) -> QueuePolicy:
    """Read the queue policy. Without multifactor every weight is 0: first come, first served."""
    scan = scan_of(settings, errors) if _backfills(settings, errors) else None
    queue = QueuePolicy(Backfill.CONSERVATIVE if scan else Backfill.NONE, scan=scan)
    order = _multifactor(settings, errors)
    plugin = settings.read("PriorityType", _priority_plugin, None, errors)
    if plugin != MULTIFACTOR and (plugin or not has_weights(order)):
        return replace(queue, order=Multifactor())
    half_life = settings.read("PriorityDecayHalfLife", records.time, WEEK, errors) or math.inf
    order = replace(order, billing=_highest([billing_of(record, errors) for record in partitions]))
    return replace(queue, order=order, half_life=half_life)


def has_weights(order: Multifactor) -> bool:
    return any(getattr(order, name) for name in WEIGHTS.values()) or any(order.resources.values())


def billing_of(partition: ConfigRecord, errors: Diagnostics) -> dict[str, float]:
    weights, billing = partition.options("TRESBillingWeights"), {}
    for tres in weights:
        name = records.resource_of(tres)
        weight = weights.read(tres, records.tres_weight(name), 0.0, errors)
        if name and weight > 0:
            price = weight * 1_024 if name == MEMORY else weight  # We price a GiB.
            billing[name] = min(max(price, 1 / limits.WEIGHT), limits.WEIGHT)
    return billing


def _highest(billings: list[dict[str, float]]) -> dict[str, float]:
    """Take each resource's highest price, since our fair share has one for all partitions."""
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


def _multifactor(settings: ConfigRecord, errors: Diagnostics) -> Multifactor:
    flags, defaults = settings.options("PriorityFlags"), Multifactor()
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
        max_age=settings.read("PriorityMaxAge", _span, defaults.max_age, errors),
        favor_small=settings.read("PriorityFavorSmall", records.yes, False, errors),
        relative_to_time="small_relative_to_time" in flags,
        fair_tree="no_fair_tree" not in flags and "depth_oblivious" not in flags,
        dampening=settings.read("FairShareDampeningFactor", records.whole(1, 65_535), 1, errors),
        period=settings.read("PriorityCalcPeriod", _span, defaults.period, errors),
    )


def _tres_weights(options: ConfigRecord, errors: Diagnostics) -> dict[str, int]:
    """Read PriorityWeightTRES in whole points. Rounding moves one by half a point at most."""
    weights = {}
    for tres in options:
        name = records.resource_of(tres)
        weight = options.read(tres, records.tres_weight(name), 0.0, errors)
        if name and (points := round(min(max(weight, -(2**31)), limits.SLURM_WEIGHT))):
            weights[name] = points
    return weights


def _span(text: str) -> float:
    return min(max(records.time(text), MINUTE), limits.SECONDS)


def _backfills(settings: ConfigRecord, errors: Diagnostics) -> bool:
    plugin = settings.read("SchedulerType", _scheduler_plugin, BACKFILL, errors)
    return plugin == BACKFILL and not is_paused(settings)


def is_paused(settings: ConfigRecord) -> bool:
    return settings.options("SchedulerParameters").text("bf_interval") == "-1"


def scan_of(settings: ConfigRecord, errors: Diagnostics) -> Scan:
    options, defaults = settings.options("SchedulerParameters"), Scan()

    def read(keys: str, most: int, default: float) -> int:
        """Read an option. Slurm takes its default in place of a number that is out of range."""
        number = options.read(keys, records.leading_whole, 0, errors)
        return number if 1 <= number <= most else int(default)

    return Scan(
        interval=float(read("bf_interval", 10_800, defaults.interval)),
        window=MINUTE * read("bf_window", 43_200, defaults.window / MINUTE),
        jobs=read("bf_max_job_test max_job_bf", 1_000_000, defaults.jobs),
        jobs_per_user=read("bf_max_job_user", limits.WHOLE, 0) or None,
    )


def lines_to_change(current: SlurmSettings, advised: QueuePolicy) -> list[tuple[str | None, str]]:
    """Return each old line, if there is one, with the line to put in its place.

    `advised` must be a queue that Slurm can be set to, with times in whole minutes.
    """
    written = ConfigRecord({key.lower(): Value(key, text) for key, text in current.written.items()})
    new = _priority_changes(written, advised) | _backfill_changes(written, current.queue, advised)
    old = {key: f"{key}={text}" for key, text in current.written.items()}
    # Slurm refuses a key without a value, so a list that is left empty becomes a comment.
    lines = {key: f"{key}={text}" if text else f"#{key}=" for key, text in new.items()}
    return [(old.get(key), lines[key]) for key in KEYS if key in lines]


def _priority_changes(written: ConfigRecord, advised: QueuePolicy) -> dict[str, str]:
    assert isinstance(advised.order, Multifactor)
    switched_on = written.text("PriorityType").lower().endswith("multifactor")
    if not switched_on and written.text("PriorityType") and not has_weights(advised.order):
        return {}
    # Under priority/basic the file may hold unused weights, which multifactor would activate.
    activated = ConfigRecord(written, prioritytype=Value("PriorityType", MULTIFACTOR))
    before = queue_of(activated, (), Diagnostics())
    new = {key: text for key, text in _lines(advised).items() if text != _lines(before)[key]}
    if (flags := _edited(written, "PriorityFlags", _flags(before), _flags(advised))) is not None:
        new["PriorityFlags"] = flags
    if not switched_on and has_weights(advised.order):
        new["PriorityType"] = MULTIFACTOR
    if math.isinf(advised.half_life) and "PriorityDecayHalfLife" in new:
        # Slurm does not start with a half-life of 0 unless the file has this line too.
        new["PriorityUsageResetPeriod"] = written.text("PriorityUsageResetPeriod") or "NONE"
    return new


def _backfill_changes(
    written: ConfigRecord, current: QueuePolicy, advised: QueuePolicy
) -> dict[str, str]:
    if not advised.backfills:
        return {"SchedulerType": BUILTIN} if current.backfills else {}
    before = _options(scan_of(written, Diagnostics()))
    if is_paused(written):
        before["bf_interval"] = None
    edited = _edited(written, "SchedulerParameters", before, _options(advised.scan or Scan()))
    new = {} if edited is None else {"SchedulerParameters": edited}
    if written.text("SchedulerType").lower().endswith("builtin"):
        new["SchedulerType"] = BACKFILL
    return new


def _lines(queue: QueuePolicy) -> Mapping[str, str]:
    order = queue.order
    assert isinstance(order, Multifactor)
    by_tres = sorted(f"{records.tres_of(name)}={w}" for name, w in order.resources.items() if w)
    decays = queue.half_life < math.inf
    return {key: str(getattr(order, name)) for key, name in WEIGHTS.items()} | {
        "PriorityWeightTRES": ",".join(by_tres),
        "PriorityMaxAge": records.spelled_time(order.max_age),
        "PriorityFavorSmall": "YES" if order.favor_small else "NO",
        "PriorityDecayHalfLife": records.spelled_time(queue.half_life) if decays else "0",
        "PriorityCalcPeriod": str(math.ceil(order.period / MINUTE)),
        "FairShareDampeningFactor": str(order.dampening),
    }


def _flags(queue: QueuePolicy) -> _Options:
    assert isinstance(queue.order, Multifactor)
    wanted = {
        "SMALL_RELATIVE_TO_TIME": queue.order.relative_to_time,
        "NO_FAIR_TREE": not queue.order.fair_tree,
    }
    return {flag.lower(): flag if on else None for flag, on in wanted.items()}


def _options(scan: Scan) -> _Options:
    numbers = {
        "bf_interval": math.ceil(scan.interval),
        "bf_window": math.ceil(scan.window / MINUTE),
        "bf_max_job_test": scan.jobs,
        "bf_max_job_user": scan.jobs_per_user,
    }
    return {name: f"{name}={number}" if number else None for name, number in numbers.items()}


def _edited(written: ConfigRecord, key: str, before: _Options, after: _Options) -> str | None:
    """Return the list with these changes and all else in place, or None if nothing changes."""
    changes = {name: word for name, word in after.items() if word != before[name]}
    if not changes:
        return None
    words = []
    for word in written.words(key):
        name = word.partition("=")[0].lower()
        words.append(changes.get(_OLDER_NAMES.get(name, name), word))
    return ",".join(dict.fromkeys(filter(None, [*words, *changes.values()])))
