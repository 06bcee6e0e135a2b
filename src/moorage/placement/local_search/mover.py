"""Finds a good node for one container, by a move or a swap, and takes it there."""

from array import array
from collections.abc import Sequence

from moorage.placement import encoding as numbers
from moorage.placement.local_search.feasible_nodes import ANYWHERE, FeasibleNodes
from moorage.placement.local_search.state import State
from moorage.search.rng import Rng
from moorage.search.tables import Rows

_NOWHERE = numbers.NOWHERE
_NOBODY = -1
_ANYWHERE = ANYWHERE
_SAMPLE = 32  # Nodes that are priced for a container.
_LOOKS = 60_000  # Nodes that a whole crowd may look at for its first seats.
_SIEVE = 32  # Nodes that may be passed over for each of them.
_GUIDED_SAMPLE = 8  # Nodes that are priced where a rule says which may help.
_SIDEWAYS_ODDS = 4  # One move in so many may tie,
_UPHILL_ODDS = 64  # and one in so many is made at any price.

# Prices: beyond that of any rule, below that of any hard rule, and lost in rounding.
_AVERSION = 1e6
_TOLERABLE = 1e-3
_ROUNDING = 1e-10


class Mover:
    """`holders` has the containers that each counter counts."""

    def __init__(self, state: State, holders: Rows, havens: FeasibleNodes, chance: Rng) -> None:
        self._state, self._census, self._loads = state, state.census, state.loads
        self._holders, self._chance = holders, chance
        self._open = array("i", range(self._census.nodes))
        self.is_open = array("i", [1]) * self._census.nodes
        self._opened, self._cursor = self._census.nodes, 0
        self._haven, self._havens = array("i", havens.of_kind), Rows(havens.nodes)
        self._in_haven = array("B", havens.flags)
        self._haven_cursor = array("i", [0]) * len(havens.nodes)
        self.exploring = True  # Otherwise it only descends, and takes every move that ties.

    def confine(self, nodes: Sequence[int]) -> None:
        """Lets containers go only to these nodes. With none, nothing can be seated."""
        self._opened, self._cursor = len(nodes), 0
        for node in range(self._census.nodes):
            self.is_open[node] = False
        for at in range(self._opened):
            other = self._chance.below(at + 1)
            self._open[at] = self._open[other]
            self._open[other] = nodes[at]
            self.is_open[nodes[at]] = True

    def seat(self, container: int, crowd: int) -> None:
        """Puts it on the cheapest node of a sample, and among equals on the emptiest.

        The smaller the `crowd` that is being seated, the larger the sample. So a cluster that is
        filled a few services at a time stays even, and has good places left when it is nearly full.
        """
        sample = max(_SAMPLE, _LOOKS // crowd)
        kind, best, cheapest, lightest = self._census.kind[container], _NOWHERE, 0.0, 0.0
        for looked in range(min(self._opened, sample + 3 * _SAMPLE)):
            if looked >= sample and cheapest < _TOLERABLE:
                break
            node = self._next_for(kind)
            # A rule that asks for many neighbors would otherwise pile them all on a few nodes.
            price = _AVERSION * self._loads.overdraft_price(node, kind, _NOBODY)
            if self._is_barred(container, node):
                price += _AVERSION
            load = self._loads.fullness(node, kind)
            emptier = load < lightest or (load == lightest and node < best)
            beaten = price > cheapest or (price == cheapest and not emptier)
            if best == _NOWHERE or not beaten or self._state.welcome[kind]:
                price += self._state.rule_price(container, node)
                if best == _NOWHERE or price < cheapest or (price == cheapest and emptier):
                    best, cheapest, lightest = node, price, load
        self._state.move(container, best)

    def send_away(self, container: int, lacking: int) -> bool:
        """Tries a sample of nodes: if a resource is `lacking`, those with some of it left first."""
        self._lift(container)
        sample = 1 if self._reckless else _SAMPLE
        for ahead in range(min(self._opened, _SAMPLE * _SIEVE), 0, -1):
            node = self._next_for(self._census.kind[container])
            self._state.effort += 1
            roomy = (
                lacking == _NOBODY or self._loads.free[node * self._loads.resources + lacking] > 0
            )
            if roomy or ahead <= sample:
                self._consider(node)
                sample -= 1
                if sample == 0 or self._price < -_ROUNDING:
                    break
        return self._drop()

    def send_near(self, container: int, counter: int, anchor: int) -> bool:
        """Tries nodes that share a set with the anchor or, without one, with any holder."""
        self._lift(container)
        for _ in range(min(self._holders.length(counter), _GUIDED_SAMPLE) + 1):
            node = anchor
            if anchor == _NOWHERE and self._holders.length(counter):
                node = self._census.node[self._draw(self._holders, counter)]
            row = self._census.sets_row(counter, node)
            if node != _NOWHERE and self._census.sets.length(row):
                self._consider(self._draw(self._census.members, self._draw(self._census.sets, row)))
        return self._drop()

    def send_home(self, container: int) -> bool:
        """Tries a displaced container's home, where one of its own kind may simply give way."""
        home, here = self._state.home[container], self._census.node[container]
        twin = self._state.head[home]
        while twin != _NOBODY:
            if (
                self._census.kind[twin] == self._census.kind[container]
                and self._state.home[twin] != home
            ):
                self._state.move(container, home)
                self._state.move(twin, here)
                return True
            twin = self._state.after[twin]
        self._lift(container)
        return self._drop()

    def _lift(self, container: int) -> None:
        """Takes a container out of the census, to price other nodes for it, its home first."""
        self._lifted, self._source = container, self._census.node[container]
        self._census.leave(container)
        self._relief = self._state.rule_price(container, self._source)
        self._goal, self._partner = _NOWHERE, _NOBODY
        self._price = self._highest_price()
        self._reckless = self._price == _AVERSION
        if container >= self._state.new:
            self._consider(self._state.home[container])

    def _highest_price(self) -> float:
        """What a move may cost. Weights cannot tilt one that trades a fault for its like."""
        if not self.exploring:
            return _ROUNDING
        luck = self._chance.below(_UPHILL_ODDS)
        if luck == 0:
            return _AVERSION
        return _TOLERABLE if luck % _SIDEWAYS_ODDS == 0 else -_ROUNDING

    def _drop(self) -> bool:
        """Makes the best move or swap that was considered, if any, and says whether it paid."""
        self._census.enter(self._lifted, self._source)
        if self._goal == _NOWHERE:
            return False
        self._state.move(self._lifted, self._goal)
        if self._partner != _NOBODY:
            self._state.move(self._partner, self._source)
        return self._price < -_ROUNDING

    def _consider(self, node: int) -> None:
        """Prices the lifted container's move to the node, and its swap with each resident.

        Resources are cheap to price, so they go first, and rule out most swaps.
        """
        kind = self._census.kind[self._lifted]
        if node == self._source or not self.is_open[node] or self._is_barred(self._lifted, node):
            return
        hope = beside_stranger = -self._relief
        price = self._trade_price(node, _NOBODY)
        if price + hope < self._price or self._state.welcome[kind]:
            arrival = self._state.rule_price(self._lifted, node)
            self._offer(node, _NOBODY, price + arrival - self._relief)
            hope, beside_stranger = hope + min(arrival, 0.0), hope + arrival
        partner = self._state.head[node] if self.is_open[self._source] else _NOBODY
        while partner != _NOBODY:
            other = self._census.kind[partner]
            if partner < self._state.movable and other != kind:
                price = self._trade_price(node, other)
                at_best = hope if self._state.may_concern(kind, other) else beside_stranger
                if price + at_best < self._price:
                    self._consider_swap(node, partner, price)
            partner = self._state.after[partner]
            self._state.effort += 4

    def _trade_price(self, node: int, other: int) -> float:
        kind = self._census.kind[self._lifted]
        there = self._loads.price(node, kind, other)
        return there + self._loads.price(self._source, other, kind)

    def _consider_swap(self, node: int, partner: int, price: float) -> None:
        """The swap must pay on the lifted container's side alone. A partner has its own turn."""
        if self._is_barred(partner, self._source):
            return
        self._census.leave(partner)
        price += self._state.rule_price(self._lifted, node) - self._relief
        if price < self._price:
            price -= self._state.rule_price(partner, node)
            self._census.enter(self._lifted, node)
            self._offer(node, partner, price + self._state.rule_price(partner, self._source))
            self._census.leave(self._lifted)
        self._census.enter(partner, node)

    def _offer(self, node: int, partner: int, price: float) -> None:
        if price < self._price:
            self._goal, self._partner, self._price = node, partner, price

    def _is_barred(self, container: int, node: int) -> bool:
        """What runs may go on missing a rule where it is."""
        haven = self._haven[self._census.kind[container]]
        if haven == _ANYWHERE or node == self._state.home[container]:
            return False
        return not self._in_haven[haven * self._census.nodes + node]

    def _next_for(self, kind: int) -> int:
        """An open node: one of the kind's haven, if it has one and such a node soon comes up."""
        if self._haven[kind] != _ANYWHERE:
            for _ in range(_SIEVE):
                node = self._next_in(self._haven[kind])
                if self.is_open[node]:
                    return node
        return self._next_node()

    def _next_in(self, haven: int) -> int:
        """The nodes of a haven have a shuffled round of their own."""
        at = self._havens.start[haven] + self._haven_cursor[haven]
        self._haven_cursor[haven] = (self._haven_cursor[haven] + 1) % self._havens.length(haven)
        other = at + self._chance.below(self._havens.start[haven + 1] - at)
        node = self._havens.items[other]
        self._havens.items[other], self._havens.items[at] = self._havens.items[at], node
        return node

    def _next_node(self) -> int:
        """The open nodes come in a shuffled round, so that a rare good one is never missed."""
        self._cursor = self._cursor + 1 if self._cursor + 1 < self._opened else 0
        other = self._cursor + self._chance.below(self._opened - self._cursor)
        if self._opened > _SAMPLE:
            self._open[self._cursor], self._open[other] = (
                self._open[other],
                self._open[self._cursor],
            )
        return self._open[self._cursor]

    def _draw(self, rows: Rows, row: int) -> int:
        return rows.items[rows.start[row] + self._chance.below(rows.length(row))]
