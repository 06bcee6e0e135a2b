"""Whether a service that was left out fits once something is changed.

A problem with one thing changed: by a remedy, or by dropping causes of a conflict.

The budget for explaining, which is handed out in parts.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import count, islice

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.cluster import Cluster, Node, own_tag
from moorage.model.constraint import Constraint
from moorage.model.explanation import (
    AddNodes,
    AllowMoves,
    Cause,
    Change,
    Closure,
    LeaveOut,
    Need,
    Rebound,
    Recount,
    Remedy,
    Resize,
    Rule,
    SearchAgain,
    Soften,
)
from moorage.model.policy import Objectives
from moorage.model.resources import CPU, MEMORY, Resources
from moorage.model.work import Container, Service
from moorage.placement.checker import PlacementDiff, check
from moorage.placement.infeasibility import Obstacles
from moorage.placement.local_search.placer import place
from moorage.placement.moves import order_moves
from moorage.placement.problem import Placement, PlacementProblem, Solution, is_whole
from moorage.search.budget import Budget


def applied(problem: PlacementProblem, change: Change) -> PlacementProblem:
    match change:
        case Rebound(rule) | Soften(rule):
            return _rewritten(problem, {rule: _eased(change)})
        case Recount(service, entry, replicas):
            return _edited(problem, service, [entry.name], lambda c: replace(c, count=replicas))
        case Resize(service, entry, resource, amount):
            return _edited(problem, service, [entry.name], lambda c: _asking(c, {resource: amount}))
        case AddNodes():
            return replace(problem, ledger=_extended(problem.ledger, change))
        case AllowMoves(moves):
            return replace(problem, max_moves=moves)
        case LeaveOut(service):
            return _without(problem, service)
        case SearchAgain():
            return problem


def relaxed(
    problem: PlacementProblem, service: str, dropped: Collection[Cause]
) -> PlacementProblem:
    """With those constraints soft, those requests of the service at zero, and those nodes open."""
    rules = {rule: _eased(Soften(rule)) for rule in dropped if isinstance(rule, Rule)}
    nothing = {need.resource: 0 for need in dropped if isinstance(need, Need)}
    entries = [c.name for s in problem.services if s.name == service for c in s.containers]
    problem = _edited(_rewritten(problem, rules), service, entries, lambda c: _asking(c, nothing))
    reopened = any(isinstance(cause, Closure) for cause in dropped)
    return replace(problem, closed=frozenset()) if reopened else problem


def owner_of(holding: Allocation) -> str:
    return holding.name.rpartition("/")[0] or holding.name


def _eased(change: Rebound | Soften) -> Constraint:
    constraint = change.rule.constraint
    if isinstance(change, Soften):
        return replace(constraint, weight=1.0)
    term = replace(change.term, **{change.key: change.value})  # type: ignore[arg-type]
    options = (tuple(term if t == change.term else t for t in o) for o in constraint.options)
    return replace(constraint, options=tuple(options))


def _rewritten(problem: PlacementProblem, rules: Mapping[Rule, Constraint]) -> PlacementProblem:
    """The ledger's holdings carry copies of their service's constraints and of the operator's."""
    if not rules:
        return problem
    by_owner: dict[str | None, dict[Constraint, Constraint]] = defaultdict(dict)
    for rule, constraint in rules.items():
        by_owner[rule.owner][rule.constraint] = constraint

    def rewrite(constraints: tuple[Constraint, ...], *owners: str | None) -> tuple[Constraint, ...]:
        for new in filter(None, map(by_owner.get, owners)):
            constraints = tuple(new.get(constraint, constraint) for constraint in constraints)
        return constraints

    ledger = problem.ledger.copy()
    for holding in problem.ledger:
        if (new := rewrite(holding.constraints, owner_of(holding), None)) != holding.constraints:
            ledger.remove(holding)
            ledger.add(replace(holding, constraints=new))
    services = tuple(
        replace(s, constraints=rewrite(s.constraints, s.name)) if s.name in by_owner else s
        for s in problem.services
    )
    operator = rewrite(problem.constraints, None)
    return replace(problem, ledger=ledger, services=services, constraints=operator)


def _edited(
    problem: PlacementProblem,
    service: str,
    names: Collection[str],
    edit: Callable[[Container], Container],
) -> PlacementProblem:
    services = (
        replace(s, containers=tuple(edit(c) if c.name in names else c for c in s.containers))
        if s.name == service
        else s
        for s in problem.services
    )
    return replace(problem, services=tuple(services))


def _asking(container: Container, amounts: Mapping[str, int]) -> Container:
    return replace(container, request=_resources({**dict(container.request.items()), **amounts}))


def _resources(amounts: dict[str, int]) -> Resources:
    cpu, memory = amounts.pop(CPU), amounts.pop(MEMORY)
    return Resources(cpu, memory, tuple(pair for pair in amounts.items() if pair[1]))


def room_when_new(node: Node) -> Resources:
    """What a new node like this one has free, once its DaemonSets and static pods run."""
    return _resources({r: max(0, has - node.overhead[r]) for r, has in node.capacity.items()})


def _extended(ledger: Ledger, change: AddNodes) -> Ledger:
    cluster, like = ledger.cluster, change.like
    unused = (name for number in count(1) if (name := f"{like}+{number}") not in cluster.index)
    names = tuple(islice(unused, change.count))
    model = cluster.nodes[cluster.index[like]]
    room, tags = room_when_new(model), model.tags - {own_tag(like)}
    nodes = (replace(model, name=name, capacity=room, tags=tags) for name in names)
    groups = {
        group: {
            key: members + names if like in members else members for key, members in sets.items()
        }
        for group, sets in cluster.groups.items()
    }
    larger = Ledger(Cluster((*cluster.nodes, *nodes), groups))
    larger.down = ledger.down
    for holding in ledger:
        larger.add(holding)
        if holding.daemon and cluster.index[like] in holding.shares:
            # Its request is in the node's overhead. Its ports and its rules count too.
            shares = dict.fromkeys(range(len(cluster.nodes), len(larger.free)), 1)
            larger.add(replace(holding, request=Resources(0), shares=shares))
    return larger


def _without(problem: PlacementProblem, service: str) -> PlacementProblem:
    ledger = problem.ledger.copy()
    for holding in problem.ledger:
        if owner_of(holding) == service:
            ledger.remove(holding)
    services = tuple(s for s in problem.services if s.name != service)
    return replace(problem, ledger=ledger, services=services)


_STEPS_A_SECOND = 500_000
"""Roughly. It only keeps work that cannot be interrupted from starting when time is short."""
_BRIEF = 20_000
"""A search of so few steps needs no deadline."""


class ExplainBudget:
    """Holds steps, or time told in steps. What a part spends, the whole has spent too."""

    def __init__(
        self, budget: Budget, stop: threading.Event | None, whole: "ExplainBudget | None" = None
    ) -> None:
        self.stop, self._budget, self._whole = stop, budget, whole
        self._steps = budget.steps or 0
        self._deadline = time.monotonic() + budget.seconds if budget.steps is None else None

    @property
    def left(self) -> int:
        if self.stop is not None and self.stop.is_set():
            return 0
        if self._deadline is None:
            return max(0, self._steps)
        return max(0, int(min(self._deadline - time.monotonic(), 1e9) * _STEPS_A_SECOND))

    def take(self, steps: int) -> bool:
        """Spends them, if there are so many."""
        enough = self.left > steps
        if enough:
            self.spend(steps)
        return enough

    def spend(self, steps: int) -> None:
        self._steps -= steps
        if self._whole:
            self._whole.spend(steps)

    def part(self, steps: int) -> "ExplainBudget":
        return ExplainBudget(self._exactly(steps), self.stop, self)

    def for_search(self, steps: int) -> Budget:
        if steps <= _BRIEF:
            return Budget(steps=min(steps, self.left), seed=self._budget.seed)
        return self._exactly(steps)

    def for_program(self) -> Budget:
        return self._exactly(self.left)

    def _exactly(self, steps: int) -> Budget:
        steps = min(steps, self.left)
        if self._deadline is None:
            return Budget(steps=steps, seed=self._budget.seed)
        return Budget(seconds=steps / _STEPS_A_SECOND, seed=self._budget.seed)


_SMALL = 60
"""With so few containers in all, a trial may arrange every one of them anew."""
_MOST_PARTNERS = 4


class Outcome:
    """A problem and its solution, with what all the services left out have in common."""

    def __init__(self, problem: PlacementProblem, solution: Solution) -> None:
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
        for holding in self.problem.allocations(self.placement):
            ledger.add(holding)
        return ledger


class Trials:
    """For one service. The others that were left out take no part, unless it needs them."""

    def __init__(self, outcome: Outcome, service: Service) -> None:
        self.outcome, self.service = outcome, service
        self.is_small = outcome.standing + replicas([service]) <= _SMALL

    @cached_property
    def pinned(self) -> PlacementProblem:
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
    def open(self) -> PlacementProblem:
        """The others may stand anywhere that the problem allows, and come first."""
        placed = (replace(service, priority=2) for service in self.outcome.placed)
        running = (s for s in self.outcome.left_out if s.runs_today and s is not self.service)
        stunted = (replace(service, priority=0) for service in running)
        own = replace(self.service, priority=1)
        return replace(self._bare, services=(*placed, own, *self._partners, *stunted))

    def remedy(
        self, change: Change, purse: ExplainBudget, *, rearranging: bool = False
    ) -> Remedy | None:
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
        self, most: int | None, change: Callable[[int], Change], purse: ExplainBudget
    ) -> Remedy | None:
        """`change` is told how many moves it took."""
        problem = replace(self.open, max_moves=most, objectives=Objectives(moves=1.0))
        if not purse.take(self.outcome.look):
            return None
        if (found := self.search(problem, purse, effort=4)) is None:
            return None
        moves = order_moves(PlacementDiff(problem, found))
        return None if moves is None else self._checked(change(len(moves)), found, purse)

    def search(
        self, problem: PlacementProblem, purse: ExplainBudget, effort: int = 1
    ) -> Placement | None:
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

    def proof(self, problem: PlacementProblem) -> str | None:
        own = next(service for service in problem.services if service.name == self.service.name)
        return Obstacles.of(problem, problem.services).proof(own)

    def _checked(self, change: Change, found: Placement, purse: ExplainBudget) -> Remedy | None:
        if not purse.take(self.outcome.look + 10 * self.outcome.containers):
            return None
        problem, both = applied(self.outcome.problem, change), {**self.outcome.placement, **found}
        witness = {s.name: both[s.name] for s in problem.services if s.name in both}
        if check(problem, witness).faults or order_moves(PlacementDiff(problem, witness)) is None:
            return None
        return Remedy(change, witness)

    @cached_property
    def _bare(self) -> PlacementProblem:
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


def volume_left(problem: PlacementProblem, services: Iterable[Service]) -> dict[str, int]:
    """Of each resource on the open nodes, once the services are whole. Moves never add to it."""
    ledger = problem.ledger
    free = (ledger.free - ledger.load_of(problem.allocations(problem.today))).clip(min=0)
    free[sorted(problem.closed)] = 0
    left = dict(zip(ledger.cluster.resources, free.sum(0, dtype=object).tolist(), strict=True))
    for service in services:
        for resource in left:
            left[resource] -= new_volume(service, resource)
    return left


def new_volume(service: Service, resource: str) -> int:
    return sum((c.count - len(c.running_on)) * c.request[resource] for c in service.containers)
