"""Takes services from their submission to their launch, through the gates and the solver."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from moorage.model import wording
from moorage.model.attempt import State
from moorage.model.results import NamedLayout
from moorage.scheduler.actions import Concluded, Keep
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.cycles import Cycles
from moorage.scheduler.gate import Gate
from moorage.scheduler.outbox import Outbox
from moorage.scheduler.serving.deployment import Deployment
from moorage.scheduler.serving.supervisor import Supervisor


class Launcher:
    """A service is started when `gate` allows, and placed sooner, when `ahead` does.

    That is together with the services that it comes after, so that jobs cannot take its place.
    It is not before the jobs that it comes after have ended, as those may need that place.
    """

    def __init__(
        self,
        allocator: Allocator,
        gate: Gate,
        ahead: Gate,
        outbox: Outbox,
        cycles: Cycles,
        supervisor: Supervisor,
    ) -> None:
        self.pending: dict[str, Deployment] = {}
        self.placement: dict[str, NamedLayout] = {}
        """Where every service that was ever started stood."""
        self.unplaced: dict[str, str] = {}
        """Why, for each that was given up for want of a place."""
        self.forgets = False
        """Whether those two stay empty."""
        self._allocator = allocator
        self._gate = gate
        self._ahead = ahead
        self._outbox = outbox
        self._cycles = cycles
        self._supervisor = supervisor

    def submit(self, deployment: Deployment) -> None:
        name, after = deployment.name, deployment.service.after
        self.pending[name] = deployment
        skip = partial(self.give_up, deployment, State.SKIPPED)
        self._ahead.hold(name, after, partial(self._offer, deployment), skip)
        self._gate.hold(name, after, partial(self._release, deployment), skip)

    def reconsider(self, deployment: Deployment) -> None:
        """It gives back what it holds, and is placed anew unless it is held."""
        if deployment.offered:
            deployment.layout = None
            self._cycles.drop(deployment.name)
            self._offer(deployment)

    def nodes_changed(self) -> None:
        index, closed = self._allocator.cluster.index, self._allocator.closed
        for deployment in list(self.pending.values()):
            held = chain.from_iterable((deployment.layout or {}).values())
            if any(index[node] in closed for node in held):
                self.reconsider(deployment)

    def placed(self, name: str, layout: NamedLayout, cause: str) -> None:
        deployment = self.pending[name]
        deployment.layout, deployment.cause = layout, cause
        short = any(len(layout.get(c.name, ())) < c.count for c in deployment.service.containers)
        if short and not self.forgets:  # it runs today, and cannot grow
            self.unplaced[name] = self._cycles.why(name)
        self._launch_if_due(deployment)

    def skip_unplaced(self) -> None:
        for name, deployment in list(self.pending.items()):
            if deployment.offered and deployment.layout is None:
                self.unplaced[name] = self._cycles.why(name)
                self.give_up(deployment, State.SKIPPED, self.unplaced[name])

    def give_up(self, deployment: Deployment, state: State, reason: str) -> None:
        name = deployment.name
        if self.pending.get(name) is deployment:
            del self.pending[name]
            self._cycles.drop(name)
            self._gate.fail(name, state)
            self._outbox.put(Keep(deployment.never_ran(self._outbox.attempt_id(), state, reason)))
            self._outbox.put(Concluded(name, state, reason))

    def reasons(self) -> Iterator[tuple[str, str]]:
        return ((name, self.why(deployment)) for name, deployment in self.pending.items())

    def why(self, deployment: Deployment) -> str:
        if deployment.held:
            return "is held"
        if deployment.offered and deployment.layout is None:
            return self._cycles.why(deployment.name)
        return f"waits for {wording.some(self._gate.missing(deployment.name))}"

    def _offer(self, deployment: Deployment) -> None:
        if self.pending.get(deployment.name) is not deployment:
            return
        deployment.offered = True
        if deployment.held:
            return
        self._ahead.meet(deployment.name)
        if containers := tuple(each for each in deployment.service.containers if each.count):
            self._cycles.add(replace(deployment.service, containers=containers))
        else:
            self.placed(deployment.name, {}, "has no replicas")

    def _release(self, deployment: Deployment) -> None:
        if self.pending.get(deployment.name) is deployment:
            deployment.eligible = self._outbox.now
            self._launch_if_due(deployment)

    def _launch_if_due(self, deployment: Deployment) -> None:
        if deployment.layout is None or deployment.eligible is None:
            return
        del self.pending[deployment.name]
        if not self.forgets:
            self.placement[deployment.name] = deployment.layout
        replicas = deployment.unfold(deployment.layout)
        self._supervisor.watch(deployment)
        for replica in replicas:
            self._supervisor.start(replica, deployment.cause, deployment.eligible)
