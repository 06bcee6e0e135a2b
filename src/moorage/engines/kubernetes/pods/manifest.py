"""One member of an attempt, as a pod."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from moorage.engines.variables import DEFAULT_VARIABLES, variables_of
from moorage.formats.kubernetes.amounts import NVIDIA_GPU
from moorage.formats.kubernetes.shape import Raw
from moorage.model.attempt import Attempt
from moorage.model.resources import CPU, GPU, MILLI, Resources, in_bytes
from moorage.model.work import Process

RUN_LABEL, WORK_LABEL = "moorage/run", "moorage/work"
CONTAINER = "main"
GRACE = 5
_GATE = {"name": "moorage/gang"}
UNGATE = {"spec": {"schedulingGates": [{**_GATE, "$patch": "delete"}]}}
"""A patch that leaves the gates of others in place."""

_LONGEST_NAME = 63
_PROBE = {"periodSeconds": 1, "timeoutSeconds": 30}
_DEADLINE_SLACK = 3600
"""The kubelet's deadline is for when moorage has died. Unlike ours, it counts the image's pull."""


@dataclass(frozen=True)
class Manifests:
    run: str
    """Names the run's Lease and Service, and is the value of its label."""
    strict_cpu: bool = False

    def pod(self, attempt: Attempt, rank: int) -> Raw:
        name, process = self.name(attempt, rank), attempt.process
        assert process
        work = _slug(re.split(r"[/\[]", attempt.name)[0], _LONGEST_NAME)
        spec = {
            "containers": [self._container(attempt, process, rank)],
            "affinity": _pinned_to(attempt.member_nodes[rank]),
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": GRACE,
        }
        if attempt.request[GPU]:
            spec["tolerations"] = [{"key": NVIDIA_GPU, "operator": "Exists"}]
        if attempt.time_limit is not None:
            deadline = attempt.time_limit + _DEADLINE_SLACK
            spec["activeDeadlineSeconds"] = math.ceil(min(deadline, 2**31 - 1))
        if attempt.count > 1:
            spec |= {"hostname": name, "subdomain": self.run}
            spec["schedulingGates"] = [_GATE]
        metadata = {
            "name": name,
            "labels": {RUN_LABEL: self.run, WORK_LABEL: work},
            "annotations": {"moorage/name": attempt.name},
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def name(self, attempt: Attempt, rank: int) -> str:
        """A DNS label. Its ending alone makes it unique."""
        ending = f"-{self.run.rpartition('-')[2]}-{attempt.id}"
        ending += f"-{rank}" if attempt.count > 1 else ""
        return _slug(attempt.name, _LONGEST_NAME - len(ending)) + ending

    def _container(self, attempt: Attempt, process: Process, rank: int) -> Raw:
        env = {**DEFAULT_VARIABLES, **dict(process.env), **self._variables(attempt, rank)}
        container = {
            "name": CONTAINER,
            "image": process.image,
            "command": _verbatim(process.command),
            "env": [{"name": name, "value": _literal(value)} for name, value in env.items()],
            "resources": self._resources(attempt.request),
        }
        if process.workdir != Path():
            container["workingDir"] = str(process.workdir)
        if process.ready:
            container["readinessProbe"] = {"exec": {"command": _verbatim(process.ready)}, **_PROBE}
        return container

    def _variables(self, attempt: Attempt, rank: int) -> Mapping[str, str]:
        nodes = attempt.member_nodes
        env = {**variables_of(attempt, nodes), "MOORAGE_NODE": nodes[rank]}
        if attempt.count > 1:
            # Members connect to it, and a pod does not listen at its node's address.
            env["MOORAGE_LEADER"] = f"{self.name(attempt, 0)}.{self.run}"
            env["MOORAGE_RANK"] = str(rank)
        return env

    def _resources(self, request: Resources) -> Raw:
        requests = {
            NVIDIA_GPU if name == GPU else name: _quantity(name, amount)
            for name, amount in request.items()
            if amount
        }
        limits = {name: each for name, each in requests.items() if name != CPU or self.strict_cpu}
        return {"requests": requests, "limits": limits}


def _quantity(resource: str, amount: int) -> str:
    if in_bytes(resource):
        return str(amount) if amount % 1024 else f"{amount // 1024}Ki"  # kubectl shows it as 4Gi.
    return f"{amount}m" if amount % MILLI else str(amount // MILLI)


def _pinned_to(node: str) -> Raw:
    """Unlike `nodeName`, this goes through the cluster's scheduler, which checks the fit."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}


def _literal(text: str) -> str:
    """The kubelet would replace `$(NAME)` by a variable, and `$$` by `$`."""
    return text.replace("$", "$$")


def _verbatim(command: Iterable[str]) -> list[str]:
    return list(map(_literal, command))


def _slug(name: str, longest: int) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower())[:longest].strip("-") or "work"
