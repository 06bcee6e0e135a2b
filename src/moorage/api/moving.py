"""What `plan` makes of drains and of shrinking, and the moves by the names that users know."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from moorage.model.plan import NamedMove
from moorage.model.policy import Objectives
from moorage.model.wording import plural, some
from moorage.placement.anchors import Anchors
from moorage.placement.checker import check
from moorage.placement.placers import Placer
from moorage.placement.problem import Move, Problem, Solution, is_whole
from moorage.placement.spreads import spreads_of, with_spreads_kept
from moorage.scheduler.precedence import place_in_order
from moorage.search.budget import Budget

_FIRST_PART = 0.1
"""The part of the time for a first try at what must be settled before nodes are saved."""
_LAST_PART = 0.2
"""The least part of the time that a search gets when an earlier one has used the rest."""
_MOST_KEPT = 5
_FEW_MOVES = Objectives(violations=1, moves=1_000)


@dataclass(frozen=True)
class Answer:
    problem: Problem
    """The one that the solution is of, less the containers that cannot move."""
    partial: Solution
    """Of that problem."""
    solution: Solution
    """Of the whole problem."""
    notes: tuple[str, ...] = ()
    drained: frozenset[int] = frozenset()


def solve(problem: Problem, placer: Placer, budget: Budget, *, others_wait: bool) -> Answer:
    """A solution without moves that serve nothing. `others_wait` if work outside it has no place.

    No node is given back while work waits, and a drain is carried out whole or not at all.
    """
    solver = _Solver(placer, budget)
    shrinks = problem.shrink and bool(problem.today)
    answer = _shrunk(problem, solver, others_wait) if shrinks else solver.solve(problem)
    if answer.solution.undrained and answer.solution.moves:
        answer = _without_moves(problem, answer, solver)
    if not (others_wait or answer.solution.unplaced):
        return answer
    notes = answer.notes
    if problem.shrink:
        notes += ("No node is given back while some work has no place.",)
    return replace(answer, solution=replace(answer.solution, removable=()), notes=notes)


class _Solver:
    """Several searches that share one budget."""

    def __init__(self, placer: Placer, budget: Budget) -> None:
        self._placer, self._budget, self._spent = placer, budget, 0.0
        self.was_cut_short = False
        """True if the last search may have done better with more time."""

    def solve(self, problem: Problem, part: float = 1.0) -> Answer:
        left = max(self._budget.seconds - self._spent, self._budget.seconds * _LAST_PART)
        budget, began = replace(self._budget, seconds=left * part), perf_counter()
        anchors = Anchors(problem)
        partial = place_in_order(anchors.problem, lambda each: self._placer(each, budget, None))
        self._spent += (seconds := perf_counter() - began)
        self.was_cut_short = budget.steps is None and seconds >= budget.seconds / 2
        solution = anchors.restored(partial)
        drained = problem.closed.difference(solution.undrained)
        return Answer(anchors.problem, partial, solution, drained=drained)


def _shrunk(problem: Problem, solver: _Solver, others_wait: bool) -> Answer:
    """What has to be mended, drained or placed comes first, and may narrow a spread. Saving nodes
    may not."""
    waiting = not all(is_whole(service, problem.today) for service in problem.services)
    if not (others_wait or waiting or problem.closed or check(problem, problem.today).unmended):
        return _with_notes(problem, solver.solve(with_spreads_kept(problem, problem.today)))
    needs = replace(problem, shrink=False, objectives=_FEW_MOVES)
    first = solver.solve(needs, _FIRST_PART)
    if (first.solution.unplaced or first.solution.undrained) and solver.was_cut_short:
        first = solver.solve(needs)
    first = replace(first, solution=replace(first.solution, proved=False, gap=None))
    if others_wait or first.solution.unplaced or first.solution.undrained:
        return first
    second = solver.solve(with_spreads_kept(problem, first.solution.placement))
    before, after = first.solution, second.solution
    if after.unplaced or after.undrained or len(after.faults) > len(before.faults):
        return first
    return _with_notes(problem, second)


def _with_notes(problem: Problem, answer: Answer) -> Answer:
    return replace(answer, notes=(*_gathered(problem, answer), *_kept(problem)))


def _gathered(problem: Problem, answer: Answer) -> Iterator[str]:
    """Names the services with a spread that end on one node, and do not stand so today."""

    def nodes(layout: Mapping[str, tuple[int, ...]]) -> int:
        return len(set().union(*layout.values()))

    gathered = [
        s.name
        for s in problem.services
        if any(spreads_of(problem, s))
        and nodes(answer.solution.placement[s.name]) == 1 < nodes(problem.today[s.name])
    ]
    if gathered:
        yield f"All replicas of {some(gathered)} end on one node, and would fail together."


def _kept(problem: Problem) -> Iterator[str]:
    """Says why the first few nodes could not be given back however much room there were."""
    cluster = problem.ledger.cluster
    why = {node.name: f", as {node.kept}" for node in cluster.nodes if node.kept}
    for container in (
        c for s in problem.services for c in s.containers if c.stays and not c.ambient
    ):
        drain = " (`--drain` would move it)" * container.moves_if_drained
        for name, node in zip(container.names, container.running_on, strict=True):
            why.setdefault(node, f": {name} stays{drain}, as {container.stays}")
    for node in sorted(why, key=cluster.index.__getitem__)[:_MOST_KEPT]:
        yield f"{node} is kept{why[node]}."
    if len(why) > _MOST_KEPT:
        yield f"Such reasons keep {plural(len(why), 'node')} in all."


def _without_moves(problem: Problem, failed: Answer, solver: _Solver) -> Answer:
    still = solver.solve(replace(problem, max_moves=0, shrink=False))
    note = "No moves are listed, because the drain cannot be completed."
    if possible := sorted(failed.drained - still.drained):
        names = some(problem.ledger.cluster.nodes[node].name for node in possible)
        note += f" A drain of just {plural(len(possible), 'other node')} ({names}) would work."
    solution = replace(still.solution, undrained=failed.solution.undrained, proved=False, gap=None)
    return replace(still, solution=solution, notes=(note,))


def named_moves(problem: Problem, moves: Sequence[Move]) -> Iterator[NamedMove]:
    """A replica that has a name of its own, as a pod does, moves under that."""
    nodes = problem.ledger.cluster.nodes
    moving = {move.container for move in moves}
    replicas: dict[tuple[str, str], list[str]] = defaultdict(list)
    for service in problem.services if moves else ():
        for container in service.containers:
            if (entry := f"{service.name}/{container.name}") in moving:
                for name, node in zip(container.names, container.running_on, strict=False):
                    replicas[entry, node].append(name)
    for move in moves:
        name, source, target = move.container, nodes[move.source].name, nodes[move.target].name
        if there := replicas[move.container, source]:
            replicas[move.container, target].append(name := there.pop())
        yield NamedMove(name, source, target)


def cautions_for(moves: Sequence[NamedMove], cautions: Mapping[str, str]) -> Iterator[str]:
    concerned: dict[str, dict[str, None]] = defaultdict(dict)
    for move in moves:
        if caution := cautions.get(move.container):
            concerned[caution][move.container] = None
    return (caution.replace("{}", some(names)) for caution, names in concerned.items())
