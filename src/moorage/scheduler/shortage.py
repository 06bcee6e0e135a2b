"""Says why a job cannot fit, whatever other jobs do."""

from collections.abc import Collection

from moorage.batch.zones import only_for
from moorage.ledger import Ledger
from moorage.model import wording
from moorage.model.cluster import Cluster
from moorage.model.history import Ints
from moorage.model.work import Step
from moorage.scheduler.gangs import why_not


def too_large(step: Step, ledger: Ledger) -> str | None:
    """Why it would not fit even if the cluster were empty."""
    known = ledger.cluster.resources
    for resource, amount in step.request.items():
        if resource not in known:
            return f"needs {wording.amount(resource, amount)}, and no node has any {resource}"
    room = only_for(step, ledger.cluster, ledger.capacity)
    return _shortage(step, ledger.cluster, room, _among(step))


def crowded_out(step: Step, services: Ledger, down: Collection[int]) -> str:
    """Why a job that suits the cluster does not fit beside its services."""
    room = only_for(step, services.cluster, services.free).copy()
    room[list(down)] = -1
    where = _among(step) + (" on the nodes that are up" if down else " beside the services")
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


def _among(step: Step) -> str:
    if step.nodes is not None:
        return f" among its nodes ({wording.some(sorted(step.nodes))})"
    return f" in partition {step.partition}" if step.partition else ""


def _shortage(step: Step, cluster: Cluster, room: Ints, where: str) -> str | None:
    asked = {resource: amount for resource, amount in step.request.items() if amount}
    seats = {}
    for resource, amount in asked.items():
        left = room[:, cluster.resources.index(resource)].clip(min=0)
        if left.max() < amount:
            node = cluster.nodes[int(left.argmax())].name
            return (
                f"needs {wording.amount(resource, amount)} on one node; the most{where} is "
                f"{wording.amount(resource, int(left.max()))}, on {node}"
            )
        seats[resource] = (left // amount).clip(max=step.count).tolist()
    together = sum(map(min, zip(*seats.values(), strict=True)))
    if not asked or together >= step.count:
        return None
    # Name the one resource that is short; if each alone would do, it is their combination.
    scarcest = min(asked, key=lambda resource: sum(seats[resource]))
    short = [scarcest] if sum(seats[scarcest]) < step.count else list(asked)
    needs = " and ".join(wording.amount(resource, asked[resource]) for resource in short)
    if step.count == 1:
        return f"needs {needs} on one node, and no node has all of that{where}"
    return f"needs {needs} for each of {step.count:,} members; {together:,} would fit{where}"
