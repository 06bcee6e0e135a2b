"""When to move a ring's data: only if that pays, and not back and forth."""

import math
from typing import NamedTuple


class Offer(NamedTuple):
    """A move, in seconds."""

    cost: float
    gain: float
    """In each iteration after it."""

    def net(self, remaining: int) -> float:
        return remaining * self.gain - self.cost

    def pays(self, remaining: int) -> bool:
        """The rule of Legrand, Renard, Robert and Vivien."""
        return self.gain > 0 and self.net(remaining) > 0


class Patience:
    """How long a move must have looked worth making, before it is made. Times are iterations.

    The rule takes the present to last. Where a move is outdated before it has paid for itself,
    that was wrong, and from then on a drift must last twice as long as that one did, and as
    long as that move would have taken to pay.
    """

    def __init__(self) -> None:
        self._needed = 0
        self._since: int | None = None
        self._moved_at = 0
        self._paid_at: int | None = None

    def due(self, now: int, offer: Offer) -> int:
        """A move pays now. When to make it, if one does until then."""
        if self._since is None:
            self._since = now
            if self._paid_at is not None and now < self._paid_at:
                lasted = self._needed + now - self._moved_at
                self._needed = max(2 * lasted, self._paid_at - self._moved_at)
            elif self._paid_at is not None and now - self._moved_at > 4 * self._needed:
                self._needed //= 2
            self._paid_at = None
        # By then the drift has cost four times as much as the move would.
        return self._since + min(self._needed, math.ceil(4 * offer.cost / offer.gain))

    def calm(self) -> None:
        """No move pays now."""
        self._since = None

    def moved(self, now: int, offer: Offer) -> None:
        self._since, self._moved_at = None, now
        self._paid_at = now + math.ceil(offer.cost / offer.gain)
