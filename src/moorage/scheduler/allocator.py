"""The one place where capacity is given out, to services and to jobs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Protocol

from moorage.batch.queue import Dispatch, JobQueue
from moorage.ledger import Holding, Ledger
from moorage.model.cluster import Cluster
from moorage.model.constraint import Constraint, Tags
from moorage.model.history import Ints
from moorage.model.policy import Policy
from moorage.model.work import Service, Step, Work
from moorage.placement.checker import check
from moorage.placement.problem import Placement, Problem
from moorage.scheduler import shortage, verdicts
from moorage.scheduler.gangs import holding_of, pick_nodes
from moorage.scheduler.proposal import Snapshot
from moorage.scheduler.quotas import quotas_for


class Queued(Protocol):
    name: str
    step: Step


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
        self._queue: JobQueue[Queued] = JobQueue(cluster, policy, self._pick)
        self._service_holdings: dict[str, list[Holding]] = {}
        self._job_holdings: dict[Queued, Holding] = {}
        self._due: dict[Holding, float] = {}
        self._job_tags: dict[Tags, None] = {}
        self._floor_is_stale = False
        self._waiting_gangs: set[Queued] = set()
        self.down: frozenset[int] = frozenset()
        self.drained: frozenset[int] = frozenset()

    @property
    def closed(self) -> frozenset[int]:
        """The nodes that take no new work."""
        return self.down | self.drained

    def set_drained(self, nodes: frozenset[int]) -> None:
        self.drained = nodes
        self._floor_is_stale = True

    def set_down(self, nodes: frozenset[int]) -> None:
        """Nothing new goes on these nodes. What stands there keeps its seat until it is ended."""
        self.down = nodes
        self._floor_is_stale = True

    def is_down(self, node: str) -> bool:
        return self.cluster.index.get(node) in self.down

    # Services

    def snapshot(self, waiting: Iterable[Service]) -> Snapshot:
        """The cluster for the solver, without the reservations of those that it is to place."""
        problem = self._problem(self.everything.copy(), waiting)
        for service in problem.services:
            for holding in self._service_holdings.get(service.name, ()):
                problem.ledger.remove(holding)
        return Snapshot(problem, self._due.copy())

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
            self._set_holdings(service.name, problem.holdings(service, placement[service.name]))

    def release(self, service: str) -> None:
        self._set_holdings(service, [])
        del self._service_holdings[service]

    def seat(self, service: str, holdings: list[Holding]) -> None:
        """Take it that this is all that the service holds, with no check."""
        self._set_holdings(service, holdings)

    def around(self, service: str) -> tuple[Problem, Problem]:
        """The cluster without the service: with the running jobs, and without them."""
        now, later = self.everything.copy(), self.services.copy()
        for holding in self._service_holdings.get(service, ()):
            now.remove(holding)
            later.remove(holding)
        return self._problem(now, ()), self._problem(later, ())

    # Jobs

    def can_hold(self, step: Step) -> bool:
        """Whether it fits beside the services, when no other job runs."""
        return self._queue_for(step.tags).can_hold(step)

    def why_never(self, step: Step) -> str:
        """Why it does not."""
        too_large = shortage.too_large(step, self.services)
        return too_large or shortage.crowded_out(step, self.services, self.closed)

    def refusal(self, step: Step, work: Work) -> str | None:
        """Why it could never run, whatever else ends."""
        if not self.can_hold(step) and (reason := shortage.too_large(step, self.services)):
            return reason
        return verdicts.beyond_limits(step, work, self.policy)

    def why_waiting(self, job: Queued) -> str:
        if not self.can_hold(job.step):
            return self.why_never(job.step)
        if limit := self._queue.limit_in_the_way(job):
            return verdicts.held_by(limit)
        if (head := self.head) is None or head is job:
            return "is first in the queue, and waits for running jobs to end"
        return f"is queued behind {head.name}"

    def cause_of(self, decision: Dispatch[Queued]) -> str:
        return verdicts.cause(decision.leave, decision.passes.name if decision.passes else "")

    def enqueue(self, job: Queued, work: Work, ticket: int, now: float) -> None:
        self._queue_for(job.step.tags).add(job, job.name, job.step, work, ticket, now)
        if job.step.constraints:
            self._waiting_gangs.add(job)

    def withdraw(self, job: Queued) -> None:
        self._queue.withdraw(job)
        self._waiting_gangs.discard(job)

    def dispatch(self, now: float) -> list[Dispatch[Queued]]:
        """One pass over the queue. What it starts holds its nodes until `finish`."""
        started: list[Dispatch[Queued]] = []
        # Gangs with constraints are seated by the ledger, which must then hear of every start.
        while self._waiting_gangs:
            if not (one := self._seat(self._queue_for().dispatch(now, most=1), now)):
                return started
            started += one
        return started + self._seat(self._queue_for().dispatch(now), now)

    def finish(self, job: Queued, now: float) -> None:
        holding = self._job_holdings.pop(job)
        del self._due[holding]
        self.everything.remove(holding)
        self._queue.finish(job, now)
        self._floor_is_stale |= self._binds_jobs(holding)

    @property
    def next_wakeup(self) -> float | None:
        """When the queue could start something even if nothing has happened."""
        return self._queue.wakeup

    @property
    def head(self) -> Queued | None:
        return self._queue_for().head

    def check_invariants(self) -> None:
        assert (self.services.free >= 0).all(), "services overfill a node"
        up = [node for node in range(len(self.cluster.nodes)) if node not in self.closed]
        assert (self._queue_for().free() == self.everything.free)[up].all(), "the books disagree"
        assert set(self.everything) == {*self.services, *self._due}

    def _seat(self, started: list[Dispatch[Queued]], now: float) -> list[Dispatch[Queued]]:
        for decision in started:
            job, limit = decision.entry, decision.entry.step.time_limit
            holding = self._job_holdings[job] = holding_of(job.name, job.step, decision.shares)
            self.everything.add(holding)
            self._due[holding] = math.inf if limit is None else now + limit
            self._waiting_gangs.discard(job)
            self._floor_is_stale |= self._binds_jobs(holding)
        return started

    def _binds_jobs(self, holding: Holding) -> bool:
        terms = (term for constraint in holding.constraints for term in constraint.terms())
        return any(term.target <= tags for term in terms for tags in self._job_tags)

    def _pick(self, step: Step, room: Ints, at_present: bool) -> Mapping[int, int]:
        return pick_nodes(step, self.everything if at_present else self.services, room)

    def _problem(self, ledger: Ledger, services: Iterable[Service]) -> Problem:
        return Problem(
            ledger, tuple(services), self.constraints, self.policy.objectives, closed=self.closed
        )

    def _hold(self, problem: Problem, placement: Placement) -> bool:
        if passes := self._passes(problem, placement):
            self.adopt(problem.services, placement)
        return passes

    def _passes(self, problem: Problem, placement: Placement) -> bool:
        faults = check(problem, placement).faults
        if not (faults and self._lenient):
            return not faults
        bare = Ledger(self.cluster)
        bare.free = problem.ledger.free
        services = tuple(replace(service, constraints=()) for service in problem.services)
        if check(Problem(bare, services, closed=problem.closed), placement).faults:
            return False
        if problem.ledger is self.everything:
            self.faults += faults
        return True

    def _set_holdings(self, service: str, holdings: list[Holding]) -> None:
        old = self._service_holdings.get(service, [])
        self._service_holdings[service] = holdings
        self._floor_is_stale |= bool(old or holdings)
        for ledger in (self.everything, self.services):
            for holding in old:
                ledger.remove(holding)
            for holding in holdings:
                ledger.add(holding)

    def _queue_for(self, tags: Tags = frozenset()) -> JobQueue[Queued]:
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
        return self._queue
