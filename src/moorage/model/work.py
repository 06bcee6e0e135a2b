"""The three kinds of work: services, jobs and workflows. Times are seconds."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from graphlib import TopologicalSorter
from pathlib import Path

from moorage.model.constraint import Constraint, Tags
from moorage.model.errors import Origin
from moorage.model.resources import Resources

OWN_MEMBERS = "its own members"
"""The tag that a gang's own name stands for in its constraints. No file can write it."""

Command = tuple[str, ...]
"""A program and its arguments. A shell line is already wrapped in `sh -c`."""


@dataclass(frozen=True, slots=True)
class Process:
    """What a real engine runs. A simulation needs none."""

    command: Command
    """Empty for the image's own."""
    workdir: Path
    """With an image it is a folder in that, as it was written; `.` is the image's own."""
    env: tuple[tuple[str, str], ...] = ()
    ready: Command | None = None
    """For a service's container: succeeds once the container can be used."""
    most_processes: int | None = None
    """At one time, counting threads."""
    image: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Work:
    """What every kind of work has."""

    name: str
    user: str = ""
    """Empty for whoever runs moorage."""
    account: str = ""
    qos: str = ""
    priority: int = 0
    submit: float = 0.0
    """Seconds from the start of the run."""
    after: tuple[str, ...] = ()
    """Jobs and workflows that must have succeeded, and services that must be ready."""
    origin: Origin | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Container:
    """One entry of a service: `count` equal replicas."""

    name: str
    count: int = 1
    request: Resources = field(default_factory=Resources)
    tags: Tags = frozenset()
    """Its own tags only; see `Service.tags_of`."""
    running_on: tuple[str, ...] = ()
    """The node of each replica that runs today. With fewer than `count`, the service grows."""
    names: tuple[str, ...] = ()
    """Of the replicas, in the same order, if they have names of their own as pods do."""
    stays: str = ""
    """Why its replicas cannot move, if they cannot. Then all of them run."""
    moves_if_drained: bool = False
    """True if `stays` holds only until the user drains a replica's node; see `Service.draining`."""
    ambient: bool = False
    """Whether it stays only for as long as its node does, and so keeps no node in use."""
    daemon: bool = False
    """True if every node like its own gets one, as with a DaemonSet's pod or a static pod."""
    process: Process | None = None
    origin: Origin | None = field(default=None, compare=False)

    @property
    def noun(self) -> str:
        """What its owner calls a replica."""
        return "pod" if self.names else "container"

    @property
    def label(self) -> str:
        """What its owner calls it. The name of an entry of pods is our own invention."""
        return self.names[0] if self.names else self.name

    def runs_like(self, other: "Container") -> bool:
        """True if a replica of the one becomes a replica of the other without a restart."""
        return (self.name, self.request, self.process) == (other.name, other.request, other.process)


class UpdateOrder(StrEnum):
    """Whether a rolling update starts a new replica before it stops the old one."""

    AUTO = "auto"
    """Where there is room, unless the new one crashes and the old one holds a port or a lock."""
    START_FIRST = "start-first"
    """Where there is room."""
    STOP_FIRST = "stop-first"


@dataclass(frozen=True, slots=True)
class Revision:
    """An earlier definition of a service, as far as a rollback restores it."""

    number: int
    containers: tuple[Container, ...]
    constraints: tuple[Constraint, ...]
    retries: int
    update_order: UpdateOrder
    progress_deadline: float


_RESTORED = tuple(each.name for each in fields(Revision) if each.name != "number")


@dataclass(frozen=True, slots=True, kw_only=True)
class Service(Work):
    containers: tuple[Container, ...]
    constraints: tuple[Constraint, ...] = ()
    retries: int = 5
    """How often in a row a container that ends soon after its start is started again."""
    revision: int = 0
    """How often it has been scaled or changed since it was submitted to a server."""
    update_order: UpdateOrder = UpdateOrder.AUTO
    progress_deadline: float = 600.0
    """Seconds within which each new replica of an update must be ready."""
    rollback_to: Revision | None = None
    """What it goes back to if its update fails. None once the new replicas have run steadily."""
    rolled_out: bool = True
    """False from the submission of an update until all the new replicas are ready."""
    rollback_reason: str = ""
    """That it was rolled back and why, until it is submitted again."""
    preempts: bool = False
    """True for waiting pods whose scheduler would stop pods of lower priority to make room."""

    @property
    def size(self) -> int:
        """How many replicas it has, of all its containers."""
        return sum(container.count for container in self.containers)

    @property
    def runs_today(self) -> bool:
        return any(container.running_on for container in self.containers)

    @property
    def of_pods(self) -> bool:
        return any(container.names for container in self.containers)

    def tags_of(self, container: Container) -> Tags:
        return container.tags | {self.name, f"{self.name}/{container.name}"}

    def constraints_of(
        self, container: Container, operator: Iterable[Constraint]
    ) -> tuple[Constraint, ...]:
        """Those of its own constraints, and of the operator's, that bind this container."""
        tags = self.tags_of(container)
        return tuple(c for c in (*self.constraints, *operator) if c.subject <= tags)

    def updating(self, before: "Service") -> "Service":
        """This definition as the next revision of a service that is running `before`.

        An update that was still under way has proved nothing, so a rollback passes over it.
        """
        target = None if before.rolled_out else before.rollback_to
        own = Revision(before.revision, **{key: getattr(before, key) for key in _RESTORED})
        return replace(
            self, revision=before.revision + 1, rollback_to=target or own, rolled_out=False
        )

    def scaled(self, container: str, count: int) -> "Service":
        """Its next revision, with this count. A rollback of an update under way keeps the count."""

        def resized(containers: tuple[Container, ...]) -> tuple[Container, ...]:
            return tuple(replace(c, count=count) if c.name == container else c for c in containers)

        target = None if self.rolled_out else self.rollback_to
        return replace(
            self,
            revision=self.revision + 1,
            containers=resized(self.containers),
            rollback_to=target and replace(target, containers=resized(target.containers)),
        )

    def rolled_back(self, reason: str) -> "Service":
        """Its next revision, which is a copy of `rollback_to`."""
        assert self.rollback_to
        return replace(
            self,
            revision=self.revision + 1,
            rollback_to=None,
            rollback_reason=reason,
            **{key: getattr(self.rollback_to, key) for key in _RESTORED},
        )

    def draining(self, nodes: Collection[str]) -> "Service":
        """The service once the user has asked to drain these nodes, which frees replicas there."""
        if not any(container.moves_if_drained for container in self.containers):
            return self
        parts = (part for container in self.containers for part in self._split(container, nodes))
        return replace(self, containers=tuple(parts))

    def _split(self, container: Container, drained: Collection[str]) -> Iterator[Container]:
        if not container.moves_if_drained:
            yield container
            return
        # The new entry keeps the old one's tags, by which the constraints know it.
        freed = replace(
            container, name=f"{container.name}-drained", tags=self.tags_of(container), stays=""
        )
        replicas = list(zip(container.names, container.running_on, strict=True))
        for part, leaves in ((container, False), (freed, True)):
            if own := [(name, node) for name, node in replicas if (node in drained) == leaves]:
                names, nodes = zip(*own, strict=True)
                yield replace(part, count=len(own), names=names, running_on=nodes)


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskSpec:
    """What the queue runs, as a job or as a workflow's task."""

    count: int = 1
    """Members that start together, each with `request`."""
    request: Resources = field(default_factory=Resources)
    tags: Tags = frozenset()
    time_limit: float | None = None
    runtime: float | None = None
    retries: int = 0
    preemptible: bool = False
    """Whether it may be stopped and queued again, where the policy allows preemption."""
    partition: str = ""
    nodes: frozenset[str] | None = None
    """It may run on no others."""
    constraints: tuple[Constraint, ...] = ()
    """They bind every member, and count its fellows as holders of `OWN_MEMBERS`."""
    process: Process | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Job(Work):
    step: TaskSpec
    array: tuple[int, ...] | None = None
    """The indices of its independent copies."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Task:
    name: str
    step: TaskSpec
    parents: Mapping[str, float] = field(default_factory=dict)
    """The tasks that must succeed first, with the bytes that each sends. DOT may give fractions."""
    runtime_on: Mapping[str, float] = field(default_factory=dict)
    """By node, whatever its speed. Without a `runtime` too, its step is bound to these nodes."""
    origin: Origin | None = field(default=None, compare=False)

    @property
    def is_timed(self) -> bool:
        return self.step.runtime is not None or bool(self.runtime_on)


@dataclass(frozen=True, slots=True, kw_only=True)
class Workflow(Work):
    tasks: tuple[Task, ...]

    def parents_first(self) -> list[str]:
        return list(TopologicalSorter({t.name: t.parents for t in self.tasks}).static_order())

    def remaining_paths(self, lengths: Mapping[str, float]) -> dict[str, float]:
        """For each task, the longest chain from its start to the end of the workflow."""
        parents = {task.name: task.parents for task in self.tasks}
        below = dict.fromkeys(parents, 0.0)
        for name in reversed(self.parents_first()):
            below[name] += lengths[name]
            for parent in parents[name]:
                below[parent] = max(below[parent], below[name])
        return below
