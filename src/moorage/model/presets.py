"""The queues that have names."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from moorage.model.policy import Policy
from moorage.model.queueing import (
    DAY,
    Backfill,
    BackfillOrder,
    Multifactor,
    Order,
    QueuePolicy,
    Scan,
)
from moorage.model.scoring import TERMS, Scoring

STOCK_SLURM = QueuePolicy(Backfill.CONSERVATIVE, order=Multifactor(), scan=Scan())


def for_efficiency(scoring: Scoring) -> QueuePolicy:
    """Each term of the score pulls on the order as hard as it weighs."""
    total = sum(scoring.weights.values()) or 1.0
    share = {term: scoring.weights.get(term, 0.0) / total for term in TERMS}
    order = Order(
        estimate=-2 * share["started_jobs"],
        first_job=2 * (share["first_job"] + share["started_users"]),
        in_class=2 * share["class_wait"],
    )
    return QueuePolicy(backfill_order=BackfillOrder.SHORTEST, order=order, starvation=2 * DAY)


PRESETS: Mapping[str, Callable[[Policy], QueuePolicy]] = {
    "fcfs": lambda _: QueuePolicy(Backfill.NONE),
    "easy": lambda _: QueuePolicy(),
    "conservative": lambda _: QueuePolicy(Backfill.CONSERVATIVE),
    "shortest-backfill": lambda _: QueuePolicy(backfill_order=BackfillOrder.SHORTEST),
    "fair-share": lambda _: QueuePolicy(order=Order(fair_share=2.0)),
    "efficiency": lambda policy: for_efficiency(policy.scoring),
    "slurm": lambda policy: policy.slurm.queue if policy.slurm else STOCK_SLURM,
}


def with_preset(policy: Policy, name: str) -> Policy:
    return replace(policy, queue=PRESETS[name](policy))
