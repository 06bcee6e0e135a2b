"""The one place where capacity is given out, to services and to jobs."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace

from moorage.batch.queue import Dispatch, JobQueue
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.attempt import Attempt, Record
from moorage.model.cluster import Cluster
from moorage.model.constraint import Constraint, Tags
from moorage.model.history import Ints
from moorage.model.policy import Policy
from moorage.model.queue_policy import Owner
from moorage.model.work import Service, TaskSpec, Work
from moorage.placement.checker import check
from moorage.placement.problem import Placement, PlacementProblem
from moorage.scheduler import reasons
from moorage.scheduler.allocation import JobAllocation, QueuedJob, within
from moorage.scheduler.constrained_jobs import pick_nodes, quotas_for
from moorage.scheduler.limits import ServiceLimits, use_of
from moorage.scheduler.preemption import Preemption
from moorage.scheduler.services.proposal import Snapshot


class Allocator:
    """Keeps two ledgers in step with the queue: one of everything, and one of services alone.

    A reservation is a service that stands in both before the jobs on its nodes have ended. The
    queue sees no difference, and starts nothing in what the service will need.
    """

    def __init__(
        self,
        cluster: Cluster,
        policy: Policy,
        constraints: tuple[Constraint, ...] = (),
        *,
        lenient: bool = False,
    ) -> None:
        """A `lenient` one, for simulating a baseline, lets constraints be broken, and notes it."""
        self.faults: list[str] = []
        self._lenient = lenient
        self.cluster = cluster
        self.everything = Ledger(cluster)
        self.services = Ledger(cluster)
        self.policy = policy
        self.constraints = constraints
        self._queue: JobQueue[QueuedJob] = JobQueue(cluster, policy, self._pick)
        self._service_holdings: dict[str, list[Allocation]] = {}
        self.limits = ServiceLimits(self._queue)
        self._replicas: dict[int, Attempt] = {}  # those that run, by the attempt's id
        self.seats: dict[QueuedJob, JobAllocation] = {}
        self.preemption = Preemption(self.everything, self._queue, allowed=policy.preemption)
        self._job_tags: dict[Tags, None] = {}
        self._floor_is_stale = False
        self._waiting_gangs: set[QueuedJob] = set()
        self.down: frozenset[int] = frozenset()
        self.drained: frozenset[int] = frozenset()
        self.barred: frozenset[int] = frozenset()

    @property
    def closed(self) -> frozenset[int]:
        """The nodes that take no new work."""
        return self.down | self.drained | self.barred

    def set_barred(self, nodes: frozenset[int]) -> None:
        """By whoever else has a say in the cluster. What runs there stays."""
        self.barred = nodes
        self._floor_is_stale = True

    def set_drained(self, nodes: frozenset[int]) -> None:
        self.drained = nodes
        self._floor_is_stale = True

    def set_down(self, nodes: frozenset[int]) -> None:
        """Nothing new goes on these nodes. What stands there keeps its seat until it is ended."""
        self.down = self.everything.down = self.services.down = nodes
        self._floor_is_stale = True

    def is_down(self, node: str) -> bool:
        return self.cluster.index.get(node) in self.down

    # Services

    @property
    def services_with_room(self) -> list[str]:
        """Those that stand somewhere, or have a reservation."""
        return [name for name, holdings in self._service_holdings.items() if holdings]

    def snapshot(self, waiting: Iterable[Service]) -> Snapshot:
        """The cluster for the solver, without the reservations of those that it is to place."""
        problem = self._problem(self.everything.copy(), waiting)
        for service in problem.services:
            for holding in self._service_holdings.get(service.name, ()):
                problem.ledger.remove(holding)
        return Snapshot(problem, {seat.holding: seat.due for seat in self.seats.values()})

    def commit(self, services: Iterable[Service], placement: Placement) -> bool:
        """Give all of them their nodes now, or none."""
        return self._hold(self._problem(self.everything, services), placement)

    def reserve(self, services: Iterable[Service], placement: Placement) -> bool:
        """Promise all of them their nodes, or none. Only jobs may stand in the way."""
        return self._hold(self._problem(self.services, services), placement)

    def redeem(self, services: Iterable[Service], placement: Placement) -> bool:
        """Whether these reservations, which stay in place, have become good to start on."""
        holdings = [holding for name in placement for holding in self._service_holdings[name]]
        nodes = list({node for holding in holdings for node in holding.shares})
        if (self.everything.free[nodes] < 0).any():
            return False
        for holding in holdings:
            self.everything.remove(holding)
        passes = self._passes(self._problem(self.everything, services), placement)
        for holding in holdings:
            self.everything.add(holding)
        return passes

    def adopt(self, services: Iterable[Service], placement: Placement) -> None:
        """Take it that they stand there, with no check."""
        problem = self._problem(self.everything, services)
        for service in problem.services:
            self.seat(service.name, problem.holdings(service, placement[service.name]), service)

    def release(self, service: str) -> None:
        """It gives back its nodes, and its room under the limits."""
        self.vacate(service)
        self.limits.withdraw(service)

    def vacate(self, service: str) -> None:
        """It gives back its nodes, and keeps its room under the limits."""
        self._set_holdings(service, [])
        del self._service_holdings[service]

    def seat(self, service: str, holdings: list[Allocation], work: Work | None = None) -> None:
        """Take it that this is all that the service holds, with no check.

        It counts under the limits of the work's owner. What is no work of ours is under none.
        """
        self._set_holdings(service, holdings)
        if work is not None and self.policy.limits:
            use = use_of((each.request, sum(each.shares.values())) for each in holdings)
            # A replica carries its service's tags. A holding without any is only room kept.
            use[None] = sum(sum(each.shares.values()) for each in holdings if each.tags)
            self.limits.charge(service, Owner.of(work), use)

    def holds_room(self, service: str) -> bool:
        return bool(self._service_holdings.get(service))

    def start_replica(self, attempt: Attempt, start: float, now: float) -> None:
        """Charge its owner for it in fair share, from its start on."""
        self._replicas[attempt.id] = attempt
        self._queue.intake.charge(attempt, 1, now)
        self._queue.intake.credit(attempt, start, now)

    def end_replica(self, attempt_id: int, end: float | None, now: float) -> None:
        """Stop charging for it. Any other attempt is ignored."""
        if attempt := self._replicas.pop(attempt_id, None):
            self._queue.intake.charge(attempt, -1, now)
            if end is not None and end < now:
                self._queue.intake.credit(attempt, now, end)

    def around(self, service: str) -> tuple[PlacementProblem, PlacementProblem]:
        """The cluster without the service: with the running jobs, and without them."""
        now, later = self.everything.copy(), self.services.copy()
        for holding in self._service_holdings.get(service, ()):
            now.remove(holding)
            later.remove(holding)
        return self._problem(now, ()), self._problem(later, ())

    def preemptible(self, priority: int) -> frozenset[Allocation]:
        """The running jobs that a service of this priority may stop."""
        return self.preemption.open_to_service(priority)

    def make_room(self, service: str, nodes: Iterable[int], priority: int) -> bool:
        """Have the fewest jobs stopped that leave these nodes their reservations, if any would."""
        return self.preemption.clear(service, nodes, priority)

    # Jobs

    @property
    def queue(self) -> JobQueue[QueuedJob]:
        """For questions. Only the allocator changes it."""
        return self._queue_for()

    def can_hold(self, step: TaskSpec) -> bool:
        """Whether it fits beside the services, when no other job runs."""
        return self._queue_for(step.tags).can_hold(step)

    def why_never(self, step: TaskSpec) -> str:
        """Why it does not."""
        too_large = reasons.too_large(step, self.services)
        return too_large or reasons.crowded_out(
            step, self.services, self.down, self.drained, self.barred
        )

    def is_shut_out(self, job: QueuedJob) -> bool:
        """Whether services leave a queued job no room under one of its limits."""
        hold = self.queue.hold_on(job)
        return bool(hold and hold.is_lasting)

    def refusal(self, step: TaskSpec, work: Work) -> str | None:
        """Why it could never run, whatever else ends."""
        if step.constraints and (reason := reasons.lost_scope(step, self.cluster)):
            return reason
        if not self.can_hold(step) and (reason := reasons.too_large(step, self.services)):
            return reason
        return reasons.beyond_limits(step, work, self.policy)

    def cause_of(self, decision: Dispatch[QueuedJob]) -> str:
        return reasons.cause(decision.leave, decision.passes.name if decision.passes else "")

    def enqueue(self, job: QueuedJob, ticket: int, now: float) -> None:
        self._queue_for(job.step.tags).add(job, job.name, job.step, job.work, ticket, now)
        if job.step.constraints:
            self._waiting_gangs.add(job)

    def rerank(self, waiting: Iterable[QueuedJob]) -> None:
        """Their work has a new priority."""
        for job in waiting:
            self._queue.rerank(job, job.step, job.work)
        self.preemption.note_new_ranks()

    def withdraw(self, job: QueuedJob) -> None:
        self._queue.withdraw(job)
        self._waiting_gangs.discard(job)

    def dispatch(self, now: float) -> list[Dispatch[QueuedJob]]:
        """One pass over the queue. What it starts holds its nodes until `finish`."""
        if (tags := self._queue.tidy()) is not None:
            self._job_tags = {each: None for each in self._job_tags if each in tags}
            self._floor_is_stale = True
        started = self._pass_with_preemption(now)
        if self.preemption.resume_preemptible():
            started += self._pass_with_preemption(now)
        for victim in self.preemption.serve_a_later_job(self.closed, now):
            self.expect_end(victim, now)
        return started

    def resume(self, job: QueuedJob, record: Record, now: float) -> bool:
        """Seat a job that runs already. Return whether the cluster still has all that it uses."""
        step, index, attempt = within(job.step, self.cluster), self.cluster.index, record.attempt
        shares = {index[node]: members for node, members in attempt.shares if node in index}
        seat = JobAllocation.of(
            job.name, step, shares, now if record.start is None else record.start
        )
        self._queue_for(step.tags).adopt(job, step, job.work, shares, seat.due, now)
        self._queue.intake.credit(attempt, seat.start, now)
        self._seat(job, seat)
        return step == job.step and len(shares) == len(attempt.shares)

    def postpone(self, job: QueuedJob, start: float) -> None:
        """It has begun later than it was seated, and its time limit counts from then."""
        seat = self.seats[job]
        seat.start, seat.due = start, seat.due + start - seat.start
        self._queue.set_due(job, seat.due)
        self.preemption.note_start(job, seat)

    def expect_end(self, job: QueuedJob, now: float) -> None:
        """It is being stopped. So the blocked job reserves its room, and no other takes it."""
        seat = self.seats[job]
        seat.due = min(seat.due, now)
        self._queue.set_due(job, seat.due)
        self.preemption.note_leaving(job, seat)

    def finish(self, job: QueuedJob, record: Record, now: float) -> Iterable[int]:
        """Return the nodes that it has left."""
        holding = self.seats.pop(job).holding
        self.everything.remove(holding)
        self._queue.finish(job, now)
        if record.end is not None and record.end < now:
            self._queue.intake.credit(record.attempt, now, record.end)
        self.preemption.note_end(job)
        self._floor_is_stale |= self._binds_jobs(holding)
        return holding.shares

    @property
    def next_wakeup(self) -> float | None:
        """When the queue could start something even if nothing has happened."""
        return self._queue.wakeup

    def check_invariants(self) -> None:
        assert (self.services.free >= 0).all(), "services overfill a node"
        up = [node for node in range(len(self.cluster.nodes)) if node not in self.closed]
        assert (self._queue_for().free() == self.everything.free)[up].all(), "the books disagree"
        assert set(self.everything) == {*self.services, *(s.holding for s in self.seats.values())}

    def _pass_with_preemption(self, now: float) -> list[Dispatch[QueuedJob]]:
        started: list[Dispatch[QueuedJob]] = []
        # Victims are chosen before anything is backfilled into the room that they complete.
        if self.preemption.has_candidates:
            started = self._pass(now, front_only=True)
            for victim in self.preemption.serve_the_head(self.closed):
                self.expect_end(victim, now)
        return started + self._pass(now)

    def _pass(self, now: float, *, front_only: bool = False) -> list[Dispatch[QueuedJob]]:
        started: list[Dispatch[QueuedJob]] = []
        while True:
            # Gangs with constraints are seated by the ledger, which must then hear of every start.
            singly = bool(self._waiting_gangs)
            some = self.queue.dispatch(now, 1 if singly else sys.maxsize, front_only=front_only)
            for decision in some:
                job = decision.entry
                self._seat(job, JobAllocation.of(job.name, job.step, decision.shares, now))
            started += some
            if not (singly and some):
                return started

    def _seat(self, job: QueuedJob, seat: JobAllocation) -> None:
        self.seats[job] = seat
        self.everything.add(seat.holding)
        self.preemption.note_start(job, seat)
        self._waiting_gangs.discard(job)
        self._floor_is_stale |= self._binds_jobs(seat.holding)

    def _binds_jobs(self, holding: Allocation) -> bool:
        terms = (term for constraint in holding.constraints for term in constraint.terms())
        return any(term.target <= tags for term in terms for tags in self._job_tags)

    def _pick(self, step: TaskSpec, room: Ints, at_present: bool) -> Mapping[int, int]:
        return pick_nodes(step, self.everything if at_present else self.services, room)

    def _problem(self, ledger: Ledger, services: Iterable[Service]) -> PlacementProblem:
        return PlacementProblem(
            ledger, tuple(services), self.constraints, self.policy.objectives, closed=self.closed
        )

    def _hold(self, problem: PlacementProblem, placement: Placement) -> bool:
        if passes := self._passes(problem, placement):
            self.adopt(problem.services, placement)
        return passes

    def _passes(self, problem: PlacementProblem, placement: Placement) -> bool:
        faults = check(problem, placement).faults
        if not (faults and self._lenient):
            return not faults
        bare = Ledger(self.cluster)
        bare.free = problem.ledger.free
        services = tuple(replace(service, constraints=()) for service in problem.services)
        if check(PlacementProblem(bare, services, closed=problem.closed), placement).faults:
            return False
        if problem.ledger is self.everything:
            self.faults += faults
        return True

    def _set_holdings(self, service: str, holdings: list[Allocation]) -> None:
        old = self._service_holdings.get(service, [])
        self._service_holdings[service] = holdings
        self._floor_is_stale |= bool(old or holdings)
        for ledger in (self.everything, self.services):
            for holding in old:
                ledger.remove(holding)
            for holding in holdings:
                ledger.add(holding)

    def _queue_for(self, tags: Tags = frozenset()) -> JobQueue[QueuedJob]:
        """The queue, once it knows what the services leave to jobs with these tags."""
        if tags and tags not in self._job_tags:
            self._job_tags[tags] = None
            self._floor_is_stale |= bool(self.everything.watchers(tags))
        if self._floor_is_stale:
            quotas = quotas_for(self._job_tags, self.services, self.everything)
            floor = self.services.free.copy()
            floor[list(self.closed)] = -1
            self._floor_is_stale = False
            self._queue.set_floor(floor, quotas)
            self.preemption.reconsider()
        return self._queue
