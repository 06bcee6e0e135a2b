"""The wording of the reasons for services, as templates for `report.reasons`."""

from collections.abc import Callable, Mapping
from typing import Any

from moorage.model import service_reasons as why
from moorage.model.reasons import Reason

_EVALUATIONS = {
    "waiting": "{subject} is waiting",
    "gone": "{subject} has gone",
    "changed": "{subject} has changed",
    "back": "{subject} is back",
    "rollout": "{subject} is to change",
    "nodes_changed": "nodes have gone down or come back",
    "job_started": "{subject} has started, and a waiting service wants to be near it",
    "limits": "the limits have room for {subject}",
    "withdrawn": "a service of the last proposal no longer waits",
    "stale": "the last proposal was stale",
    "constraint_lapsed": "a constraint that binds only on arrival has lapsed",
}
_BLOCKED = {
    why.Updating: (
        "keeps {rollout.outdated:#old replica}, as revision {rollout.revision} cannot be placed"
    ),
    why.ScalingDown: "keeps {rollout.surplus:#replica} too many",
    why.Draining: "keeps {rollout.replicas} on {rollout.nodes}, though drained",
}

TEMPLATES: Mapping[type[Reason], str | Callable[[Any], str]] = {
    why.BeingPlaced: "is being placed",
    why.NodesReserved: "waits for jobs to leave the nodes reserved for it ({nodes})",
    why.NoPlacement: "{explanation}",
    why.NotPlacedAgain: "{replicas} could not be placed again: {reason}",
    why.Evaluate: lambda r: _EVALUATIONS[r.trigger],
    why.Placed: lambda r: (
        "placed in evaluation {evaluation}"
        if r.evaluation
        else "jobs have left the nodes reserved for it"
    ),
    why.PlacedAgain: lambda r: (
        "placed again, as its node " + ("refused it" if r.refused else "was down")
    ),
    why.Restarted: "started again, as it had ended",
    why.RunsRevision: "runs revision {revision}",
    why.Replaced: "made way for a new revision",
    why.ScaledDown: "was scaled down",
    why.Drained: "was moved off a drained node",
    why.NoLongerWanted: "was no longer wanted",
    why.SuccessorAbandoned: "did not take over",
    why.SuccessorCrashed: "its successor has crashed",
    why.PredecessorEnded: "its predecessor has ended",
    why.NotReadyAlone: "was not ready once its predecessor had ended",
    why.Exited: "exited, though a service must keep running",
    why.Crashed: "{end} (try {in_a_row} in a row)",
    why.MissedDeadline: "was not ready within {seconds:time}",
    why.ReplicaReady: "runs on {node}",
    why.ReplicaNotReady: lambda r: (
        "runs on {node}, and is not ready yet" + "; before, it {crash}" * bool(r.crash)
    ),
    why.ReplicaStopping: "is being stopped, as it {cause}",
    why.AwaitsRestart: lambda r: (
        ("{crash}" if r.crash else "has ended") + ", and will be started again"
    ),
    why.OutOfRetries: lambda r: (
        "{crash}, and waits to be replaced"
        if r.will_be_replaced
        else "{crash}, and stays down until the service is submitted again"
    ),
    why.Displaced: "has lost its place on {node}: {reason}",
    why.OfOlderRevision: "is still of revision {revision}",
    why.OfReplica: "{replica} {reason}",
    why.NodeClosed: "{node} is closed",
    why.NoRoom: "{node} has no room for {container}",
    why.WouldViolate: "{container} on {node} would break its constraint: {constraint}",
    why.NoOtherNode: "no other node has room for it within the hard constraints",
    why.Updating: "is being updated to revision {revision} with {outdated:#old replica} left",
    why.ScalingDown: "is to drop {surplus:#replica}",
    why.ScalingUp: "is to grow by {missing:#replica}: {reason}",
    why.Draining: "moves {replicas} off {nodes}",
    why.RolloutWaits: "{rollout}, and {reason}",
    why.RolloutBlocked: lambda r: _BLOCKED[type(r.rollout)] + ": {reason}",
    why.RolloutHalted: lambda r: (
        "has halted its rolling update: {failure}"
        if r.kind is why.RolloutKind.UPDATE
        else "has halted its move off drained nodes: {failure}"
    ),
    why.RevisionHeld: "is held, so revision {revision} waits for its release",
    why.PredecessorServes: "{replica} serves until its successor is ready",
    why.AwaitsJobsOn: "waits for jobs to leave {node}",
    why.AwaitsReplica: lambda r: (
        "goes on once {replica} " + ("has run for a while" if r.is_ready else "is ready")
    ),
    why.RolledBack: (
        "was rolled back to revision {restored}, as revision {failed} failed: {failure}"
    ),
    why.ServiceNotReady: lambda r: (
        "is not ready yet" + "; a .ready.log among its logs may say why" * r.probed
    ),
    why.ServiceStopping: "is being stopped: {cause}",
    why.ServiceFailed: "{replica} could not be kept up: {reason}",
    why.ReadyReplicas: lambda r: (
        "has {ready} of {wanted:#replica} ready"
        + ", {outdated} of an older revision" * bool(r.outdated)
    ),
    why.AboutItself: "It {reason}.",
    why.AboutItsService: "Its service {reason}.",
    why.NoPlaceYet: "It has no place yet: {reason}.",
    why.JobsOnReservedNodes: "Running there: {jobs}.",
}
