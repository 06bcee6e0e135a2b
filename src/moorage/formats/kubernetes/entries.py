"""Pods that are alike become one container entry, and those that belong together one service."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from moorage.formats.kubernetes.pod_rules import Attraction
from moorage.formats.kubernetes.pods import Pod
from moorage.model.constraint import Constraint, Tags
from moorage.model.resources import Resources
from moorage.model.work import Container, Service


@dataclass(eq=False)
class Entry:
    request: Resources
    tags: Tags
    constraints: tuple[Constraint, ...]
    attraction: Attraction | None
    """It becomes constraints once all entries are known."""
    stays: str
    moves_if_drained: bool
    pods: list[Pod] = field(default_factory=list)

    @property
    def runs(self) -> bool:
        return bool(self.pods[0].node)

    def container(self, name: str) -> Container:
        return Container(
            name=name,
            count=len(self.pods),
            request=self.request,
            tags=self.tags,
            running_on=tuple(pod.node for pod in self.pods if pod.node),
            names=tuple(pod.name for pod in self.pods),
            stays=self.stays,
            moves_if_drained=self.moves_if_drained,
            daemon=self.runs and self.pods[0].ambient and not self.pods[0].leaving,
            ambient=self.runs and (self.pods[0].ambient or self.pods[0].leaving),
        )


@dataclass(eq=False)
class Unit:
    """Pods that all run, or that all wait and are placed whole or not at all."""

    kind: str
    name: str
    priority: int
    preempts: bool
    entries: dict[Hashable, Entry] = field(default_factory=dict)

    def service(self, name: str) -> Service:
        containers, constraints = [], []
        for number, entry in enumerate(self.entries.values(), 1):
            container = entry.container("pod" if number == 1 else f"pod-{number}")
            containers.append(container)
            subject = Tags([f"{name}/{container.name}"])
            alone = len(self.entries) == 1
            for constraint in entry.constraints:
                if constraint.subject <= entry.tags:
                    constraints.append(
                        constraint if alone else replace(constraint, subject=subject)
                    )
        return Service(
            name=name,
            priority=self.priority,
            preempts=self.preempts,
            containers=tuple(containers),
            constraints=tuple(constraints),
        )


def services_of(units: Iterable[Unit], taken: Iterable[str]) -> Iterator[Service]:
    """A name that two kinds share goes to the first. The other gets `NAMESPACE/KIND/NAME`."""
    names = set(taken)
    for unit in units:
        name = unit.name
        while name in names:
            name = name.replace("/", f"/{unit.kind.lower()}/", 1)
        names.add(name)
        yield unit.service(name)
