"""Whether a service that was left out fits once something is changed."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from moorage.ledger import Ledger
from moorage.model.explanation import Change, Remedy
from moorage.model.policy import Objectives
from moorage.model.work import Service
from moorage.placement.checker import check
from moorage.placement.moves import order_moves
from moorage.placement.obstacles import Obstacles
from moorage.placement.placer import place
from moorage.placement.problem import Placement, Problem, Solution, is_whole
from moorage.placement.reasons.changes import applied
from moorage.placement.reasons.purse import Purse
from moorage.placement.survey import Survey

_SMALL = 60
"""With so few containers in all, a trial may arrange every one of them anew."""
_MOST_PARTNERS = 4


class Outcome:
    """A problem and its solution, with what all the services left out have in common."""

    def __init__(self, problem: Problem, solution: Solution) -> None:
        self.problem, self.placement = problem, solution.placement
        self.placed = [s for s in problem.services if is_whole(s, self.placement)]
        self.left_out = [s for s in problem.services if s.name in solution.unplaced]
        self.standing = replicas(self.placed)
        self.containers = self.standing + replicas(self.left_out)
        entries = sum(len(s.containers) for s in self.placed) + sum(1 for _ in problem.ledger)
        self.look = 300 + 2 * len(problem.ledger.free) + 10 * entries
        """In steps, about what it takes to change the problem and to look for a proof."""

    @cached_property
    def ledger(self) -> Ledger:
        """With all that is placed on it."""
        ledger = self.problem.ledger.copy()
        for holding in self.problem.standing(self.placement):
            ledger.add(holding)
        return ledger


class Trials:
    """For one service. The others that were left out take no part, unless it needs them."""

    def __init__(self, outcome: Outcome, service: Service) -> None:
        self.outcome, self.service = outcome, service
        self.is_small = outcome.standing + replicas([service]) <= _SMALL

    @cached_property
    def pinned(self) -> Problem:
        """All others stand where the solution has them."""
        outcome, service, ledger = self.outcome, self.service, self.outcome.ledger
        if layout := outcome.placement.get(service.name):
            names, own = ledger.cluster.named(layout), {f"{service.name}/{c}" for c in layout}
            entries = (replace(c, running_on=names[c.name]) for c in service.containers)
            service, ledger = replace(service, containers=tuple(entries)), ledger.copy()
            for holding in [holding for holding in ledger if holding.name in own]:
                ledger.remove(holding)
        services = (replace(service, priority=1), *self._partners)
        problem = replace(self._bare, ledger=ledger, services=services)
        return replace(problem, max_moves=0)

    @cached_property
    def open(self) -> Problem:
        """The others may stand anywhere that the problem allows, and come first."""
        placed = (replace(service, priority=2) for service in self.outcome.placed)
        running = (s for s in self.outcome.left_out if s.runs_today and s is not self.service)
        stunted = (replace(service, priority=0) for service in running)
        own = replace(self.service, priority=1)
        return replace(self._bare, services=(*placed, own, *self._partners, *stunted))

    def remedy(self, change: Change, purse: Purse, *, rearranging: bool = False) -> Remedy | None:
        """The change with a placement that has passed the checker, if one is found.

        In a large problem the others stay where they are, unless `rearranging`.
        """
        if not purse.take(self.outcome.look):
            return None
        found = self.search(applied(self.pinned, change), purse)
        if found is not None and (remedy := self._checked(change, found, purse)):
            return remedy
        if (self.is_small or rearranging) and self.outcome.placement:
            found = self.search(applied(self.open, change), purse)
            return None if found is None else self._checked(change, found, purse)
        return None

    def by_moving(
        self, most: int | None, change: Callable[[int], Change], purse: Purse
    ) -> Remedy | None:
        """`change` is told how many moves it took."""
        problem = replace(self.open, max_moves=most, objectives=Objectives(moves=1.0))
        if not purse.take(self.outcome.look):
            return None
        if (found := self.search(problem, purse, effort=4)) is None:
            return None
        moves = order_moves(Survey(problem, found))
        return None if moves is None else self._checked(change(len(moves)), found, purse)

    def search(self, problem: Problem, purse: Purse, effort: int = 1) -> Placement | None:
        """A placement of all the problem's services that have a priority."""
        wanted = [service for service in problem.services if service.priority]
        if self.proof(problem) or min(volume_left(problem, wanted).values()) < 0:
            return None
        setup = self.outcome.look + 20 * replicas(problem.services)
        if not purse.take(setup):
            return None
        # A quarter is kept back, or the search could leave nothing to check its answer with.
        steps = min(effort * (3_000 + 400 * replicas(problem.services)), purse.left * 3 // 4)
        placement = place(problem, purse.for_search(steps), purse.stop).placement
        found = all(is_whole(service, placement) for service in wanted)
        # The placer keeps no account, and without objectives it stops at its first success.
        purse.spend(steps // 4 if found and not problem.objectives.moves else steps)
        return placement if found else None

    def proof(self, problem: Problem) -> str | None:
        own = next(service for service in problem.services if service.name == self.service.name)
        return Obstacles.of(problem, problem.services).proof(own)

    def _checked(self, change: Change, found: Placement, purse: Purse) -> Remedy | None:
        if not purse.take(self.outcome.look + 10 * self.outcome.containers):
            return None
        problem, both = applied(self.outcome.problem, change), {**self.outcome.placement, **found}
        witness = {s.name: both[s.name] for s in problem.services if s.name in both}
        if check(problem, witness).faults or order_moves(Survey(problem, witness)) is None:
            return None
        return Remedy(change, witness)

    @cached_property
    def _bare(self) -> Problem:
        """Any legal placement will do."""
        return replace(self.outcome.problem, objectives=Objectives(), shrink=False)

    @cached_property
    def _partners(self) -> list[Service]:
        """Services that were left out too, and that this one may have to stand beside."""
        constraints = (*self.service.constraints, *self.outcome.problem.constraints)
        wanted = {term.target for c in constraints if c.hard for term in c.terms() if term.min}
        partners = [
            other
            for other in (self.outcome.left_out if wanted else ())
            if other is not self.service and not other.runs_today
            if any(target <= other.tags_of(c) for c in other.containers for target in wanted)
        ]
        return [replace(other, priority=0) for other in partners[:_MOST_PARTNERS]]


def replicas(services: Iterable[Service]) -> int:
    return sum(service.size for service in services)


def volume_left(problem: Problem, services: Iterable[Service]) -> dict[str, int]:
    """Of each resource on the open nodes, once the services are whole. Moves never add to it."""
    ledger = problem.ledger
    free = (ledger.free - ledger.load_of(problem.standing(problem.today))).clip(min=0)
    free[sorted(problem.closed)] = 0
    left = dict(zip(ledger.cluster.resources, free.sum(0, dtype=object).tolist(), strict=True))
    for service in services:
        for resource in left:
            left[resource] -= new_volume(service, resource)
    return left


def new_volume(service: Service, resource: str) -> int:
    return sum((c.count - len(c.running_on)) * c.request[resource] for c in service.containers)
