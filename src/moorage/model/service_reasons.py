"""The reasons that the scheduler gives for services, their replicas and their rollouts."""

from enum import StrEnum
from typing import Literal

from moorage.model.attempt import State
from moorage.model.constraint import Constraint
from moorage.model.job_reasons import Names
from moorage.model.reasons import AnyReason, Reason, code_of


class _Wrapper(Reason):
    """A reason that adds a subject or a detail to another, and has that one's code."""

    reason: AnyReason

    @property
    def code(self) -> str:
        return code_of(self.reason, State.WAITING)


# Why a service or a replica has no nodes.


class BeingPlaced(Reason, code="placing"):
    pass


class NodesReserved(Reason, code="reservation"):
    """The service waits for jobs to leave the nodes that are reserved for it."""

    nodes: Names


class NoPlacement(Reason, code="no_placement"):
    explanation: str
    """The placer's own account of what stands in the way."""


class NotPlacedAgain(_Wrapper):
    """These replicas lost their nodes, and had found no others when the run ended."""

    replicas: Names


# The causes of actions.

EvaluationTrigger = Literal[
    "waiting",
    "gone",
    "changed",
    "back",
    "rollout",
    "nodes_changed",
    "job_started",
    "limits",
    "withdrawn",
    "stale",
    "constraint_lapsed",
]


class Evaluate(Reason, code="evaluation"):
    """Services need a new evaluation."""

    trigger: EvaluationTrigger
    subject: str = ""
    """The service or the job that the trigger is about."""


class Placed(Reason, code="placed"):
    evaluation: int | None
    """The number of the evaluation, or None if the service has waited for its reservation."""


class PlacedAgain(Reason, code="placed"):
    refused: bool
    """True if the replica's node had refused it, and false if the node was down."""


class Restarted(Reason, code="restart"):
    pass


class RunsRevision(Reason, code="rolling_update"):
    revision: int


class Replaced(Reason, code="rolling_update"):
    pass


class ScaledDown(Reason, code="scaling"):
    pass


class Drained(Reason, code="drain"):
    pass


class NoLongerWanted(Reason, code="scaling"):
    """The replica had no node, and the latest revision has no use for it."""


class SuccessorAbandoned(Reason, code="rolling_update"):
    pass


class SuccessorCrashed(Reason, code="rolling_update"):
    pass


class PredecessorEnded(Reason, code="rolling_update"):
    pass


class NotReadyAlone(Reason, code="not_ready"):
    """A successor was ready beside its predecessor, and not once that had ended."""


# How a replica is doing.


class Exited(Reason, code="failed"):
    """The replica's command ended without an error."""


class Crashed(Reason, code="crashed"):
    end: AnyReason
    """How the latest attempt ended."""
    in_a_row: int


class MissedDeadline(Reason, code="progress_deadline"):
    seconds: float


class ReplicaReady(Reason, code="running"):
    node: str


class ReplicaNotReady(Reason, code="not_ready"):
    node: str
    crash: Crashed | None


class ReplicaStopping(Reason, code="stopping"):
    cause: AnyReason


class AwaitsRestart(Reason, code="restart"):
    crash: Crashed | None


class OutOfRetries(Reason, code="crashed"):
    crash: Crashed
    will_be_replaced: bool


class Displaced(_Wrapper):
    """The replica has lost its node, and this is why it has no other yet."""

    node: str


class OfOlderRevision(Reason, code="rolling_update"):
    revision: int


class OfReplica(_Wrapper):
    """A reason of one replica, given as that of its service."""

    replica: str


# Why a step of a rollout is illegal.


class NodeClosed(Reason, code="nodes_closed"):
    node: str


class NoRoom(Reason, code="resources"):
    node: str
    container: str


class WouldViolate(Reason, code="constraint"):
    container: str
    node: str
    constraint: Constraint


class NoOtherNode(Reason, code="no_placement"):
    pass


# How a rollout is doing.


class RolloutKind(StrEnum):
    UPDATE = "rolling_update"
    SCALE_DOWN = "scale_down"
    DRAIN = "drain"


class Updating(Reason, code="rolling_update"):
    revision: int
    outdated: int
    """The number of replicas that are still to be replaced."""


class ScalingDown(Reason, code="scaling"):
    surplus: int


class ScalingUp(_Wrapper):
    """Replicas are missing, and this is why they have no nodes yet."""

    missing: int


class Draining(Reason, code="drain"):
    replicas: Names
    nodes: Names


Rollout = Updating | ScalingDown | Draining


class RolloutWaits(_Wrapper):
    rollout: Rollout


class RolloutBlocked(_Wrapper):
    """The rollout has no legal step to take."""

    rollout: Rollout


class RolloutHalted(Reason, code="halted"):
    kind: RolloutKind
    failure: OfReplica


class RevisionHeld(Reason, code="held"):
    revision: int


class PredecessorServes(Reason, code="not_ready"):
    replica: str


class AwaitsJobsOn(Reason, code="resources"):
    node: str


class AwaitsReplica(Reason, code="not_ready"):
    """The rollout goes on once this new replica has proved itself."""

    replica: str
    is_ready: bool


class RolledBack(Reason, code="rolled_back"):
    restored: int
    failed: int
    failure: OfReplica


# How a whole service is doing.


class ServiceNotReady(Reason, code="not_ready"):
    probed: bool
    """True if a replica that is not ready has a `ready` command."""


class ServiceStopping(Reason, code="stopping"):
    cause: AnyReason


class ServiceFailed(_Wrapper):
    """The service has failed, because this replica has used up its retries."""

    replica: str


class ReadyReplicas(Reason, code="running"):
    ready: int
    wanted: int
    outdated: int
    """How many of the ready ones are of an older revision."""


# The details that `Scheduler.why` gives. Each is worded as a whole sentence.


class AboutItself(_Wrapper):
    """A reason of the service or the replica that was asked about."""


class AboutItsService(_Wrapper):
    pass


class NoPlaceYet(_Wrapper):
    pass


class JobsOnReservedNodes(Reason, code="reservation"):
    jobs: Names
