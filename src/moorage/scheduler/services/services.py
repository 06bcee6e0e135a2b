"""All that the scheduler does for services: hands each order and each question to its part.

Takes services from their submission to their launch, through the gates and the solver.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from moorage.model import wording
from moorage.model.attempt import Record, State
from moorage.model.constraint import Tags
from moorage.model.outcome import NamedLayout
from moorage.model.work import Service
from moorage.placement.problem import Layout
from moorage.scheduler.actions import Outbox, RecordAttempt, WorkFinished
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.dependencies import DependencyTracker
from moorage.scheduler.events import Delayed, Ended, Inspected, Proposed, Ready, Refused, Started
from moorage.scheduler.reasons import WorkStatus
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.evaluation import ServiceEvaluator
from moorage.scheduler.services.reconciler import Reconciler
from moorage.scheduler.services.replicas import Deployment
from moorage.scheduler.services.restore import restore
from moorage.scheduler.services.rolling_update import Updates
from moorage.scheduler.services.status import ServiceExplainer
from moorage.scheduler.services.supervisor import Supervisor


class Launcher:
    """A service is started when `gate` allows, and placed sooner, when `ahead` does.

    That is together with the services that it comes after, so that jobs cannot take its place.
    It is not before the jobs that it comes after have ended, as those may need that place.
    """

    def __init__(
        self,
        allocator: Allocator,
        gate: DependencyTracker,
        ahead: DependencyTracker,
        outbox: Outbox,
        cycles: ServiceEvaluator,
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
            self._outbox.put(
                RecordAttempt(deployment.never_ran(self._outbox.attempt_id(), state, reason))
            )
            self._outbox.put(WorkFinished(name, state, reason))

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


class Services:
    """An order for a service that is unknown, or is being stopped, is ignored."""

    def __init__(
        self,
        allocator: Allocator,
        gate: DependencyTracker,
        ahead: DependencyTracker,
        outbox: Outbox,
        *,
        forgets: bool = False,
    ) -> None:
        self.cycles = cycles = ServiceEvaluator(allocator, outbox, self._placed)
        self._berths = berths = ReplicaAllocations(allocator, cycles)
        self.supervisor = supervisor = Supervisor(allocator, gate, outbox, berths)
        self._launcher = Launcher(allocator, gate, ahead, outbox, cycles, supervisor)
        self._launcher.forgets = forgets
        self._reconciler = Reconciler(allocator, outbox, cycles, berths, supervisor)
        self._updates = Updates(outbox, berths, supervisor, self._reconciler, self.revise)
        supervisor.on_news = self._note_news
        self._outbox = outbox
        self._narrator = ServiceExplainer(berths, self._reconciler)
        self._allocator = allocator
        self._ahead = ahead
        self._astray: dict[Deployment, None] = {}  # whose replicas may go back to their nodes
        self._restored: list[Deployment] = []  # since the last pass

    @property
    def waiting(self) -> int:
        return len(self._launcher.pending)

    @property
    def running(self) -> int:
        return self.supervisor.running

    @property
    def starting(self) -> int:
        return len(self.supervisor.starting)

    @property
    def idle(self) -> bool:
        return self.cycles.idle

    @property
    def awaited(self) -> bool:
        return self.supervisor.awaited

    def on_attempt(self, event: Delayed | Started | Ready | Inspected | Ended | Refused) -> None:
        """Take in the engine's news of an attempt. One that is no replica's is ignored."""
        match event:
            case Delayed():
                self.supervisor.note_delay(event)
            case Started():
                self.supervisor.note_start(event)
            case Ready():
                self.supervisor.note_up(event.attempt, probed=True)
            case Inspected():
                self.supervisor.note_inspection(event)
            case Ended():
                self.supervisor.end(event)
            case Refused():
                self.supervisor.take_back(event.attempt)

    def on_proposal(self, event: Proposed) -> None:
        self.cycles.receive(event.cycle, event.proposal)

    def on_job_started(self, name: str, tags: Tags) -> None:
        self.cycles.job_started(name, tags)

    def on_job_ended(self, nodes: Iterable[int], tags: Tags) -> None:
        self.cycles.job_ended(nodes, tags)

    def evaluate(self) -> None:
        self.cycles.begin_if_needed()

    @property
    def placement(self) -> dict[str, NamedLayout]:
        return self._launcher.placement

    @property
    def unplaced(self) -> dict[str, str]:
        return self._launcher.unplaced

    @property
    def next_wakeup(self) -> float | None:
        times = (
            self.supervisor.next_restart,
            self._reconciler.next_wakeup,
            self._updates.next_wakeup,
        )
        return min((time for time in times if time is not None), default=None)

    def submit(
        self,
        service: Service,
        work_id: int,
        at: float,
        held: bool = False,
        past: Sequence[Record] = (),
        earlier: Iterable[Service] = (),
    ) -> None:
        deployment = Deployment(service, work_id, at, held)
        if not past:
            self._updates.accept(deployment)  # Nothing has run that it could go back to.
            self._launcher.submit(deployment)
            return
        failure = restore(deployment, past, earlier)
        self._berths.book(deployment)
        self._ahead.meet(service.name)
        self.supervisor.watch(deployment)
        self._reconciler.reconsider(deployment)
        self._astray[deployment] = None
        self._restored.append(deployment)
        if failure:
            self.supervisor.wind_up(deployment, failure)

    def cancel(self, name: str, reason: str) -> None:
        if deployment := self._launcher.pending.get(name):
            self._launcher.give_up(deployment, State.CANCELLED, reason)
        elif deployment := self._live(name):
            self.supervisor.wind_up(deployment, WorkFinished(name, State.CANCELLED, reason))

    def hold(self, name: str) -> None:
        """One that runs is still kept up, but neither scaled nor updated."""
        self._set_held(name, held=True)

    def release(self, name: str) -> None:
        self._set_held(name, held=False)

    def reprioritize(self, name: str, priority: int) -> None:
        if deployment := self._live(name):
            deployment.service = replace(deployment.service, priority=priority)
            if name in self._launcher.pending:
                self._launcher.reconsider(deployment)
            else:
                self._berths.reprioritize(deployment)

    def revise(self, service: Service) -> None:
        deployment = self._live(service.name)
        if deployment is None or service.revision <= deployment.service.revision:
            return
        down = [replica for replica in deployment.replicas if replica.record is None]
        given_up = {replica for replica in down if replica.given_up}
        deployment.want(service)
        deployment.stop_first, deployment.halted = set(), ""
        for replica in deployment.replicas:
            if replica.unready_since is not None:
                replica.unready_since = self._outbox.now
            replica.quick_ends *= not replica.is_current
            if replica in given_up and replica.seated and not replica.given_up:
                self.supervisor.restart(replica)
        if service.name in self._launcher.pending:
            self._updates.accept(deployment)
        self._reconsider(deployment)
        if service.name not in self._launcher.pending:
            self._drop_needless(deployment)
            self._updates.note_news(deployment)

    def drain(self) -> None:
        """The allocator has other nodes drained than before."""
        self.cycles.nodes_changed()
        self._launcher.nodes_changed()
        for deployment in self.supervisor.launched.values():
            if deployment.ending is None:
                self._reconciler.nodes_changed(deployment)
                self._updates.note_news(deployment)
                self._astray[deployment] = None

    def nodes_changed(self) -> None:
        self.drain()
        self.supervisor.nodes_changed()

    def advance(self) -> None:
        """The services' part of a pass, before jobs are started."""
        astray, self._astray = self._astray, {}
        for deployment in astray:
            if deployment.ending is None:
                self._bring_back(deployment)
        restored, self._restored = self._restored, []
        for deployment in restored:
            if deployment.ending is None:
                self._updates.resume(deployment)
        self._updates.review_due()
        self._reconciler.advance()
        self.supervisor.restart_due()
        self.cycles.redeem_reservations()
        self._updates.review_due()

    def without_a_place(self) -> Iterator[Service]:
        pending = self._launcher.pending.values()
        return (each.service for each in pending if each.offered and each.layout is None)

    def skip_unplaced(self) -> None:
        self._launcher.skip_unplaced()

    def close(self, state: State, reason: str) -> None:
        """A service that is stopped has succeeded, unless it was cut short before it was ready."""
        for deployment in list(self._launcher.pending.values()):
            self._launcher.give_up(deployment, state, reason)
        for name, deployment in list(self.supervisor.launched.items()):
            self._note_stranded(deployment)
            cut_short = state is State.CANCELLED and name in self.supervisor.starting
            ending = WorkFinished(name, State.CANCELLED if cut_short else State.SUCCEEDED, reason)
            self.supervisor.wind_up(deployment, ending)
        self.cycles.close()

    def reasons(self) -> Iterator[tuple[str, str]]:
        """Each service that is not ready yet, and why."""
        for name in sorted(self.supervisor.starting):
            probed = any(replica.is_probed for replica in self.supervisor.launched[name].not_ready)
            hint = "; a .ready.log among its logs may say why" if probed else ""
            yield name, f"is not ready yet{hint}"
        yield from self._launcher.reasons()

    def standing(self, name: str) -> WorkStatus | None:
        if deployment := self._launcher.pending.get(name):
            state = State.HELD if deployment.held else State.WAITING
            parts = {state: deployment.missing().total()}
            return WorkStatus(state, parts, reason=self._launcher.why(deployment))
        deployment = self.supervisor.launched.get(name)
        return self._narrator.standing(deployment) if deployment else None

    def why(self, name: str) -> list[str]:
        """Of a service or one of its replicas. Empty for any other name."""
        service = name.partition("/")[0]
        if deployment := self._launcher.pending.get(service):
            unplaced = deployment.offered and deployment.layout is None and not deployment.held
            subject = "It has no place yet:" if unplaced else "It"
            sentences = [f"{subject} {self._launcher.why(deployment)}."]
            if jobs := self.cycles.jobs_in_the_way(service):
                sentences.append(f"Running there: {wording.some(jobs)}.")
            return sentences
        if (deployment := self.supervisor.launched.get(service)) is None:
            return []
        replica = next((each for each in deployment.replicas if each.name == name), None)
        if replica and not deployment.ending:
            return self._narrator.why_replica(replica)
        return self._narrator.why(deployment)

    def _live(self, name: str) -> Deployment | None:
        deployment = self._launcher.pending.get(name) or self.supervisor.launched.get(name)
        return deployment if deployment and deployment.ending is None else None

    def _note_stranded(self, deployment: Deployment) -> None:
        """Say for the outcome why replicas that have lost their node have found no other."""
        stranded = [replica for replica in deployment.replicas if not replica.seated]
        if stranded and deployment.ending is None:
            who = wording.some(replica.name for replica in stranded)
            why = self._berths.why(deployment, stranded[0])
            self.unplaced[deployment.name] = f"{who} could not be placed again: {why}"

    def _note_news(self, deployment: Deployment) -> None:
        self._reconciler.note_news(deployment)
        self._updates.note_news(deployment)

    def _set_held(self, name: str, *, held: bool) -> None:
        if (deployment := self._live(name)) and deployment.held != held:
            deployment.held = held
            self._reconsider(deployment)

    def _reconsider(self, deployment: Deployment) -> None:
        waits = deployment.name in self._launcher.pending
        (self._launcher if waits else self._reconciler).reconsider(deployment)

    def _drop_needless(self, deployment: Deployment) -> None:
        """No place is sought for a replica that the new revision does not want."""
        surplus, needless = deployment.surplus(), []
        for replica in reversed(deployment.replicas):
            if not replica.seated and (surplus[replica.mold] > 0 or not replica.is_current):
                surplus[replica.mold] -= 1
                needless.append(replica)
        self.supervisor.drop(deployment, needless, "was no longer wanted")

    def _bring_back(self, deployment: Deployment) -> None:
        """Together if they can, as they may need each other. The solver places each alone."""
        down = [replica for replica in deployment.replicas if not replica.seated]
        if down and not self._berths.retake(deployment, down):
            self._berths.displace([r for r in down if not self._berths.retake(deployment, [r])])
        for replica in down:
            if replica.seated and not replica.given_up:
                self.supervisor.restart(replica)
        if any(replica.seated for replica in down):
            self.cycles.stir(f"{deployment.name} is back")

    def _placed(self, name: str, layout: Layout, cause: str) -> None:
        named = self._allocator.cluster.named(layout)
        if name in self._launcher.pending:
            self._launcher.placed(name, named, cause)
            return
        for replica in self._berths.grant(name, named):
            lost = f"placed again, as its node {'refused it' if replica.refused else 'was down'}"
            if replica.refused and not self._launcher.forgets:
                self.placement[replica.deployment.name] = _layout_of(replica.deployment)
            replica.refused = False
            self.supervisor.start(replica, cause if replica.on_trial else lost)


def _layout_of(deployment: Deployment) -> NamedLayout:
    nodes: dict[str, list[str]] = {}
    for replica in deployment.replicas:
        nodes.setdefault(replica.mold.container.name, []).append(replica.node)
    return {container: tuple(each) for container, each in nodes.items()}
