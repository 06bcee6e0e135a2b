"""Where a run takes place: what `--on` chooses."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol

from moorage.engines.protocol import RunEngine
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.resumption import Fingerprint
from moorage.model.workload import Workload
from moorage.search.budget import Budget

_MODULES = {"local": "moorage.api.on_local"}
"""Each has a class `Venue`, and is imported only when it is chosen."""


@dataclass(frozen=True, kw_only=True)
class Occasion:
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
    names: frozenset[str]
    """Of all the work in its files, due or not."""
    planner: str
    objective: str
    budget: Budget
    warn: Callable[[str], None]


class Venue(Protocol):
    queues: bool
    """Whether the engine has its own queue, and so is handed all jobs and tasks that are ready."""

    def own_cluster(self) -> Cluster | None:
        """The engine's nodes, which replace those of the files. None if the files decide."""

    def admit(self, workload: Workload) -> Workload:
        """The workload as it will run here. Raises `InputError` for all that cannot."""

    def open(self, occasion: Occasion) -> AbstractContextManager[RunEngine]:
        """Leaving it ends whatever still runs."""


def venue_named(name: str) -> Venue:
    if name not in _MODULES:
        raise InputError.of(f'There is no engine "{name}".', f"Write one of {', '.join(_MODULES)}.")
    venue: Venue = import_module(_MODULES[name]).Venue()
    return venue
