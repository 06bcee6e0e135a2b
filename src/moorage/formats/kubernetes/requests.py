"""What a pod takes of its node: resources, as kube-scheduler adds them up, and host ports."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import Field

from moorage.formats.kubernetes.amounts import Amounts, resources_of
from moorage.formats.kubernetes.shape import Loose
from moorage.model.resources import MILLI, PODS, Resources

ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    number: int
    protocol: str
    address: str


class _Asked(Loose):
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)


class _Port(Loose):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    address: str = Field("", alias="hostIP")


class _Container(Loose):
    name: str = ""
    resources: _Asked | None = None
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"

    @property
    def asked(self) -> Mapping[str, int]:
        """A limit stands in for a request that is left out."""
        return self.resources.limits | self.resources.requests if self.resources else {}


class _ContainerStatus(Loose):
    name: str = ""
    allocated_resources: Amounts = Field(default_factory=dict)
    resources: _Asked | None = None


class _Condition(Loose):
    type: str = ""
    reason: str = ""


class Status(Loose):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()

    def size_of(self, container: _Container) -> Counter[str]:
        """During a resize, the largest of what is asked, granted and in force."""
        statuses = (*self.container_statuses, *self.init_container_statuses)
        own = next((each for each in statuses if each.name == container.name), None)
        if own is None or own.resources is None:
            return Counter(container.asked)
        if own.allocated_resources == own.resources.requests == container.asked:
            return Counter(container.asked)
        held = Counter(own.allocated_resources) | Counter(own.resources.requests)
        verdicts = ((condition.type, condition.reason) for condition in self.conditions)
        refused = ("PodResizePending", "Infeasible") in verdicts
        return held if refused else held | Counter(container.asked)


class Containers(Loose):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()
    resources: _Asked | None = None
    overhead: Amounts = Field(default_factory=dict)
    host_network: bool = False

    def request(self, status: Status) -> Resources:
        running: Counter[str] = Counter()
        starting: Counter[str] = Counter()
        for container in self.init_containers:
            if container.is_sidecar:
                running.update(status.size_of(container))
            else:
                starting |= running + Counter(container.asked)
        for container in self.containers:
            running.update(status.size_of(container))
        if starting:
            running |= starting
        if self.resources:
            running = Counter(self.resources.limits | running | self.resources.requests)
        running.update({**self.overhead, PODS: MILLI})
        return resources_of(running)

    def host_ports(self) -> Iterator[HostPort]:
        sidecars = (container for container in self.init_containers if container.is_sidecar)
        for container in (*sidecars, *self.containers):
            for port in container.ports:
                if number := port.host_port or (self.host_network and port.container_port):
                    yield HostPort(number, port.protocol or "TCP", port.address or ANY_ADDRESS)
