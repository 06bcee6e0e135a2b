"""Says in words what a launched service is doing, and what holds it up."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

from moorage.model import wording
from moorage.model.attempt import State
from moorage.scheduler.reasons import WorkStatus
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.reconciler import Change, Reconciler, RolloutReason
from moorage.scheduler.services.replicas import Deployment, Replica

_REPLICAS_SHOWN = 10


class ServiceExplainer:
    def __init__(self, berths: ReplicaAllocations, reconciler: Reconciler) -> None:
        self._berths = berths
        self._reconciler = reconciler

    def standing(self, deployment: Deployment) -> WorkStatus:
        idle = State.HELD if deployment.held else State.WAITING
        successor = deployment.overlap and deployment.overlap.successor
        parts = Counter(_state(each) for each in deployment.replicas if each is not successor)
        if not (deployment.ending or deployment.outdated()):
            parts += Counter({idle: deployment.missing().total()})
        nodes = sorted({replica.node for replica in deployment.replicas if replica.record})
        reason = next(chain(self._changes(deployment), self._ailments(deployment)), "")
        state = State.RUNNING if parts[State.RUNNING] else idle
        return WorkStatus(state, parts, tuple(nodes), reason)

    def why(self, deployment: Deployment) -> list[str]:
        ready = len({replica.name for replica in deployment.replicas if replica.ready})
        wanted = deployment.service.size
        tally = f"has {ready:,} of {wording.plural(wanted, 'replica')} ready"
        if old := sum(replica.ready for replica in deployment.outdated()):
            tally += f", {old:,} of an older revision"
        whole = (f"It {each}." for each in self._changes(deployment))
        return [*whole, *(f"{each}." for each in self._ailments(deployment)), f"It {tally}."]

    def why_replica(self, replica: Replica) -> list[str]:
        old = (
            [] if replica.is_current else [f"is still of revision {replica.mold.service.revision}"]
        )
        own = (f"It {each}." for each in (self._condition(replica), *old))
        return [*own, *(f"Its service {each}." for each in self._changes(replica.deployment))]

    def _ailments(self, deployment: Deployment) -> Iterator[str]:
        if deployment.ending:
            return
        ailing = [r for r in deployment.replicas if not r.ready or r.leaving]
        yield from (f"{r.name} {self._condition(r)}" for r in ailing[:_REPLICAS_SHOWN])

    def _changes(self, deployment: Deployment) -> Iterator[str]:
        if deployment.ending:
            yield f"is being stopped: {deployment.ending.reason}"
        if deployment.service.rollback_reason:
            yield deployment.service.rollback_reason
        if deployment.halted:
            yield f"has halted its rolling update: {deployment.halted}"
        change = self._reconciler.changes.get(deployment)
        if change is None:
            return
        old, missing = deployment.outdated(), deployment.missing().total()
        paused = old and not deployment.service.rollback_reason
        if deployment.held and (paused or missing or deployment.surplus()):
            yield f"is held, so revision {deployment.service.revision} waits for its release"
        for aim in self._reconciler.aims(deployment):
            yield self._aim(deployment, change, aim)
        if missing and not (old or deployment.held):
            more = wording.plural(missing, "replica")
            yield f"is to grow by {more}: {self._berths.why(deployment)}"

    def _aim(self, deployment: Deployment, change: Change, aim: RolloutReason) -> str:
        doing, stuck = self._phrases(deployment, aim)
        plan, undertaking = change.plans.get(aim), change.undertaking
        if aim is RolloutReason.ROLLOVER and deployment.overlap:
            old, new = deployment.overlap.predecessor, deployment.overlap.successor
            serves = f", and {old.name} serves until its successor is ready"
            return doing if old.dropped or new.dropped else doing + serves
        if undertaking and undertaking.aim is aim:
            seat = None if undertaking.cleared else undertaking.step.seat
            wait = undertaking.limit or (seat and f"waits for jobs to leave {seat.node}")
            return f"{doing}, and {wait}" if wait else doing
        if plan and plan.obstacle and not plan.steps:
            return f"{stuck}: {plan.obstacle}"
        doubts = self._reconciler.doubts(deployment, aim)
        if crashed := next((r for r in doubts if r.quick_ends and not r.ready), None):
            what = (
                "its rolling update"
                if aim is RolloutReason.ROLLOVER
                else "its move off drained nodes"
            )
            return f"has halted {what}: {crashed.name} {self._condition(crashed)}"
        if doubts:
            until = "has run for a while" if doubts[0].ready else "is ready"
            return f"{doing}, and goes on once {doubts[0].name} {until}"
        return doing

    def _phrases(self, deployment: Deployment, aim: RolloutReason) -> tuple[str, str]:
        """For when it goes on, and for when it cannot."""
        if aim is RolloutReason.ROLLOVER:
            revision = f"revision {deployment.service.revision}"
            left = wording.plural(len(deployment.outdated()), "old replica")
            return (
                f"rolls over to {revision} with {left} left",
                f"keeps {left}, as {revision} cannot be placed",
            )
        if aim is RolloutReason.SHRINKING:
            extra = wording.plural(deployment.surplus().total(), "replica")
            return f"is to drop {extra}", f"keeps {extra} too many"
        evacuees = self._reconciler.evacuees(deployment)
        who = wording.some(replica.name for replica in evacuees)
        where = wording.some(sorted({replica.node for replica in evacuees}))
        return f"moves {who} off {where}", f"keeps {who} on {where}, though drained"

    def _condition(self, replica: Replica) -> str:
        tries = replica.crashes
        if replica.leaving:
            return f"is being stopped, as it {replica.leaving}"
        if replica.ready:
            return f"runs on {replica.node}"
        if replica.record and replica.record.state is State.WAITING:
            return replica.record.reason
        if replica.record:
            again = f"; before, it {tries}" if replica.quick_ends else ""
            return f"runs on {replica.node}, and is not ready yet{again}"
        if replica.given_up and not replica.is_current:
            return f"{tries}, and waits to be replaced"
        if replica.given_up:
            return f"{tries}, and stays down until the service is submitted again"
        if not replica.seated:
            why = self._berths.why(replica.deployment, replica)
            return f"has lost its place on {replica.node}: {why}"
        return f"{tries if replica.quick_ends else 'has ended'}, and will be started again"


def _state(replica: Replica) -> State:
    if replica.record:
        return replica.record.state
    return State.FAILED if replica.given_up else State.WAITING
