"""The steps of the search: focused moves and swaps, with constraint weighting.

A step seats one container, or picks one thing that is broken and tries to mend it. If no move or
swap pays, the thing's weight rises, until mending it is worth breaking something else.
"""

from array import array
from bisect import bisect_left
from collections.abc import Sequence

import cython

from moorage.placement import encoding as numbers
from moorage.placement.local_search.feasible_nodes import FeasibleNodes
from moorage.placement.local_search.mover import Mover
from moorage.placement.local_search.state import State
from moorage.search.rng import Rng
from moorage.search.tables import Rows

_NOWHERE = numbers.NOWHERE
_NOBODY = -1
_STEP = 32  # The effort of a step, beside the prices that it asks for.
_SLICE = 1_000_000  # Effort between two looks at the clock: some 10 ms.
_RECALL_ODDS = 8  # With too many moves, one step in so many at least takes one back.
_TOURNAMENT = 16
_ROUNDING = 1e-10


class Repair:
    def __init__(self, encoding: numbers.Encoding, seed: int) -> None:
        self.state = State(encoding)
        self._census, self._loads = self.state.census, self.state.loads
        self._chance = Rng(seed)
        holders: list[list[int]] = [[] for _ in encoding.scope_of]
        first = 0
        for kind in encoding.kinds:
            for counter in kind.feeds:
                holders[counter] += range(first, first + kind.count)
            first += kind.count
        self._holders = Rows(holders)
        self._movable_holders = array(
            "i", [bisect_left(row, self.state.movable) for row in holders]
        )
        self._heaviest = max(self.state.given, default=0.0) or 1.0
        self.mover = Mover(self.state, self._holders, FeasibleNodes(encoding), self._chance)
        self.blame = array("i", [0]) * self.state.containers  # How often each was found stuck.
        self.best = array("i", [_NOWHERE]) * self.state.movable
        self.least_cost = 0.0
        self.most_moves = self.state.movable
        self._per_regret, self._per_move, self._floor = 1.0, 0.0, 0.0

    def set_rates(self, per_regret: float, per_move: float, usual: float, floor: float) -> None:
        """What regret and a move cost, beside the `usual` change in upkeep and its lowest sum."""
        self._per_regret, self._per_move, self._floor = per_regret, per_move, floor
        heaviest = max(self.state.given, default=0.0) * per_regret
        self._heaviest = max(heaviest, per_move, usual) or 1.0
        self._tidying = True

    def cost(self) -> float:
        moves = self._per_move * self.state.displaced.size
        return self._per_regret * self.state.regret + moves + self._loads.upkeep

    def reweigh(self, hard: float, soft: float, toll: float, exploring: bool) -> None:
        """Resets all weights. They rise again only while `exploring`.

        A `toll` is the weight of a move in a search for any legal placement, which ignores upkeep.
        """
        self.mover.exploring = exploring
        self._loads.care = soft / self._heaviest if self._tidying and not toll else 0.0
        for at in range(len(self._loads.weight)):
            self._loads.weight[at] = hard
        for container in range(self.state.movable):
            self.state.toll[container] = toll or soft * self._per_move / self._heaviest
        for binding in range(len(self.state.weight)):
            given = self.state.given[binding]
            self.state.weight[binding] = soft * self._stake(binding) if given else hard
        for container in range(self.state.containers):
            self.blame[container] = 0

    def begin(self, queue: Sequence[int], patience: int, polishing: bool) -> None:
        """Sets the goal: to seat the queue and be legal, and if `polishing` to cost the least.

        The search gives up after `patience` steps without progress.
        """
        self._queue, self.seated = queue, 0
        self._patience, self._polishing = patience, polishing
        self._idle, self._fewest = 0, -1
        self.found = False  # Whether `best` holds a legal placement, of `least_cost`.
        self.content = False  # Whether the goal is reached.
        self.finished = False

    def run(self, steps: int) -> int:
        """Takes at most so many steps, in a moment's time, and says how many it took."""
        taken, until = 0, self.state.effort + _SLICE
        with cython.nogil:
            while taken < steps and self.state.effort < until and not self.finished:
                self._step()
                self._review()
                taken += 1
        return taken

    def culprit(self) -> int:
        """A movable container with a part in a fault, or nobody if none is to be had at once."""
        suspect = self._draw_suspect()
        if suspect >= self.state.containers:
            return self._draw_overdrawer(suspect - self.state.containers)
        if suspect < self.state.new:
            return suspect
        node = self._census.node[suspect]
        term = self._draw_term(self._draw_broken(suspect, True), node)
        holder = self._draw_holder(self._census.counter[term], node)
        if holder == _NOBODY and self._census.skew[term] >= 0:
            return self._draw_holder(self._census.counter[term], _NOWHERE)
        return holder

    def _stake(self, binding: int) -> float:
        return self.state.given[binding] * self._per_regret / self._heaviest

    def _step(self) -> None:
        self.state.effort += _STEP
        faults, excess = self.state.faults(), self.state.displaced.size - self.most_moves
        if self.seated < len(self._queue):
            self.mover.seat(self._queue[self.seated], len(self._queue))
            self.seated += 1
        elif excess > 0 and self._chance.below(min(faults, _RECALL_ODDS) + 1) == 0:
            self._recall()
        elif faults:
            suspect = self._draw_suspect()
            if suspect >= self.state.containers:
                self._relieve(suspect - self.state.containers)
            else:
                self._mend(suspect, self._draw_broken(suspect, True))
        elif self._polishing and self.found:
            self._polish()

    def _review(self) -> None:
        """Keeps the placement if it is the best yet, and decides whether to go on."""
        if self.seated < len(self._queue):
            return
        self._idle += 1
        faults = self.state.faults() + max(0, self.state.displaced.size - self.most_moves)
        if faults:
            if not self.found and not 0 <= self._fewest <= faults:
                self._fewest, self._idle = faults, 0
        elif not self.found or self.cost() < self.least_cost - self._noise():
            for container in range(self.state.movable):
                self.best[container] = self._census.node[container]
            self.state.effort += self.state.movable >> 4
            self.found, self.least_cost, self._idle = True, self.cost(), 0
        self.content = self.content or (self.found and not self._polishing)
        self.finished = self.content or self._idle > self._patience

    def _noise(self) -> float:
        """What running sums of floats may be off by."""
        return _ROUNDING * max(self._heaviest, self.least_cost)

    def _recall(self) -> None:
        """Tries to take one move back. If that does not pay, the move weighs more from now on."""
        container = self.state.displaced.items[self._chance.below(self.state.displaced.size)]
        may_return = self.mover.is_open[self.state.home[container]]
        if may_return and not self.mover.send_home(container) and self.mover.exploring:
            self.state.toll[container] += 1.0

    def _relieve(self, node: int) -> None:
        container = self._draw_overdrawer(node)
        if not self.mover.send_away(container, self._draw_shortage(node)) and self.mover.exploring:
            self.blame[container] += 1
            for at in range(node * self._loads.resources, (node + 1) * self._loads.resources):
                self._loads.weight[at] += self._loads.free[at] < 0

    def _polish(self) -> None:
        """Turns to a container that adds to the cost. With none left, the search is over."""
        untidy = self.cost() - self._per_regret * self.state.regret > self._floor + self._noise()
        if (untidy and self._chance.below(2)) or not self._console():
            if untidy:
                self._tidy()
            else:
                self.content = True

    def _console(self) -> bool:
        """Whether there was a container that breaks a soft rule."""
        while self.state.unhappy.size:
            subject = self.state.unhappy.items[self._chance.below(self.state.unhappy.size)]
            binding = self._draw_broken(subject, False)
            if binding != _NOBODY:
                self._mend(subject, binding)
                return True
            self.state.unhappy.discard(subject)
        return False

    def _tidy(self) -> None:
        """Of a few containers, tries one that is displaced or the one on the dearest node."""
        drawn, dearest = _NOBODY, -1.0
        for _ in range(1 + self._chance.below(_TOURNAMENT)):
            container = self._chance.below(self.state.movable)
            node = self._census.node[container]
            if self.state.displaced.has(container) and self.mover.send_home(container):
                return
            if node != _NOWHERE and self._loads.upkeep_of[node] > dearest:
                drawn, dearest = container, self._loads.upkeep_of[node]
        if drawn != _NOBODY:
            self.mover.send_away(drawn, _NOBODY)

    def _mend(self, subject: int, binding: int) -> None:
        """Moves the subject, or else a holder of the target: off if too many, near if too few."""
        node = self._census.node[subject]
        term = self._draw_term(binding, node)
        counter = self._census.counter[term]
        holders = self._census.holders(counter, node, _NOBODY, _NOWHERE)
        too_few = holders >= 0 and holders - self._census.itself[term] < self._census.least[term]
        mover = _NOBODY
        if subject >= self.state.movable or self._chance.below(2):
            # A skew is also mended by a holder from elsewhere that goes to the emptiest set.
            anywhere = too_few or (self._census.skew[term] >= 0 and self._chance.below(2) == 0)
            mover = self._draw_holder(counter, _NOWHERE if anywhere else node)
        if mover != _NOBODY and too_few:
            paid = self.mover.send_near(mover, counter, node)
        elif mover != _NOBODY:
            paid = self.mover.send_away(mover, _NOBODY)
        elif subject >= self.state.movable:
            paid = False
        else:
            paid = too_few and self.mover.send_near(subject, counter, _NOWHERE)
            if self._census.node[subject] == node:
                paid = self.mover.send_away(subject, _NOBODY)
        if not paid and self.mover.exploring:
            self.blame[subject if mover == _NOBODY or too_few else mover] += 1
            self.state.weight[binding] += self._stake(binding) if self.state.given[binding] else 1.0

    def _draw_shortage(self, node: int) -> int:
        """One of the resources that are overdrawn on the node."""
        resource = self._chance.below(self._loads.resources)
        while self._loads.free[node * self._loads.resources + resource] >= 0:
            resource = (resource + 1) % self._loads.resources
        return resource

    def _draw_suspect(self) -> int:
        """A container or node that is at fault. There must be one."""
        while True:
            suspect = self.state.suspects.items[self._chance.below(self.state.suspects.size)]
            if suspect >= self.state.containers:
                if self._draw_overdrawer(suspect - self.state.containers) != _NOBODY:
                    return suspect
            elif self._draw_broken(suspect, True) != _NOBODY:
                return suspect
            self.state.suspects.discard(suspect)

    def _draw_overdrawer(self, node: int) -> int:
        """A resident that takes a resource of which the node is short."""
        resident, drawn, seen = self.state.head[node], _NOBODY, 0
        while resident != _NOBODY:
            kind = self._census.kind[resident]
            if (
                resident < self.state.movable
                and self._loads.overdraft_price(node, _NOBODY, kind) < 0
            ):
                seen += 1
                drawn = drawn if self._chance.below(seen) else resident
            resident = self.state.after[resident]
        return drawn

    def _draw_broken(self, subject: int, hard: bool) -> int:
        """One of the container's hard bindings, or of its soft ones, that it breaks."""
        kind, drawn, seen = self._census.kind[subject], _NOBODY, 0
        if self._census.node[subject] == _NOWHERE:
            return _NOBODY
        for binding in range(self.state.bindings.start[kind], self.state.bindings.start[kind + 1]):
            if (self.state.given[binding] == 0) == hard and self.state.breach(subject, binding):
                seen += 1
                drawn = drawn if self._chance.below(seen) else binding
        return drawn

    def _draw_term(self, binding: int, node: int) -> int:
        """A term that fails on the node, of a binding that is broken there."""
        rule, drawn, seen = self.state.bindings.items[binding], _NOBODY, 0
        first, last = self._census.first_option[rule], self._census.first_option[rule + 1]
        for term in range(self._census.first_term[first], self._census.first_term[last]):
            if self._census.distance(term, node, _NOBODY, _NOWHERE):
                seen += 1
                drawn = drawn if self._chance.below(seen) else term
        return drawn

    def _draw_holder(self, counter: int, near: int) -> int:
        """A movable container that the counter counts: in a set with `near`, if that is a node."""
        first, length = self._holders.start[counter], self._movable_holders[counter]
        offset = self._chance.below(max(length, 1))
        for looked in range(length):
            holder = self._holders.items[first + (offset + looked) % length]
            node = self._census.node[holder]
            self.state.effort += 1
            if node != _NOWHERE and (
                near == _NOWHERE or self._census.together(counter, node, near)
            ):
                return holder
        return _NOBODY
