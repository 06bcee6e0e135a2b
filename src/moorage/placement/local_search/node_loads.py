"""What each node has free, the price of overdrawing it, and what its load adds to the cost."""

from array import array
from collections.abc import Sequence

from moorage.placement import encoding as numbers
from moorage.placement.objectives import USEFUL

_NOBODY = -1
_USEFUL_CPU, _USEFUL_MEMORY = USEFUL


class Loads:
    """Where one kind replaces another on a node, either may be nobody."""

    def __init__(self, encoding: numbers.Encoding) -> None:
        self._nodes, self.resources = encoding.free.shape
        self.free = array("q", encoding.free.tobytes())
        self.capacity = array("q", encoding.capacity.tobytes())
        self.demand = array("q", [amount for kind in encoding.kinds for amount in kind.demand])
        self.weight = array("d", [1.0]) * len(self.free)
        self.overdrawn = 0  # Resources, over all nodes.
        # An overdraft of one average request weighs as much as a rule that is missed by one.
        self._unit = array("d", [1.0]) * self.resources
        for resource in range(self.resources):
            asking = [kind for kind in encoding.movers if kind.demand[resource]]
            asked = sum([kind.count * kind.demand[resource] for kind in asking])
            self._unit[resource] = sum([kind.count for kind in asking]) / max(asked, 1)
        self._population = array("i", encoding.busy.tolist())
        self.upkeep_of = array("d", [0.0]) * self._nodes
        self.upkeep = 0.0  # The cost of fragmentation, balance and nodes, once there is a tariff.
        self.care = 0.0  # The weight of upkeep in prices.
        self._has_tariff = False

    def set_tariff(
        self, fragment: float, use: float, level: Sequence[float], slope: Sequence[float]
    ) -> None:
        """A node costs if it is a fragment, if it is in use, and as `free` strays from `level`."""
        self._fragment, self._use, self._level, self._slope = fragment, use, level, slope
        self._has_tariff, self.upkeep = True, 0.0
        for node in range(self._nodes):
            self.upkeep_of[node] = self._upkeep_with(node, _NOBODY, _NOBODY)
            self.upkeep += self.upkeep_of[node]

    def resize(self, node: int, resource: int, change: int) -> None:
        at = node * self.resources + resource
        self.overdrawn -= self.free[at] < 0
        self.free[at] += change
        self.overdrawn += self.free[at] < 0

    def charge(self, node: int, kind: int, sign: int) -> None:
        for resource in range(self.resources):
            self.resize(node, resource, -sign * self.demand[kind * self.resources + resource])
        self._population[node] += sign
        if self._has_tariff:
            self.upkeep -= self.upkeep_of[node]
            self.upkeep_of[node] = self._upkeep_with(node, _NOBODY, _NOBODY)
            self.upkeep += self.upkeep_of[node]

    def is_overdrawn(self, node: int) -> bool:
        for at in range(node * self.resources, (node + 1) * self.resources):
            if self.free[at] < 0:
                return True
        return False

    def price(self, node: int, arriving: int, leaving: int) -> float:
        price = self.overdraft_price(node, arriving, leaving)
        if self.care:
            price += self.care * (self._upkeep_with(node, arriving, leaving) - self.upkeep_of[node])
        return price

    def overdraft_price(self, node: int, arriving: int, leaving: int) -> float:
        price = 0.0
        for resource in range(self.resources):
            at = node * self.resources + resource
            deeper = min(self.free[at], 0) - min(self._left(node, resource, arriving, leaving), 0)
            price += deeper * self._unit[resource] * self.weight[at]
        return price

    def fullness(self, node: int, kind: int) -> float:
        """The share of its scarcest resource that the node would use, with this kind on it."""
        share = 0.0
        for resource in range(self.resources):
            capacity = self.capacity[node * self.resources + resource]
            if capacity:
                share = max(share, 1 - 1.0 * self._left(node, resource, kind, _NOBODY) / capacity)
        return share

    def _left(self, node: int, resource: int, arriving: int, leaving: int) -> int:
        left: int = self.free[node * self.resources + resource]
        if arriving != _NOBODY:
            left -= self.demand[arriving * self.resources + resource]
        if leaving != _NOBODY:
            left += self.demand[leaving * self.resources + resource]
        return left

    def _upkeep_with(self, node: int, arriving: int, leaving: int) -> float:
        cpu, memory = self._left(node, 0, arriving, leaving), self._left(node, 1, arriving, leaving)
        cost = 0.0
        if cpu > 0 and memory > 0 and (cpu < _USEFUL_CPU or memory < _USEFUL_MEMORY):
            cost += self._fragment
        if self._population[node] + (arriving != _NOBODY) > (leaving != _NOBODY):
            cost += self._use
        for resource in range(self.resources):
            at = node * self.resources + resource
            if self._slope[at]:
                astray = self._left(node, resource, arriving, leaving) - self._level[at]
                cost += self._slope[at] * max(astray, -astray)
        return cost
