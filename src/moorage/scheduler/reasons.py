"""Says why a job does not fit: on the empty cluster, beside the services, or just now.

What the queue and its limits have decided, in words.

How some work that has not concluded is doing.
"""

from collections.abc import Collection, Iterable

from moorage.batch.catalog import only_for
from moorage.batch.intake import yields
from moorage.batch.queue import StartReason
from moorage.cluster.ledger import Ledger
from moorage.model import wording
from moorage.model.attempt import Record, State
from moorage.model.attempt import WorkStatus as WorkStatus
from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit, Owner
from moorage.model.work import TaskSpec, Work
from moorage.scheduler.actions import IN_TURN
from moorage.scheduler.constrained_jobs import seats_in, why_not


def too_large(step: TaskSpec, ledger: Ledger) -> str | None:
    """Why it would not fit even if the cluster were empty."""
    known = ledger.cluster.resources
    for resource, amount in step.request.items():
        if resource not in known:
            return f"needs {wording.amount(resource, amount)}, and no node has any {resource}"
    room = only_for(step, ledger.cluster, ledger.capacity)
    return _shortage(step, ledger.cluster, room, _among(step))


def lost_scope(step: TaskSpec, cluster: Cluster) -> str | None:
    """Restored work may be older than the cluster."""
    scopes = (term.scope for constraint in step.constraints for term in constraint.terms())
    lost = next((scope for scope in scopes if scope not in cluster.scopes), None)
    return lost and f"has a constraint on {lost}, and the cluster has no such group"


def crowded_out(
    step: TaskSpec,
    services: Ledger,
    down: Collection[int],
    drained: Collection[int] = (),
    barred: Collection[int] = (),
) -> str:
    """Why a job that suits the cluster does not fit beside its services."""
    room = only_for(step, services.cluster, services.free).copy()
    room[[*down, *drained, *barred]] = -1
    states = ["up"] * bool(down) + ["not drained"] * bool(drained) + ["open to it"] * bool(barred)
    nodes = f" on the nodes that are {' and '.join(states)}" if states else " beside the services"
    where = _among(step) + nodes
    if (room[:, 0] < 0).all() and drained:
        return f"waits for a node: all{_among(step)} are drained" + " or down" * bool(down)
    if (room[:, 0] < 0).all() and barred:
        return f"waits for a node: all{_among(step)} are cordoned, tainted, not ready or full"
    if reason := _shortage(step, services.cluster, room, where):
        return reason
    if step.constraints and (reason := why_not(step, services, room)):
        return reason
    names = dict.fromkeys(holding.name for holding in services.watchers(step.tags))
    if not names:
        return "waits for nodes that are down, or for a running job that forbids its tags"
    return (
        f"the constraints of {wording.some(names)} leave no room for its tags "
        f"({wording.some(sorted(step.tags))}) where it would fit"
    )


def short_now(step: TaskSpec, everything: Ledger, closed: Collection[int]) -> list[str]:
    """What is short on which nodes. Empty if the free resources would hold it."""
    cluster = everything.cluster
    usable = only_for(step, cluster, everything.capacity)[:, 0] >= 0
    usable[list(closed)] = False
    nodes, room = usable.nonzero()[0], everything.free[usable]
    by_node = seats_in(room, step, cluster)
    if (seats := int(by_node.sum())) >= step.count:
        return []
    found = []
    if step.count > 1:
        found.append(f"It needs seats for {step.count:,} members, and {seats:,} are free.")
    for resource, amount in step.request.items():
        left = room[:, cluster.resources.index(resource)]
        # A node that seats some members is short of what keeps it from seating more.
        short = seats_in(room, step, cluster, resource) == by_node
        if amount and short.any():
            names = wording.some(cluster.nodes[node].name for node in nodes[short])
            most = max(0, int(left[short].max()))
            free = f"at most {wording.amount(resource, most)}" if most else "none"
            each = " for each member" if step.count > 1 else ""
            found.append(
                f"It needs {wording.amount(resource, amount)}{each}; free on {names}: {free}."
            )
    return found


def _among(step: TaskSpec) -> str:
    if step.nodes is not None:
        return f" among its nodes ({wording.some(sorted(step.nodes))})"
    return f" in partition {step.partition}" if step.partition else ""


def _shortage(step: TaskSpec, cluster: Cluster, room: Ints, where: str) -> str | None:
    asked = {resource: amount for resource, amount in step.request.items() if amount}
    for resource, amount in asked.items():
        left = room[:, cluster.resources.index(resource)].clip(min=0)
        if left.max() < amount:
            node = cluster.nodes[int(left.argmax())].name
            return (
                f"needs {wording.amount(resource, amount)} on one node; the most{where} is "
                f"{wording.amount(resource, int(left.max()))}, on {node}"
            )
    together = int(seats_in(room, step, cluster).sum())
    if not asked or together >= step.count:
        return None
    # Name the one resource that is short; if each alone would do, it is their combination.
    seats = {resource: seats_in(room, step, cluster, resource).sum() for resource in asked}
    scarcest = min(asked, key=seats.__getitem__)
    short = [scarcest] if seats[scarcest] < step.count else list(asked)
    needs = wording.listed(wording.amount(resource, asked[resource]) for resource in short)
    if step.count == 1:
        return f"needs {needs} on one node, and no node has all of that{where}"
    return f"needs {needs} for each of {step.count:,} members; {together:,} would fit{where}"


_CAUSES = {
    StartReason.IN_TURN: IN_TURN,
    StartReason.OTHER_PARTITION: "first in its partition, and takes no node that {} could use",
    StartReason.IN_TIME: "backfilled: it ends before {} can start",
    StartReason.SPARE: "backfilled: it takes nothing that {} will need",
    StartReason.AROUND: "backfilled: it delays neither {} nor any other job with a reservation",
}
_TOGETHER = "in jobs and replicas together"
_FATES = {
    State.OUT_OF_MEMORY: "ran out of memory",
    State.CANCELLED: "was cancelled",
    State.SKIPPED: "was skipped",
    State.LOST: "was lost",
    State.TIMED_OUT: "timed out",
}


def fate_of(record: Record) -> str:
    """As in `failed: exited with 2`."""
    if record.state is State.CANCELLED and record.reason.startswith("was "):
        return record.reason
    fate = _FATES.get(record.state, record.state.value)
    return f"{fate}: {record.reason}" if record.reason else fate


def cause(leave: StartReason, blocked: str) -> str:
    return _CAUSES[leave].format(blocked)


def held_by(limit: Limit) -> str:
    return f"waits for jobs to end: {_rule(limit)}"


def held_with_services(limit: Limit) -> str:
    return f"{held_by(limit)}, {_TOGETHER}"


def held_behind(limit: Limit, first: str) -> str:
    return f"is queued behind {first}, which has reserved room under a limit: {_rule(limit)}"


def shut_out_by(limit: Limit, services: Iterable[str]) -> str:
    return f"has no room beside {wording.some(services)}: {_rule(limit)}, {_TOGETHER}"


def too_much(limit: Limit, resource: str | None, needed: int) -> str:
    """Of work that would break a limit all by itself. With no resource, by its replicas."""
    most = limit.bounds[resource]
    if resource is None:
        needs = wording.plural(needed, "replica")
        return f"has {needs}, and {_subject(limit)} may run {most:,} jobs and replicas at a time"
    needs, has = wording.amount(resource, needed), wording.amount(resource, most)
    return f"needs {needs}, and {_subject(limit)} may hold {has}"


def beyond_limits(step: TaskSpec, work: Work, policy: Policy) -> str | None:
    """Why the job would break a limit all by itself. Only one of zero binds a preemptible job."""
    is_exempt = yields(step, policy)
    for limit in policy.limits:
        if not limit.binds(Owner.of(work), step.partition, policy.accounts):
            continue
        if limit.running == 0:
            return f"{_subject(limit)} may run no jobs"
        for name, most in limit.resources.items():
            if (needed := step.request[name] * step.count) > most and not (is_exempt and most):
                return too_much(limit, name, needed)
    return None


def _rule(limit: Limit) -> str:
    bounds = [wording.amount(name, most) for name, most in limit.resources.items()]
    if limit.running is not None:
        bounds.insert(0, wording.plural(limit.running, "job"))
    return f"{_subject(limit)} may run {wording.listed(bounds)} at a time"


def _subject(limit: Limit) -> str:
    names = {"account": limit.account, "QOS": limit.qos, "partition": limit.partition}
    who = limit.user or ("each user" if limit.each_user else "all users together")
    return who + "".join(f" in {kind} {name}" for kind, name in names.items() if name)
