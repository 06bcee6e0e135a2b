"""Dependencies: holds work back until all that it comes `after` has succeeded."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from moorage.model.attempt import State
from moorage.model.job_reasons import DependencyFailed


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

    def wait(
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
        for name in list(self._dependents.get(need, ())):
            self._waiters[name].missing.discard(need)
            if not self._waiters[name].missing:
                self._decided.append((self._remove(name), None))

    def fail(self, need: str, state: State) -> None:
        """Skip all that waits and has this dependency, even if it was met: a service can die."""
        reason = self._failures.setdefault(need, DependencyFailed(need, state))
        for name in list(self._dependents.get(need, ())):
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

    def _remove(self, name: str) -> _Waiter:
        waiter = self._waiters.pop(name)
        for need in set(waiter.needs):
            del self._dependents[need][name]
            if not self._dependents[need]:
                del self._dependents[need]
        return waiter
