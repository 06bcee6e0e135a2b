"""What `run` needs of an engine, and the one that `--on` chooses."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Protocol

from moorage.engine.base import RunEngine
from moorage.engine.solvers import Planning
from moorage.files.diagnostics import check_engine
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.outcome import Fingerprint
from moorage.model.schedule import Objective
from moorage.model.workload import Workload

_FLAGS = {
    "local": (),
    "kubernetes": ("--context", "--namespace"),
    "slurm": ("--partition", "--account", "--qos"),
}
"""What each engine's class `Backend` takes. Its module is imported when it is chosen."""

_BACKENDS = {
    "local": "moorage.local.engine:LocalBackend",
    "kubernetes": "moorage.kubernetes.engine.backend:KubernetesBackend",
    "slurm": "moorage.slurm.engine.backend:SlurmBackend",
}


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """One run, as its engine is set up."""

    name: str
    """No other run has it."""
    workload: Workload
    """What is due."""
    cluster: Cluster
    logs: Path
    earlier_logs: tuple[Path, ...]
    """The folders of the runs that it resumes."""
    fingerprints: Mapping[str, Fingerprint]
    """Of each job and task that is due."""
    unfinished: frozenset[str]
    """Those whose end the last run did not see."""
    planning: Planning
    objective: Objective
    warn: Callable[[str], None]


class Backend(Protocol):
    queues: bool
    """Whether the engine has its own queue, and so is handed all jobs and tasks that are ready."""

    def own_cluster(self) -> Cluster | None:
        """The engine's nodes, which replace those of the files. None if the files decide."""

    def admit(self, workload: Workload) -> Workload:
        """The workload as it will run here. Raises `InputError` for all that cannot."""

    def open(self, occasion: RunContext) -> AbstractContextManager[RunEngine]:
        """Leaving it ends whatever still runs."""


def backend_named(name: str, **options: str | None) -> Backend:
    given = {key: value for key, value in options.items() if value is not None}
    check_engine("run", name, (f"--{key}" for key in given), _FLAGS)
    venue: Backend = resolve_name(_BACKENDS[name])(**given)
    return venue


def on_own_nodes(workload: Workload, venue: Backend) -> Workload:
    """For one that was loaded with no engine in mind."""
    if workload.live or (cluster := venue.own_cluster()) is None:
        return workload
    if workload.cluster is not None:
        cause = "The workload has nodes, and so has the engine."
        raise InputError.of(cause, "Give `load` the same `on` as `run`.")
    return replace(workload, cluster=cluster, live=True)
