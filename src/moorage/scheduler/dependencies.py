"""Dependencies: holds work back until all that it comes `after` has succeeded."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

from moorage.model.attempt import State
from moorage.model.reason_types import DependencyFailed
from moorage.model.work import Service
from moorage.placement.problem import PlacementProblem, Solution


@dataclass(slots=True, eq=False)
class _Waiter:
    needs: list[str]
    missing: set[str]
    release: Callable[[], None]
    skip: Callable[[DependencyFailed], None]


class DependencyTracker:
    """Releases work when its dependencies have succeeded, and skips it when one has failed.

    The callbacks run only from `settle`, so a long chain of them needs no deep recursion.
    """

    def __init__(self, listener: "DependencyTracker | None" = None) -> None:
        """A dependency that is met here is met for the listener too."""
        self._listener = listener
        self._met: set[str] = set()
        self._failures: dict[str, DependencyFailed] = {}
        self._waiters: dict[str, _Waiter] = {}
        self._dependents: dict[str, dict[str, None]] = {}
        """For each dependency, the names of all and only the waiters that have it."""
        self._decided: deque[tuple[_Waiter, DependencyFailed | None]] = deque()
        """The former waiters whose callback `settle` has yet to call."""

    def hold(
        self,
        name: str,
        after: Iterable[str],
        release: Callable[[], None],
        skip: Callable[[DependencyFailed], None],
    ) -> None:
        """Have `settle` call either `release`, or `skip` with the reason, exactly once."""
        needs = sorted(after)
        waiter = _Waiter(needs, set(needs) - self._met, release, skip)
        failure = next((self._failures[n] for n in needs if n in self._failures), None)
        if failure or not waiter.missing:
            self._decided.append((waiter, failure))
            return
        self._waiters[name] = waiter
        for need in needs:
            self._dependents.setdefault(need, {})[name] = None

    def meet(self, need: str) -> None:
        if self._listener:
            self._listener.meet(need)
        if need in self._met:
            return
        self._met.add(need)
        for name in self._dependents_of(need):
            self._waiters[name].missing.discard(need)
            if not self._waiters[name].missing:
                self._decided.append((self._remove(name), None))

    def fail(self, need: str, state: State) -> None:
        """Skip all that waits and has this dependency, even if it was met: a service can die."""
        reason = self._failures.setdefault(need, DependencyFailed(need, state))
        for name in self._dependents_of(need):
            self._decided.append((self._remove(name), reason))

    def forget(self, name: str) -> None:
        """Drop work that waits no longer, and on which no later work will depend."""
        if self._listener:
            self._listener.forget(name)
        if name in self._waiters:
            self._remove(name)
        self._met.discard(name)
        self._failures.pop(name, None)

    def settle(self) -> None:
        while self._decided:
            waiter, reason = self._decided.popleft()
            if reason is None:
                waiter.release()
            else:
                waiter.skip(reason)
        if self._listener:
            self._listener.settle()

    def missing(self, name: str) -> list[str]:
        return sorted(self._waiters[name].missing) if name in self._waiters else []

    def is_awaited(self, need: str) -> bool:
        return any(need in self._waiters[name].missing for name in self._dependents.get(need, ()))

    def _dependents_of(self, need: str) -> list[str]:
        return list(self._dependents.get(need, ()))

    def _remove(self, name: str) -> _Waiter:
        waiter = self._waiters.pop(name)
        for need in set(waiter.needs):
            del self._dependents[need][name]
            if not self._dependents[need]:
                del self._dependents[need]
        return waiter


def place_in_order(
    problem: PlacementProblem, place: Callable[[PlacementProblem], Solution]
) -> Solution:
    """A solution in which no service is placed while one that it comes after is left out."""
    solution = place(problem)
    if not _orphans(problem.services, solution):
        return solution
    # Either what they come after goes first, or they stay out. Neither way is known to be best.
    ways = [
        _without_orphans(replace(problem, services=tuple(_ranked(problem.services))), place, {}),
        _without_orphans(problem, place, _orphans(problem.services, solution)),
    ]
    levels = sorted({service.priority for service in problem.services}, reverse=True)

    def left_out(way: Solution) -> list[int]:
        missing = Counter(s.priority for s in problem.services if s.name in way.unplaced)
        return [missing[level] for level in levels]

    return replace(min(ways, key=left_out), proved=False, gap=None)


def before_all_jobs(services: Sequence[Service]) -> list[Service]:
    """Those that a run places before its first job starts."""
    first: dict[str, Service] = {}
    for service in _prerequisites_first(services):
        if service.submit == 0 and all(name in first for name in service.after):
            first[service.name] = service
    return list(first.values())


def _without_orphans(
    problem: PlacementProblem,
    place: Callable[[PlacementProblem], Solution],
    dropped: Mapping[str, str],
) -> Solution:
    """`dropped` has, for each service that stays out, the one that it comes after."""
    while True:
        kept = tuple(service for service in problem.services if service.name not in dropped)
        solution = place(replace(problem, services=kept))
        reasons = {name: _lack(need, solution) for name, need in dropped.items()}
        solution = replace(solution, unplaced={**solution.unplaced, **reasons})
        if not (orphans := _orphans(problem.services, solution)):
            return solution
        dropped = {**dropped, **orphans}


def _lack(need: str, solution: Solution) -> str:
    why = "and no room was found for both" if need in solution.placement else "which is left out"
    return f"comes after {need}, {why}"


def _orphans(services: Sequence[Service], solution: Solution) -> Mapping[str, str]:
    """Each placed service that can never start, and what it lacks. One that runs today has."""
    return {
        service.name: name
        for service in services
        for name in service.after
        if name in solution.unplaced and name not in solution.placement
        if service.name in solution.placement and not service.runs_today
    }


def _ranked(services: Sequence[Service]) -> list[Service]:
    """The same, with each one's priority just above those of all that come after it."""
    priority = {service.name: service.priority * len(services) for service in services}
    for service in reversed(_prerequisites_first(services)):
        for name in priority.keys() & service.after:
            priority[name] = max(priority[name], priority[service.name] + 1)
    return [replace(service, priority=priority[service.name]) for service in services]


def _prerequisites_first(services: Sequence[Service]) -> list[Service]:
    by_name = {service.name: service for service in services}
    order = TopologicalSorter({service.name: service.after for service in services}).static_order()
    return [by_name[name] for name in order if name in by_name]
