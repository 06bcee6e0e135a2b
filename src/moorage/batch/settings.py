"""Sets up the compiled queue for a policy."""

import math
import sys

from moorage.batch.dispatcher import Dispatcher
from moorage.batch.foresight import Foresight
from moorage.batch.machine import Machine
from moorage.batch.nodes import Nodes
from moorage.batch.ranking import Ranking
from moorage.model.cluster import Cluster
from moorage.model.policy import Policy
from moorage.model.queueing import DAY, Backfill, BackfillOrder, Multifactor, Order, QueuePolicy
from moorage.model.work import Step


def dispatcher_for(machine: Machine, cluster: Cluster, policy: Policy) -> Dispatcher:
    queue = policy.queue
    ranking = _ranking(machine, policy)
    foresight = None
    if needs_foresight(queue, cluster):
        assert isinstance(machine, Nodes)
        foresight = _foresight(machine, ranking, cluster, queue)
    dispatcher = Dispatcher(machine, ranking, foresight)
    dispatcher.backfills = queue.backfills
    dispatcher.shortest_first = queue.backfill_order is BackfillOrder.SHORTEST
    dispatcher.has_partitions = is_divided(cluster)
    dispatcher.interval = queue.scan.interval if queue.scan else 0.0
    return dispatcher


def needs_foresight(queue: QueuePolicy, cluster: Cluster) -> bool:
    """Whether more than one job can hold a reservation."""
    return is_divided(cluster) or (queue.backfills and _depth(queue) > 1)


def is_divided(cluster: Cluster) -> bool:
    """One partition of all nodes is as good as none."""
    return [len(each.nodes) for each in cluster.partitions.values()] not in (
        [],
        [len(cluster.nodes)],
    )


def yields(step: Step, policy: Policy) -> bool:
    """Whether the job gives way to other work, and so counts under no limit."""
    return policy.preemption and step.preemptible


def goes_by_tickets(order: Order | Multifactor) -> bool:
    """Then a workflow keeps the place of its first task, which no sum of weights would give."""
    if isinstance(order, Order):
        return order.age >= 0 and order == Order(age=order.age)
    weights = (order.fair_share, order.job_size, order.partition, order.qos)
    return not any((*weights, *order.resources.values()))


def _depth(queue: QueuePolicy) -> int:
    if queue.scan:
        return sys.maxsize
    return queue.depth or (sys.maxsize if queue.backfill is Backfill.CONSERVATIVE else 1)


def _ranking(machine: Machine, policy: Policy) -> Ranking:
    queue, order = policy.queue, policy.queue.order
    ranking = Ranking(machine, queue.half_life or math.inf)
    ranking.starvation = math.inf if queue.starvation is None else queue.starvation
    ranking.fair_share = order.fair_share
    if goes_by_tickets(order):
        pass
    elif isinstance(order, Order):
        ranking.slope = order.age / DAY
        ranking.first_job = order.first_job
    else:
        ranking.period = max(order.period, 1.0)
        ranking.dampening = 0 if order.fair_tree else max(order.dampening, 1)
        if order.age and order.max_age:
            ranking.slope, ranking.max_age = order.age / order.max_age, order.max_age
    matures = min(ranking.starvation, ranking.max_age) < math.inf
    ranking.shifts = bool(matures or ranking.fair_share or ranking.first_job or policy.limits)
    # At a Slurm site, a job that waits for a limit is passed over and reserves nothing.
    is_slurm = policy.slurm is not None and isinstance(order, Multifactor)
    ranking.ceilings.reserves = bool(policy.limits) and not is_slurm
    return ranking


def _foresight(machine: Nodes, ranking: Ranking, cluster: Cluster, queue: QueuePolicy) -> Foresight:
    foresight = Foresight(machine, ranking, len(cluster.partitions) + 1)
    foresight.depth = _depth(queue)
    foresight.shortest_first = queue.backfill_order is BackfillOrder.SHORTEST
    if scan := queue.scan:
        foresight.window = scan.window
        foresight.most_tested, foresight.most_tested_each = scan.jobs, scan.jobs_per_user or 0
        # A single node is a log's pool, which stands for many.
        foresight.whole_nodes = len(cluster.nodes) > 1
    return foresight
