"""What a pod's status says of the member that it runs."""

import re
from dataclasses import dataclass
from datetime import datetime

from moorage.engines.kubernetes.pods.manifest import CONTAINER
from moorage.formats.kubernetes.shape import Raw
from moorage.model.attempt import State

CANNOT_RUN = 126

_HOPELESS = ("InvalidImageName", "ErrImageNeverPull")
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing")
_NO_ROOM = ("OutOf", "NodeAffinity", "NodePorts", "UnexpectedAdmissionError", "TaintToleration")
"""How the reasons begin for which a kubelet turns away a pod that was bound to it."""
_REMEDIES_TRIED = re.compile(r"\.? (no new claims to deallocate|preemption:).*")


@dataclass(frozen=True, slots=True)
class End:
    state: State
    exit_code: int | None = None
    reason: str = ""


DELETED = End(State.LOST, None, "lost its pod, which was deleted")


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    bound: bool = False
    began: bool = False
    """Whether its container runs, or has run."""
    started_at: float | None = None
    """When it began, by its node's clock, in whole seconds."""
    ready: bool = False
    over: bool = False
    """Whether nothing of it runs any more, or ever will."""
    released: bool = False
    """Whether the cluster counts its room as free, which is a while after it is over."""
    end: End | None = None
    """Known before it is over, if the pod is being evicted."""
    refusal: str = ""
    """Why its node does not take it."""
    trouble: str = ""
    """Why its container does not start, though the kubelet keeps trying."""


def status_of(pod: Raw) -> Status:
    status = pod.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    # By name, as the cluster may have added containers, which may outlive ours.
    containers = {each["name"]: each for each in status.get("containerStatuses") or ()}
    container = containers.get(CONTAINER, {})
    state = container.get("state") or {}
    bound, waiting = bool(pod["spec"].get("nodeName")), state.get("waiting") or {}
    refusal = _turned_away(status) if bound else _unschedulable(conditions.get("PodScheduled", {}))
    released = status.get("phase") in ("Succeeded", "Failed")
    started_at = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    return Status(
        bound=bound,
        began="running" in state or ("terminated" in state and not refusal),
        started_at=datetime.fromisoformat(started_at).timestamp() if started_at else None,
        ready=bool(container.get("ready")),
        over="terminated" in state or released,
        released=released,
        end=_taken_away(pod, conditions) or _end(status, state.get("terminated"), waiting),
        refusal=refusal,
        trouble="" if waiting.get("reason", "") in _ON_ITS_WAY else _said(waiting),
    )


def _unschedulable(scheduled: Raw) -> str:
    refused = scheduled.get("status") == "False" and scheduled.get("reason") == "Unschedulable"
    return _REMEDIES_TRIED.sub("", _said(scheduled)) if refused else ""


def _turned_away(status: Raw) -> str:
    refused = status.get("phase") == "Failed" and status.get("reason", "").startswith(_NO_ROOM)
    return _said(status) if refused else ""


def _taken_away(pod: Raw, conditions: Raw) -> End | None:
    """It comes before the exit code: work that exits with 0 at SIGTERM has not finished."""
    status, disruption = pod.get("status") or {}, conditions.get("DisruptionTarget", {})
    if status.get("reason") == "Evicted":
        return End(State.LOST, None, f"lost its pod ({_said(status)})")
    if disruption.get("status") == "True":
        return End(State.LOST, None, f"lost its pod ({_said(disruption)})")
    if pod["metadata"].get("deletionTimestamp"):
        return DELETED
    return None


def _end(status: Raw, terminated: Raw | None, waiting: Raw) -> End | None:
    if status.get("reason") == "DeadlineExceeded":
        return End(State.TIMED_OUT, None, "reached its pod's deadline")
    if terminated is not None:
        return _exit(terminated)
    if waiting.get("reason") in _HOPELESS:
        return End(State.FAILED, CANNOT_RUN, f"could not start ({_said(waiting)})")
    if status.get("phase") == "Failed":
        return End(State.FAILED, CANNOT_RUN, f"could not start ({_said(status) or 'pod failed'})")
    return None


def _exit(terminated: Raw) -> End:
    code, reason = int(terminated.get("exitCode", 0)), terminated.get("reason")
    if reason == "OOMKilled":
        return End(State.OUT_OF_MEMORY, code, "ran out of memory")
    if reason == "ContainerStatusUnknown":
        return End(State.LOST, None, f"lost its container ({_said(terminated)})")
    if reason in ("StartError", "ContainerCannotRun"):
        return End(State.FAILED, CANNOT_RUN, f"could not start ({_said(terminated)})")
    return End(State.FAILED, code, f"exited with {code}") if code else End(State.SUCCEEDED, 0)


def _said(part: Raw) -> str:
    words = ": ".join(filter(None, (part.get("reason"), part.get("message"))))
    return " ".join(words.split()).rstrip(".")
