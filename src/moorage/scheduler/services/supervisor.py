"""Keeps launched services up: knows when they are ready, and brings back the replicas that end."""

import heapq
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from moorage.model.attempt import State
from moorage.scheduler.actions import (
    AttemptStarted,
    Outbox,
    Probe,
    RecordAttempt,
    Start,
    Stop,
    WorkFinished,
)
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.dependencies import DependencyTracker
from moorage.scheduler.events import Delayed, Ended, Inspected, Started
from moorage.scheduler.services.allocations import ReplicaAllocations
from moorage.scheduler.services.replicas import STEADY_AFTER, Deployment, Replica

FIRST_BACKOFF, LONGEST_BACKOFF = 0.25, 60.0
RECHECK = 5.0
"""Seconds that a successor gets to be ready again, beyond those that it needed at first."""
BLAMELESS = (State.CANCELLED, State.LOST)
"""Ends that use no retry. A stop may be the work of an earlier scheduler."""


class Supervisor:
    def __init__(
        self,
        allocator: Allocator,
        gate: DependencyTracker,
        outbox: Outbox,
        berths: ReplicaAllocations,
    ) -> None:
        self.launched: dict[str, Deployment] = {}
        self.starting: set[str] = set()
        """The services that have not been ready yet."""
        self.on_news: Callable[[Deployment], None] = lambda _: None
        """Told when a replica has become ready or has ended, and when a service is stopped."""
        self._allocator = allocator
        self._gate = gate
        self._outbox = outbox
        self._berths = berths
        self._underway: dict[int, Replica] = {}
        self._restarts: list[tuple[float, int, Replica]] = []

    @property
    def running(self) -> int:
        return len(self.launched)

    @property
    def awaited(self) -> bool:
        """Whether work waits for a service that is on its way up."""
        return any(map(self._gate.is_awaited, self.starting))

    @property
    def next_restart(self) -> float | None:
        return self._restarts[0][0] if self._restarts else None

    def watch(self, deployment: Deployment) -> None:
        """From now on, together with those of its replicas that run already."""
        self.launched[deployment.name] = deployment
        self.starting.add(deployment.name)
        for replica in deployment.replicas:
            if replica.record is not None:
                deployment.alive += 1
                replica.unready_since = self._outbox.now
                self._underway[replica.record.attempt.id] = replica
                self.note_up(replica.record.attempt.id, probed=False)
        self._note_if_ready(deployment)

    def start(self, replica: Replica, cause: str, eligible: float | None = None) -> None:
        now = self._outbox.now
        attempt = replica.begin(
            self._outbox.attempt_id(), now if eligible is None else eligible, now
        )
        replica.deployment.alive += 1
        self._underway[attempt.id] = replica
        self._outbox.put(Start(attempt, cause, now if eligible is None else eligible))
        self.on_news(replica.deployment)

    def stop(self, replica: Replica, cause: str) -> None:
        """Unless it is given another seat by the time it has ended, it comes back as it was."""
        if replica.record is not None and replica.leaving is None:
            replica.leaving = cause
            self._outbox.put(Stop(replica.record.attempt.id, cause))

    def drop(self, deployment: Deployment, replicas: Collection[Replica], cause: str) -> None:
        """Stop them for good. Each keeps its seat until it has ended."""
        down = [replica for replica in replicas if replica.record is None]
        for replica in replicas:
            replica.dropped = True
            self.stop(replica, cause)
        self.call_off_restarts(down)
        for replica in down:
            self._berths.withdraw(deployment, replica)
            if not _has_namesake(replica):
                self._outbox.put(
                    RecordAttempt(replica.called_off(self._outbox.attempt_id(), cause))
                )
            self._remove(replica)
        if down:
            self._berths.rebook(deployment)
            self.on_news(deployment)

    def recheck(self, replica: Replica) -> None:
        """Run its `ready` command again, since its predecessor may have been the one to answer."""
        if replica.record and replica.ready and replica.is_probed and replica.leaving is None:
            now = self._outbox.now
            replica.ready, replica.unready_since = False, now
            replica.deployment.rechecks[replica] = now + replica.took_to_ready + RECHECK
            self._outbox.put(Probe(replica.record.attempt.id, "its predecessor has ended"))
            self.on_news(replica.deployment)

    def note_inspection(self, event: Inspected) -> None:
        replica = self._underway.get(event.attempt)
        overlap = replica.deployment.overlap if replica else None
        if overlap and overlap.predecessor is replica:
            overlap.exclusive = event.exclusive
            self.on_news(overlap.predecessor.deployment)

    def note_delay(self, event: Delayed) -> None:
        replica = self._underway.get(event.attempt)
        if replica and replica.record:
            replica.record = event.pause(replica.record)

    def note_start(self, event: Started) -> None:
        replica = self._underway.get(event.attempt)
        if replica and replica.record and event.at is not None:
            replica.record = event.open(replica.record)
            self._outbox.put(AttemptStarted(replica.record.attempt))
        self.note_up(event.attempt, probed=False)

    def note_up(self, attempt: int, *, probed: bool) -> None:
        replica = self._underway.get(attempt)
        if replica is None:
            return
        if not replica.ready and (probed or not replica.is_probed):
            if replica.record and replica.record.start is not None:
                replica.took_to_ready = min(self._outbox.now - replica.record.start, STEADY_AFTER)
            replica.ready, replica.unready_since = True, None
            replica.deployment.rechecks.pop(replica, None)
        replica.was_ready |= replica.ready
        if replica.was_ready:
            replica.deployment.not_ready.discard(replica)
        self._note_if_ready(replica.deployment)
        self.on_news(replica.deployment)

    def end(self, event: Ended) -> None:
        replica = self._underway.pop(event.attempt, None)
        if replica is None:
            return
        deployment, running = replica.deployment, replica.record
        assert running is not None
        replica.record, replica.ready, replica.lost = None, False, event.state is State.LOST
        deployment.alive -= 1
        deployment.not_ready.add(replica)
        deployment.rechecks.pop(replica, None)
        overlap = deployment.overlap
        if overlap and overlap.predecessor is replica and not overlap.successor.dropped:
            replica.dropped = True
        closed = event.close(running, self._outbox.now, last=False)
        ran = (closed.end or 0.0) - (closed.start or 0.0)
        event = self._judge(replica, event, ran)
        last = (replica.dropped and not _has_namesake(replica)) or deployment.ending is not None
        self._outbox.put(RecordAttempt(event.close(running, self._outbox.now, last=last)))
        replica.leaving = None
        if replica.dropped:
            self._remove(replica)
            self._berths.rebook(deployment)
        self.on_news(deployment)
        self._retire_if_stopped(deployment)

    def take_back(self, attempt: int) -> None:
        """Its replica is placed anew, and leaves no record."""
        replica = self._underway.get(attempt)
        if replica is None or replica.leaving is not None:
            self.end(Ended(attempt, State.CANCELLED))
            return
        del self._underway[attempt]
        deployment, replica.record, replica.ready = replica.deployment, None, False
        deployment.alive -= 1
        deployment.tries[replica.name] -= 1
        deployment.not_ready.add(replica)
        replica.refused = True
        self._berths.displace([replica])
        self.on_news(deployment)

    def restart(self, replica: Replica, pause: float = 0.0) -> None:
        heapq.heappush(self._restarts, (self._outbox.now + pause, self._outbox.serial(), replica))

    def call_off_restarts(self, replicas: Iterable[Replica]) -> None:
        if called_off := set(replicas):
            self._restarts = [each for each in self._restarts if each[2] not in called_off]
            heapq.heapify(self._restarts)

    def restart_due(self) -> None:
        stranded = []
        while self._restarts and self._restarts[0][0] <= self._outbox.now:
            due, _, replica = heapq.heappop(self._restarts)
            if self._is_gone(replica.node):
                stranded.append(replica)
            else:
                self.start(replica, "started again, as it had ended", due)
        self._berths.displace(stranded)
        for replica in stranded:
            self.on_news(replica.deployment)

    def nodes_changed(self) -> None:
        """What was lost with a node that is back need wait no longer."""
        for position, (_, tie, replica) in enumerate(self._restarts):
            if replica.lost and not self._is_gone(replica.node):
                self._restarts[position] = (self._outbox.now, tie, replica)
        heapq.heapify(self._restarts)

    def wind_up(self, deployment: Deployment, ending: WorkFinished) -> None:
        """Stop all of it. It concludes once nothing of it runs."""
        if deployment.ending is None:
            self._stop_all(deployment, ending)
            self._retire_if_stopped(deployment)

    def _judge(self, replica: Replica, event: Ended, ran: float) -> Ended:
        """See to what follows, and say how the attempt counts."""
        if ending := replica.deployment.ending:
            state = State.SUCCEEDED if ending.state is State.SUCCEEDED else State.CANCELLED
            stopped = event.state is State.CANCELLED and event.ran
            return replace(event, state=state, exit_code=None) if stopped else event
        if replica.leaving is not None:
            if not replica.dropped:
                self.restart(replica)
            return replace(event, state=State.CANCELLED, exit_code=None, reason=replica.leaving)
        if replica.dropped:
            return event
        if self._allocator.is_down(replica.node):
            self.restart(replica, self._allocator.policy.failover)
        elif event.state in BLAMELESS and self._no_longer_fits(replica):
            self._berths.displace([replica])
        elif event.state in BLAMELESS:
            self.restart(replica, FIRST_BACKOFF)
        else:
            return self._restart_or_fail(replica, event, ran)
        return event

    def _restart_or_fail(self, replica: Replica, event: Ended, ran: float) -> Ended:
        """A service is meant to keep running, so even a clean exit counts against it."""
        deployment = replica.deployment
        replica.quick_ends = 1 if ran >= STEADY_AFTER else replica.quick_ends + 1
        replica.last_end = event.reason or "exited, though a service must keep running"
        replica.exit_code = event.exit_code
        changing = deployment.service.rollback_to or deployment.outdated()
        if replica.on_trial and ran >= STEADY_AFTER and not changing:
            replica.on_trial = False
        if not replica.given_up:
            doublings = min(replica.quick_ends - 1, 32)
            self.restart(replica, min(FIRST_BACKOFF * 2.0**doublings, LONGEST_BACKOFF))
            return event
        state = State.FAILED if event.state is State.SUCCEEDED else event.state
        reason = replica.crashes
        if _is_fatal(replica):
            self._stop_all(
                deployment, failure(replica.name, deployment, state, reason, event.exit_code)
            )
        return replace(event, state=state, reason=reason)

    def _stop_all(self, deployment: Deployment, ending: WorkFinished) -> None:
        deployment.ending = ending
        self.starting.discard(deployment.name)
        if ending.state is not State.SUCCEEDED:
            self._gate.fail(deployment.name, ending.state)
        self.call_off_restarts(deployment.replicas)
        self._berths.withdraw(deployment)
        for replica in deployment.replicas:
            self.stop(replica, ending.reason)
            self._berths.withdraw(deployment, replica)
        self.on_news(deployment)

    def _retire_if_stopped(self, deployment: Deployment) -> None:
        if deployment.ending is not None and deployment.alive == 0:
            del self.launched[deployment.name]
            self._berths.release(deployment)
            self._outbox.put(deployment.ending)

    def _remove(self, replica: Replica) -> None:
        deployment, overlap = replica.deployment, replica.deployment.overlap
        deployment.replicas.remove(replica)
        deployment.not_ready.discard(replica)
        self._note_if_ready(deployment)
        if overlap and overlap.involves(replica):
            deployment.overlap = None
            if replica is overlap.predecessor:
                self._take_over(overlap.successor)

    def _take_over(self, successor: Replica) -> None:
        """Neither its readiness nor its crashes beside its predecessor tell how it does alone."""
        if successor.dropped or successor.deployment.ending:
            return
        successor.quick_ends = 0
        if successor.record:
            self.recheck(successor)
        elif successor.seated:
            self.call_off_restarts([successor])
            self.restart(successor)

    def _note_if_ready(self, deployment: Deployment) -> None:
        if not deployment.not_ready and deployment.name in self.starting:
            self.starting.remove(deployment.name)
            self._gate.meet(deployment.name)

    def _is_gone(self, node: str) -> bool:
        return node not in self._allocator.cluster.index or self._allocator.is_down(node)

    def _no_longer_fits(self, replica: Replica) -> bool:
        """Its node has come back from a reboot with less, such as a GPU."""
        cluster, free = self._allocator.cluster, self._allocator.services.free
        if self._is_gone(replica.node):
            return False
        lacking = cluster.vector(replica.mold.container.request) is None
        return lacking or bool((free[cluster.index[replica.node]] < 0).any())


def _has_namesake(replica: Replica) -> bool:
    """True if its predecessor or its successor goes on under the same name."""
    overlap = replica.deployment.overlap
    if overlap is None or not overlap.involves(replica):
        return False
    return not (overlap.predecessor.dropped and overlap.successor.dropped)


def _is_fatal(replica: Replica) -> bool:
    """True if the service fails with this replica, which has used up its retries."""
    deployment = replica.deployment
    if deployment.may_roll_back(replica):
        return False
    if not replica.on_trial:
        return True
    return all(each.given_up and each.is_current for each in deployment.replicas)


def failure(
    replica: str, deployment: Deployment, state: State, how: str, exit_code: int | None
) -> WorkFinished:
    return WorkFinished(deployment.name, state, f"{replica} could not be kept up: {how}", exit_code)
