"""One service, and the state of each of its replicas."""

from dataclasses import dataclass, field, replace

from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.resources import Resources
from moorage.model.results import NamedLayout
from moorage.model.work import Container, Service


@dataclass(slots=True, eq=False)
class Deployment:
    service: Service
    work_id: int
    submit: float
    layout: NamedLayout | None = None
    """Set while it holds its nodes."""
    cause: str = ""
    eligible: float | None = None
    """When what it comes after had succeeded."""
    offered: bool = False
    """Whether it has been handed to the solver."""
    replicas: list["Replica"] = field(default_factory=list)
    not_ready: set["Replica"] = field(default_factory=set)
    alive: int = 0
    stopping: State | None = None
    """Once it is being stopped: the state of the replicas that are."""

    def unfold(self) -> None:
        assert self.layout is not None
        self.replicas = [
            Replica(self, container, index, node, self.service.name)
            for container in self.service.containers
            for index, node in enumerate(self.layout[container.name])
        ]
        self.not_ready = set(self.replicas)

    def never_ran(self, attempt_id: int, state: State, reason: str) -> Record:
        """One record for the whole service."""
        attempt = Attempt(
            id=attempt_id,
            work_id=self.work_id,
            kind=Kind.SERVICE,
            name=self.service.name,
            user=self.service.user,
            account=self.service.account,
            qos=self.service.qos,
            request=Resources(cpu=0),
        )
        return Record(
            attempt=attempt, state=state, submit=self.submit, eligible=self.eligible, reason=reason
        )


@dataclass(slots=True, eq=False)
class Replica:
    """It keeps its node across restarts."""

    deployment: Deployment
    container: Container
    index: int
    node: str
    berth: str
    """The name under which the allocator holds its seat: at first, its service's."""
    tries: int = 0
    quick_ends: int = 0
    """How many attempts in a row ended soon after their start."""
    was_ready: bool = False
    lost: bool = False
    """Whether its last attempt was."""
    record: Record | None = None
    """Of the attempt that is under way."""

    @property
    def name(self) -> str:
        return f"{self.deployment.service.name}/{self.container.name}/{self.index}"

    def stand_in(self) -> Service:
        """A service of this replica alone, with its tags and constraints, to be placed again."""
        service = self.deployment.service
        tags = service.tags_of(self.container)
        container = replace(self.container, count=1, tags=tags, running_on=())
        return replace(service, name=f"lost {self.name}", containers=(container,), after=())

    def begin(self, attempt_id: int, eligible: float | None, now: float) -> Attempt:
        self.tries += 1
        deployment = self.deployment
        attempt = Attempt(
            id=attempt_id,
            work_id=deployment.work_id,
            kind=Kind.SERVICE,
            name=self.name,
            number=self.tries,
            index=self.index,
            user=deployment.service.user,
            account=deployment.service.account,
            qos=deployment.service.qos,
            request=self.container.request,
            shares=((self.node, 1),),
            process=self.container.process,
        )
        self.record = Record(
            attempt=attempt,
            state=State.RUNNING,
            submit=deployment.submit,
            eligible=eligible,
            start=now,
        )
        return attempt
