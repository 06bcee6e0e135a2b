"""Other people's work on a cluster that is shared, and whether ours should wait for it to leave."""

from dataclasses import replace

from moorage.batch.catalog import only_for
from moorage.cluster.ledger import Allocation
from moorage.model.work import Service, TaskSpec
from moorage.placement.local_search.placer import place
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.constrained_jobs import pick_nodes, seats_in
from moorage.scheduler.events import ExternalLoadChanged
from moorage.search.budget import short_budget

_OTHERS = "other people's work"


class ExternalLoad:
    """It stands in the ledgers as a service does, since nobody knows when it will end."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._holdings: list[Allocation] = []
        self._full: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self._holdings or self._full)

    def update(self, event: ExternalLoadChanged) -> None:
        index = self._allocator.cluster.index
        self._holdings, fixtures = (
            [
                Allocation(_OTHERS, load, {index[node]: 1}, ambient=fixed)
                for node, load in loads.items()
            ]
            for loads, fixed in ((event.loads, False), (event.fixtures, True))
        )
        self._full = frozenset(index[name] for name in event.full - event.shut)
        self._allocator.seat(_OTHERS, self._holdings + fixtures)
        self._allocator.set_barred(self._full | {index[name] for name in event.shut})

    def keeps_out_job(self, step: TaskSpec) -> bool:
        """Whether it does not fit beside the services now, and would if the others left."""
        if not self or self._allocator.can_hold(step):
            return False
        ledger = self._allocator.services
        room = ledger.free + ledger.load_of(self._holdings)
        room[list(self._allocator.closed - self._full)] = -1
        room = only_for(step, ledger.cluster, room)
        if step.constraints:
            return bool(pick_nodes(step, ledger, room))
        return bool(seats_in(room, step, ledger.cluster).sum() >= step.count)

    def keeps_out_service(self, service: Service) -> bool:
        """Of one that has found no place: whether a short search finds one without the others."""
        if not self:
            return False
        problem = self._allocator.snapshot([service]).problem
        for holding in self._holdings:
            problem.ledger.remove(holding)
        budget = short_budget(service.size)
        return bool(place(replace(problem, closed=problem.closed - self._full), budget).placement)
