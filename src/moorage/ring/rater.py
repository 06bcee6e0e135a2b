"""The compiled pacer, for drafts."""

import math
from collections.abc import Sequence

import numpy as np

from moorage.ring.fabric import Draft, Fabric
from moorage.ring.pacer import Pacer

_ROUNDS, _TOLERANCE = 2_000, 1e-6


class Rater:
    """After each question, `pacer` holds the routes and rates of the answer."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric, self.pacer = fabric, Pacer(fabric)
        self._order, self._pick = np.asarray(self.pacer.order), np.asarray(self.pacer.pick)
        self._pinned, self._pinned_to = (
            np.asarray(self.pacer.pinned),
            np.asarray(self.pacer.pinned_to),
        )

    def lay(self, draft: Draft) -> None:
        """Its picks stay pinned until the next draft is laid."""
        size = len(draft.order)
        self._order[:size] = draft.order
        if self.fabric.meshed:
            self._pinned_to[:] = -1
            if draft.picks:
                order = self._order[:size]
                pins = np.c_[2 * order, 2 * order + 1].ravel()
                self._pinned[pins] = draft.picks
                self._pinned_to[pins] = np.c_[np.roll(order, -1), np.roll(order, 1)].ravel()
        self.pacer.lay(size)

    def laid(self, order: Sequence[int]) -> Draft:
        """The ring that was laid last, with the routes that it took."""
        return Draft(order, self._pick[: 2 * len(order) * (len(order) > 1)].tolist())

    def fair(self, draft: Draft) -> float:
        self.lay(draft)
        return self.pacer.fair()

    def prices(self, draft: Draft) -> np.ndarray:
        """What more bandwidth on each channel would be worth to this ring."""
        prices = np.asarray(self.pacer.price)
        prices[:] = 0
        self.lay(draft)
        self.pacer.tuned(_ROUNDS, _TOLERANCE, math.inf)
        return prices.copy()

    def best(self, draft: Draft, cutoff: float = math.inf) -> float:
        """Its step at the best rates. It may be given as infinite if it is above `cutoff`."""
        # Where fair rates are the best, they are exact, and prices only come near them.
        fair = self.fair(draft)
        tuned = self.pacer.tuned(_ROUNDS, _TOLERANCE, cutoff)
        return tuned if tuned < fair else self.pacer.fair()
