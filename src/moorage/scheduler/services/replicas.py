"""One service: what is wanted of it, and the state of each of its replicas."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.outcome import NamedLayout
from moorage.model.resources import Resources
from moorage.model.work import Service, UpdateOrder
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.services.templates import ReplicaAllocation, ReplicaTemplate

STEADY_AFTER = 30.0
"""A replica that has run for this many seconds is forgiven its earlier ends."""
PROBATION = 2.0
"""Seconds for which one without a `ready` command must run, before the next is stopped."""


@dataclass(slots=True, eq=False)
class Deployment:
    service: Service
    """Its latest revision."""
    work_id: int
    submit: float
    held: bool = False
    layout: NamedLayout | None = None
    """Set while it holds the nodes on which it will be launched."""
    cause: str = ""
    eligible: float | None = None
    """When what it comes after had succeeded."""
    offered: bool = False
    """Whether its turn with the solver has come."""
    molds: dict[str, ReplicaTemplate] = field(default_factory=dict)
    """Those of the latest revision, by the container's name."""
    replicas: list["Replica"] = field(default_factory=list)
    not_ready: set["Replica"] = field(default_factory=set)
    tries: Counter[str] = field(default_factory=Counter)
    """By the replica's name, which a later replica may take again."""
    alive: int = 0
    ending: WorkFinished | None = None
    """Set once it is being stopped."""
    overlap: "Overlap | None" = None
    """Set while a successor runs beside the replica that it is to replace."""
    rechecks: dict["Replica", float] = field(default_factory=dict)
    """Successors that are probed again after an overlap, each with the time to be ready by."""
    unconfirmed: list["Replica"] = field(default_factory=list)
    """Restored successors whose second probe an earlier scheduler may not have asked for."""
    stop_first: set[str] = field(default_factory=set)
    """The containers whose successors have turned out not to start beside their predecessors."""
    halted: str = ""
    """Why the latest revision replaces no more replicas, if it failed and has no rollback."""

    def __post_init__(self) -> None:
        self.want(self.service)

    @property
    def name(self) -> str:
        return self.service.name

    def want(self, service: Service) -> None:
        """Replicas that this revision would make just as they are become its own."""
        self.service, self.molds = (
            service,
            {c.name: ReplicaTemplate(service, c) for c in service.containers},
        )
        for mold in dict.fromkeys(replica.mold for replica in self.replicas):
            if (new := self.molds.get(mold.name)) and new.is_like(mold):
                self._recast(mold, new)

    def molds_in_play(self) -> list[ReplicaTemplate]:
        """Those of its replicas and of its latest revision."""
        return list(dict.fromkeys([*(r.mold for r in self.replicas), *self.molds.values()]))

    def seats(self) -> dict["Replica", ReplicaAllocation]:
        return {replica: replica.seat for replica in self.replicas if replica.seated}

    def outdated(self) -> list["Replica"]:
        return [replica for replica in self.replicas if not replica.is_current]

    def missing(self) -> Counter[ReplicaTemplate]:
        return self._wanted() - self._present()

    def surplus(self) -> Counter[ReplicaTemplate]:
        return self._present() - self._wanted()

    def may_overlap(self, old: "Replica") -> bool:
        """True if this replica should keep running until its successor is ready."""
        stops_first = self.service.update_order is UpdateOrder.STOP_FIRST
        return old.ready and not (stops_first or old.mold.name in self.stop_first)

    def may_roll_back(self, replica: "Replica") -> bool:
        """True if the replica came with an update that is rolled back if the replica fails."""
        target = self.service.rollback_to
        if target is None or replica.dropped or not replica.is_current:
            return False
        return not any(
            replica.mold.container.runs_like(each)
            and (replica.index < each.count or not replica.on_trial)
            for each in target.containers
        )

    def unfold(self, layout: NamedLayout) -> list["Replica"]:
        """New replicas on these nodes, under the lowest indices that are free."""
        added: list[Replica] = []
        for name, nodes in layout.items():
            indices = self._free_indices(name)
            added += (Replica(self, self.molds[name], next(indices), node) for node in nodes)
        self.replicas += added
        self.not_ready.update(added)
        return added

    def never_ran(self, attempt_id: int, state: State, reason: str) -> Record:
        """One record for the whole service."""
        attempt = self.attempt(attempt_id)
        return Record(
            attempt=attempt, state=state, submit=self.submit, eligible=self.eligible, reason=reason
        )

    def attempt(self, attempt_id: int) -> Attempt:
        return Attempt(
            id=attempt_id,
            work_id=self.work_id,
            kind=Kind.SERVICE,
            name=self.name,
            user=self.service.user,
            account=self.service.account,
            qos=self.service.qos,
            request=Resources(cpu=0),
        )

    def _recast(self, old: ReplicaTemplate, new: ReplicaTemplate) -> None:
        for replica in self.replicas:
            if replica.mold is old:
                replica.mold = new

    def _wanted(self) -> Counter[ReplicaTemplate]:
        return Counter({mold: mold.container.count for mold in self.molds.values()})

    def _present(self) -> Counter[ReplicaTemplate]:
        return Counter(r.mold for r in self.replicas if r.is_current and not r.dropped)

    def _free_indices(self, container: str) -> Iterator[int]:
        taken = {replica.index for replica in self.replicas if replica.mold.name == container}
        return (index for index in count() if index not in taken)


@dataclass(slots=True, eq=False)
class Overlap:
    """Two replicas of one name. It lasts until one of them has been dropped and has ended."""

    predecessor: "Replica"
    successor: "Replica"
    inspected: bool = False
    """True once the engine has been asked what the predecessor holds."""
    exclusive: bool | None = None
    """The engine's answer: whether the predecessor holds a port, a lock or the like."""

    def involves(self, replica: "Replica") -> bool:
        return replica in (self.predecessor, self.successor)


@dataclass(slots=True, eq=False)
class Replica:
    """It keeps its node across restarts, and its name across revisions and moves."""

    deployment: Deployment
    mold: ReplicaTemplate
    index: int
    node: str
    seated: bool = True
    """False while it looks for a place. Then `node` is where it last stood."""
    quick_ends: int = 0
    """How many attempts in a row ended soon after their start."""
    last_end: str = ""
    """How the last of those ended."""
    exit_code: int | None = None
    """That of the last of those."""
    unready_since: float | None = None
    """When it was first started since it was last ready. None while it is ready."""
    took_to_ready: float = 0.0
    """Seconds that its latest attempt needed to become ready, up to `STEADY_AFTER`."""
    was_ready: bool = False
    ready: bool = False
    """Whether the attempt that is under way has been."""
    on_trial: bool = False
    """It came by a change. If it cannot be kept up, the change has failed, and not the service."""
    lost: bool = False
    """Whether its last attempt was."""
    refused: bool = False
    """Whether it looks for a place because others took its node."""
    leaving: str | None = None
    """Why it was told to stop, while the service goes on."""
    dropped: bool = False
    """Whether that is for good."""
    record: Record | None = None
    """Of the attempt that is under way."""

    @property
    def name(self) -> str:
        return f"{self.deployment.name}/{self.mold.name}/{self.index}"

    @property
    def seat(self) -> ReplicaAllocation:
        return ReplicaAllocation(self.mold, self.node)

    @property
    def is_current(self) -> bool:
        return self.deployment.molds.get(self.mold.name) is self.mold

    @property
    def given_up(self) -> bool:
        return self.record is None and self.quick_ends > self.deployment.service.retries

    @property
    def is_probed(self) -> bool:
        process = self.mold.container.process
        return process is not None and process.ready is not None

    @property
    def crashes(self) -> str:
        """For example `exited with 1 (try 3 in a row)`."""
        return f"{self.last_end} (try {self.quick_ends} in a row)"

    def trusted_from(self, least: float = 0.0) -> float | None:
        """When another replica may be stopped on the strength of this one, if it goes on so.

        That is no sooner than `least` seconds after its start.
        """
        if self.record is None or self.record.start is None or not self.ready:
            return None
        wait = STEADY_AFTER if self.quick_ends else 0.0 if self.is_probed else PROBATION
        return self.record.start + max(wait, least)

    def begin(self, attempt_id: int, eligible: float | None, now: float) -> Attempt:
        attempt = replace(self._attempt(attempt_id), shares=((self.node, 1),))
        self.deployment.tries[self.name] += 1
        if self.unready_since is None:
            self.unready_since = now
        self.record = Record(
            attempt=attempt,
            state=State.RUNNING,
            submit=self.deployment.submit,
            eligible=eligible,
            start=now,
        )
        return attempt

    def called_off(self, attempt_id: int, reason: str) -> Record:
        """Says that the attempt which its last record promised will not follow."""
        record = self.deployment.never_ran(attempt_id, State.CANCELLED, reason)
        return replace(record, attempt=self._attempt(attempt_id))

    def _attempt(self, attempt_id: int) -> Attempt:
        return replace(
            self.deployment.attempt(attempt_id),
            name=self.name,
            number=self.deployment.tries[self.name] + 1,
            index=self.index,
            revision=self.mold.service.revision,
            request=self.mold.container.request,
            process=self.mold.container.process,
        )
