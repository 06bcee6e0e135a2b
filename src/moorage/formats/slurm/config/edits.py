"""The lines of slurm.conf that turn one queue into another."""

import math
from collections.abc import Mapping

from moorage.formats.complaints import Complaints
from moorage.formats.slurm.config import values
from moorage.formats.slurm.config.queue import (
    BACKFILL,
    BUILTIN,
    KEYS,
    MULTIFACTOR,
    WEIGHTS,
    has_weights,
    is_paused,
    queue_of,
    scan_of,
)
from moorage.formats.slurm.config.records import Record, Value
from moorage.model.policy import SlurmSettings
from moorage.model.queueing import MINUTE, Multifactor, QueuePolicy, Scan

_Options = dict[str, str | None]
"""Words of a list, by name. None stands for one that must not be there."""

_OLDER_NAMES = {"max_job_bf": "bf_max_job_test", "depth_oblivious": "no_fair_tree"}


def lines_to_change(current: SlurmSettings, advised: QueuePolicy) -> list[tuple[str | None, str]]:
    """Each old line, if there is one, with the line to put in its place.

    `advised` must be a queue that Slurm can be set to, with times in whole minutes.
    """
    written = Record({key.lower(): Value(key, text) for key, text in current.written.items()})
    new = _of_priority(written, advised) | _of_backfill(written, current.queue, advised)
    old = {key: f"{key}={text}" for key, text in current.written.items()}
    # Slurm refuses a key without a value, so a list that is left empty becomes a comment.
    lines = {key: f"{key}={text}" if text else f"#{key}=" for key, text in new.items()}
    return [(old.get(key), lines[key]) for key in KEYS if key in lines]


def _of_priority(written: Record, advised: QueuePolicy) -> dict[str, str]:
    assert isinstance(advised.order, Multifactor)
    switched_on = written.text("PriorityType").lower().endswith("multifactor")
    if not switched_on and written.text("PriorityType") and not has_weights(advised.order):
        return {}
    # Under priority/basic the file may hold weights that sleep, and would wake.
    waking = Record(written, prioritytype=Value("PriorityType", MULTIFACTOR))
    before = queue_of(waking, (), Complaints())
    new = {key: text for key, text in _lines(advised).items() if text != _lines(before)[key]}
    if (flags := _edited(written, "PriorityFlags", _flags(before), _flags(advised))) is not None:
        new["PriorityFlags"] = flags
    if not switched_on and has_weights(advised.order):
        new["PriorityType"] = MULTIFACTOR
    if math.isinf(advised.half_life) and "PriorityDecayHalfLife" in new:
        # Slurm does not start with a half-life of 0 unless the file has this line too.
        new["PriorityUsageResetPeriod"] = written.text("PriorityUsageResetPeriod") or "NONE"
    return new


def _of_backfill(written: Record, current: QueuePolicy, advised: QueuePolicy) -> dict[str, str]:
    if not advised.backfills:
        return {"SchedulerType": BUILTIN} if current.backfills else {}
    before = _options(scan_of(written, Complaints()))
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
    by_tres = sorted(f"{values.tres_of(name)}={w}" for name, w in order.resources.items() if w)
    forgets = queue.half_life < math.inf
    return {key: str(getattr(order, name)) for key, name in WEIGHTS.items()} | {
        "PriorityWeightTRES": ",".join(by_tres),
        "PriorityMaxAge": values.spelled_time(order.max_age),
        "PriorityFavorSmall": "YES" if order.favor_small else "NO",
        "PriorityDecayHalfLife": values.spelled_time(queue.half_life) if forgets else "0",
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


def _edited(written: Record, key: str, before: _Options, after: _Options) -> str | None:
    """The list with these changes and all else in its place, or None if nothing changes."""
    changes = {name: word for name, word in after.items() if word != before[name]}
    if not changes:
        return None
    words = []
    for word in written.words(key):
        name = word.partition("=")[0].lower()
        words.append(changes.get(_OLDER_NAMES.get(name, name), word))
    return ",".join(dict.fromkeys(filter(None, [*words, *changes.values()])))
