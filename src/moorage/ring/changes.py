"""Random changes to a ring's members and order."""

import random
from collections.abc import Callable

from moorage.ring.fabric import Fabric


class Changes:
    """Each gives a new list, and leaves `ring` as it is."""

    def __init__(self, fabric: Fabric, seed: int) -> None:
        self._random = random.Random(seed).random
        self._site: list[int] = fabric.site.tolist()
        self._nodes = [node for kind in fabric.kinds() for node in kind]
        self.ring: list[int] = []
        self._outside: list[int] = []
        self._borders: list[int] = []
        self._kinds: list[Callable[[], list[int]]] = [
            *(self._reverse, self._shift, self._trade),
            *(self._admit, self._dismiss, self._replace),
        ]

    def start_from(self, ring: list[int]) -> None:
        members, site = set(ring), self._site
        self.ring = ring
        self._outside = [node for node in self._nodes if node not in members]
        self._borders = [at for at, node in enumerate(ring) if site[node] != site[ring[at - 1]]]

    def any(self) -> list[int]:
        """It may be empty, or the same."""
        return self._kinds[self._below(len(self._kinds))]()

    def _below(self, bound: int) -> int:
        return int(self._random() * bound)

    def _cut(self) -> int:
        """Half are where the ring passes from one site to another."""
        if self._borders and self._random() < 0.5:
            return self._borders[self._below(len(self._borders))]
        return self._below(len(self.ring))

    def _split(self) -> tuple[list[int], list[int]]:
        """A stretch, which is often short, and the rest from its end on."""
        ring, start = self.ring, self._cut()
        length = 1 + self._below(2) if self._random() < 0.6 else (self._cut() - start) % len(ring)
        turned = ring[start:] + ring[:start]
        return turned[:length], turned[length:]

    def _newcomers(self) -> list[int]:
        """One node, more likely a fast one, and at times others of its site."""
        if not self._outside:
            return []
        first = self._outside[int(self._random() ** 2 * len(self._outside))]
        if self._random() < 0.8:
            return [first]
        fellows = [node for node in self._outside if self._site[node] == self._site[first]]
        return fellows[: 1 + int(self._random() ** 2 * len(fellows))]

    def _reverse(self) -> list[int]:
        stretch, rest = self._split()
        return stretch[::-1] + rest

    def _shift(self) -> list[int]:
        stretch, rest = self._split()
        gap = self._below(len(rest))
        return rest[:gap] + (stretch if self._below(2) else stretch[::-1]) + rest[gap:]

    def _trade(self) -> list[int]:
        ring, one, other = self.ring.copy(), self._cut() - self._below(2), self._cut()
        ring[one], ring[other] = ring[other], ring[one]
        return ring

    def _admit(self) -> list[int]:
        gap = self._cut()
        return self.ring[:gap] + self._newcomers() + self.ring[gap:]

    def _dismiss(self) -> list[int]:
        return self._split()[1]

    def _replace(self) -> list[int]:
        return self._newcomers() + self._split()[1]
