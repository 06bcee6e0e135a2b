"""Says why a job does not fit: on the empty cluster, beside the services, or just now."""

from collections.abc import Collection

from moorage.batch.zones import only_for
from moorage.ledger import Ledger
from moorage.model import wording
from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.work import Step
from moorage.scheduler.gangs import seats_in, why_not


def too_large(step: Step, ledger: Ledger) -> str | None:
    """Why it would not fit even if the cluster were empty."""
    known = ledger.cluster.resources
    for resource, amount in step.request.items():
        if resource not in known:
            return f"needs {wording.amount(resource, amount)}, and no node has any {resource}"
    room = only_for(step, ledger.cluster, ledger.capacity)
    return _shortage(step, ledger.cluster, room, _among(step))


def lost_scope(step: Step, cluster: Cluster) -> str | None:
    """Restored work may be older than the cluster."""
    scopes = (term.scope for constraint in step.constraints for term in constraint.terms())
    lost = next((scope for scope in scopes if scope not in cluster.scopes), None)
    return lost and f"has a constraint on {lost}, and the cluster has no such group"


def crowded_out(
    step: Step,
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


def short_now(step: Step, everything: Ledger, closed: Collection[int]) -> list[str]:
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


def _among(step: Step) -> str:
    if step.nodes is not None:
        return f" among its nodes ({wording.some(sorted(step.nodes))})"
    return f" in partition {step.partition}" if step.partition else ""


def _shortage(step: Step, cluster: Cluster, room: Ints, where: str) -> str | None:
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
