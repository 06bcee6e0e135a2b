"""Holds work back until what it comes `after` has succeeded."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from moorage.model.attempt import State


@dataclass(slots=True, eq=False)
class _Waiter:
    needs: list[str]
    missing: set[str]
    release: Callable[[], None]
    skip: Callable[[str], None]


class Gate:
    """Verdicts are passed on by `settle`, so a long chain of them needs no deep recursion."""

    def __init__(self, listener: "Gate | None" = None) -> None:
        """What is met here is met for the listener too."""
        self._listener = listener
        self._met: set[str] = set()
        self._failures: dict[str, str] = {}
        self._waiters: dict[str, _Waiter] = {}
        self._followers: dict[str, dict[str, None]] = {}
        self._verdicts: deque[tuple[_Waiter, str | None]] = deque()

    def hold(
        self,
        name: str,
        after: Iterable[str],
        release: Callable[[], None],
        skip: Callable[[str], None],
    ) -> None:
        """Call either `release`, or `skip` with the reason, once."""
        needs = sorted(after)
        waiter = _Waiter(needs, set(needs) - self._met, release, skip)
        failure = next((self._failures[n] for n in needs if n in self._failures), None)
        if failure or not waiter.missing:
            self._verdicts.append((waiter, failure))
            return
        self._waiters[name] = waiter
        for need in needs:
            self._followers.setdefault(need, {})[name] = None

    def meet(self, need: str) -> None:
        if self._listener:
            self._listener.meet(need)
        if need in self._met:
            return
        self._met.add(need)
        for name in self._waiting_on(need):
            self._waiters[name].missing.discard(need)
            if not self._waiters[name].missing:
                self._verdicts.append((self._let_go(name), None))

    def fail(self, need: str, state: State) -> None:
        """Skip all that still waits and names it, even if it had been met: a service can die."""
        how = "was skipped" if state is State.SKIPPED else "did not succeed"
        reason = self._failures.setdefault(need, f"comes after {need}, which {how}")
        for name in self._waiting_on(need):
            self._verdicts.append((self._let_go(name), reason))

    def forget(self, name: str) -> None:
        """It waits no longer, and nothing that is held from now on will come after it."""
        if self._listener:
            self._listener.forget(name)
        if name in self._waiters:
            self._let_go(name)
        self._met.discard(name)
        self._failures.pop(name, None)

    def settle(self) -> None:
        while self._verdicts:
            waiter, reason = self._verdicts.popleft()
            if reason is None:
                waiter.release()
            else:
                waiter.skip(reason)
        if self._listener:
            self._listener.settle()

    def missing(self, name: str) -> list[str]:
        return sorted(self._waiters[name].missing) if name in self._waiters else []

    def is_awaited(self, need: str) -> bool:
        return any(need in self._waiters[name].missing for name in self._followers.get(need, ()))

    def _waiting_on(self, need: str) -> list[str]:
        return list(self._followers.get(need, ()))

    def _let_go(self, name: str) -> _Waiter:
        waiter = self._waiters.pop(name)
        for need in set(waiter.needs):
            del self._followers[need][name]
            if not self._followers[need]:
                del self._followers[need]
        return waiter
