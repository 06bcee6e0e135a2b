"""A pod's requests, limits and host ports, added up as kube-scheduler does."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pydantic import Field

from moorage.kubernetes.objects.schema import Amounts, ApiModel, resources_of
from moorage.model.resources import MILLI, PODS, Resources

ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    number: int
    protocol: str
    address: str


class ResourceRequirements(ApiModel):
    requests: Amounts = Field(default_factory=dict)
    limits: Amounts = Field(default_factory=dict)


class _Port(ApiModel):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    address: str = Field("", alias="hostIP")


class _RestartRule(ApiModel):
    action: str = ""


class Container(ApiModel):
    name: str = ""
    image: str = ""
    resources: ResourceRequirements | None = None
    restart_policy_rules: tuple[_RestartRule, ...] = ()
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        return self.restart_policy == "Always"

    @property
    def limits(self) -> Mapping[str, int]:
        return self.resources.limits if self.resources else {}

    @property
    def requested(self) -> Mapping[str, int]:
        """The container's requests. A limit stands in for a request that is left out."""
        return self.resources.limits | self.resources.requests if self.resources else {}


class _Sizes(ApiModel):
    """The resources that a pod or a container has been granted, and those in force."""

    allocated_resources: Amounts = Field(default_factory=dict)
    resources: ResourceRequirements | None = None


class _ContainerStatus(_Sizes):
    name: str = ""


class _Condition(ApiModel):
    type: str = ""
    reason: str = ""


class PodStatus(_Sizes):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    container_statuses: tuple[_ContainerStatus, ...] = ()
    init_container_statuses: tuple[_ContainerStatus, ...] = ()

    def size_of(self, container: Container) -> Counter[str]:
        statuses = (*self.container_statuses, *self.init_container_statuses)
        own = next((each for each in statuses if each.name == container.name), None)
        return self.resized(container.requested, own)

    def resized(self, requested: Mapping[str, int], own: _Sizes | None) -> Counter[str]:
        """Return the largest of what is requested, granted and in force, as during a resize."""
        if own is None or own.resources is None:
            return Counter(requested)
        if own.allocated_resources == own.resources.requests == requested:
            return Counter(requested)
        held = Counter(own.allocated_resources) | Counter(own.resources.requests)
        conditions = ((condition.type, condition.reason) for condition in self.conditions)
        refused = ("PodResizePending", "Infeasible") in conditions
        return held if refused else held | Counter(requested)


NO_STATUS = PodStatus.model_construct()


class ContainersSpec(ApiModel):
    """The part of a pod's spec that says what it takes of a node."""

    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: ResourceRequirements | None = None
    overhead: Amounts = Field(default_factory=dict)
    host_network: bool = False
    host_users: bool = True
    runtime_class_name: str = ""

    @property
    def all(self) -> tuple[Container, ...]:
        return self.init_containers + self.containers

    def request(self, status: PodStatus = NO_STATUS) -> Resources:
        total = self._peak(status.size_of)
        if own := self.resources:
            resized = status.resized(own.requests, status)
            total = Counter({**own.limits, **total, **{n: resized[n] for n in own.requests}})
        total.update({**self.overhead, PODS: MILLI})
        return resources_of(total)

    def limit(self) -> Resources:
        """Return the sum of the pod's limits, as a quota counts it."""
        if len(self.containers) == 1 and not (
            self.init_containers or self.resources or self.overhead
        ):
            return resources_of(self.containers[0].limits)
        total = self._peak(lambda container: Counter(container.limits))
        total = Counter({**total, **(self.resources.limits if self.resources else {})})
        total.update({name: n for name, n in self.overhead.items() if total[name]})
        return resources_of(total)

    def node_features(self) -> Iterator[str]:
        """Yield what a node must list in `declaredFeatures` to run the pod."""
        if self.host_network and not self.host_users:
            yield "UserNamespacesHostNetworkSupport"
        actions = (rule.action for each in self.all for rule in each.restart_policy_rules)
        if "RestartAllContainers" in actions:
            yield "RestartAllContainersOnContainerExits"

    def _peak(self, size_of: Callable[[Container], Counter[str]]) -> Counter[str]:
        """Return the most that the containers take at one time."""
        running: Counter[str] = Counter()
        starting: Counter[str] = Counter()
        for container in self.init_containers:
            if container.is_sidecar:
                running.update(size_of(container))
            else:
                starting |= running + size_of(container)
        for container in self.containers:
            running.update(size_of(container))
        return running | starting if starting else running

    def host_ports(self) -> Iterator[HostPort]:
        sidecars = (container for container in self.init_containers if container.is_sidecar)
        for container in (*sidecars, *self.containers):
            for port in container.ports:
                if number := port.host_port or (self.host_network and port.container_port):
                    yield HostPort(number, port.protocol or "TCP", port.address or ANY_ADDRESS)
