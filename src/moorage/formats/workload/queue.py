"""`policy.queue`, laid over a preset."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from moorage.formats.workload import policy_schema as schema
from moorage.formats.workload.document import Place
from moorage.formats.workload.fields import given
from moorage.model.queueing import Backfill, BackfillOrder, Multifactor, Order, QueuePolicy, Scan

_OF_BACKFILLING = ("depth", "backfill_order", "scan")


def refined(queue: QueuePolicy, entries: Sequence[tuple[Place, schema.Queue]]) -> QueuePolicy:
    for place, entry in entries:
        queue = replace(_with_backfill(queue, place, entry), order=_order(queue, place, entry))
        if entry.starvation is not None:
            never = math.isinf(entry.starvation)
            queue = replace(queue, starvation=None if never else entry.starvation)
        queue = replace(queue, half_life=entry.half_life or queue.half_life)
    for place, entry in entries:
        if entry.half_life and not queue.order.fair_share:
            remedy = "Give the order a weight on fair_share."
            (place / "half_life").warn("has no effect, since fair share weighs nothing", remedy)
    return queue


def _order(queue: QueuePolicy, place: Place, entry: schema.Queue) -> Order | Multifactor:
    weights, factors = given(entry.order), given(entry.multifactor)
    if weights and factors:
        remedy = "Each is a whole order of the queue: keep one."
        (place / "multifactor").complain("stands beside order", remedy)
    if weights:
        return Order(**{"age": 0.0, **weights})
    if factors:
        base = queue.order if isinstance(queue.order, Multifactor) else Multifactor()
        return replace(base, **factors)
    return queue.order


def _with_backfill(queue: QueuePolicy, place: Place, entry: schema.Queue) -> QueuePolicy:
    """What tuned another kind of backfilling goes with it."""
    if entry.backfill:
        scan = queue.scan if entry.backfill is Backfill.CONSERVATIVE else None
        queue = replace(queue, backfill=entry.backfill, depth=None, scan=scan)
    if not queue.backfills:
        queue = replace(queue, backfill_order=BackfillOrder.QUEUE)
    keys: dict[str, Any] = {k: v for k, v in given(entry).items() if k in _OF_BACKFILLING}
    if entry.scan:
        scan = replace(queue.scan or Scan(), **given(entry.scan))
        keys |= {"scan": replace(scan, jobs_per_user=scan.jobs_per_user or None), "depth": None}
    queue = replace(queue, **keys)
    if not place.lost("backfill"):
        _check_backfill(queue, place, entry)
    return queue


def _check_backfill(queue: QueuePolicy, place: Place, entry: schema.Queue) -> None:
    if not queue.backfills:
        for key in (key for key in _OF_BACKFILLING if getattr(entry, key)):
            remedy = "Remove it, or write backfill: easy or conservative."
            (place / key).complain("tunes backfilling, but backfill is none", remedy)
    elif entry.scan and queue.backfill is not Backfill.CONSERVATIVE:
        (place / "scan").complain("needs backfill: conservative", "Add that, or preset: slurm.")
    elif entry.depth and queue.scan:
        remedy = "Write scan.jobs, or choose a preset other than slurm."
        (place / "depth").complain("has no effect beside Slurm's scan", remedy)
