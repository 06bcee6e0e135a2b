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


def for_efficiency(scoring: Scoring, newcomers: float = 4.0) -> QueuePolicy:
    """Each term of the score pulls on the order as hard as it weighs.

    With equal weights, each pull is a head start of a day or two, which suited five public logs.
    That of `newcomers` is longer: one running job costs half of it, and that must outweigh width.
    """
    weights = {term: scoring.weights.get(term, 0.0) for term in TERMS}
    mean = sum(weights.values()) / len(TERMS) or 1.0
    pull = {term: round(weight / mean, 3) for term, weight in weights.items()}
    order = Order(
        size=pull["utilization"] / 2,  # Small jobs can fill the gaps that large ones leave.
        estimate=0.0 - 2 * pull["started_jobs"],
        fair_share=pull["started_users"] / 2,
        first_job=newcomers * (pull["first_job"] + pull["started_users"]) / 2,
        in_class=pull["class_wait"],
    )
    return QueuePolicy(order=order, starvation=2 * DAY)


PRESETS: Mapping[str, Callable[[Policy], QueuePolicy]] = {
    "fcfs": lambda _: QueuePolicy(Backfill.NONE),
    "easy": lambda _: QueuePolicy(),
    "conservative": lambda _: QueuePolicy(Backfill.CONSERVATIVE),
    "shortest-backfill": lambda _: QueuePolicy(backfill_order=BackfillOrder.SHORTEST),
    "fair-share": lambda _: QueuePolicy(order=Order(fair_share=1.0)),
    "efficiency": lambda policy: for_efficiency(policy.scoring),
    "slurm": lambda policy: policy.slurm.queue if policy.slurm else STOCK_SLURM,
}


def with_preset(policy: Policy, name: str) -> Policy:
    return replace(policy, queue=PRESETS[name](policy))
