"""A placement that may be illegal: what is wrong with it, and the price of changing it.

Prices are weighted. Each resource of each node has a weight, and so has each *binding*, which is
one rule of one kind. The search raises the weights of what stays broken.
"""

from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise

import cython

from moorage.placement import encoding as numbers
from moorage.placement.local_search.constraint_counts import ConstraintCounts
from moorage.placement.local_search.node_loads import Loads
from moorage.search.tables import Pool, Rows, Tally

_NOWHERE = numbers.NOWHERE
_NOBODY = -1


class State:
    """Containers below `new` are the newcomers. Those from `movable` on are pinned."""

    def __init__(self, encoding: numbers.Encoding) -> None:
        self.census, self.loads = ConstraintCounts(encoding), Loads(encoding)
        self._first = array("i", accumulate([kind.count for kind in encoding.kinds], initial=0))
        self.new = self._first[len(encoding.newcomers)]
        self.movable = self._first[len(encoding.movers)]
        self.containers = self._first[len(encoding.kinds)]
        self._index_bindings(encoding)
        self._index_watchers(encoding)
        self._index_shortcuts(encoding)
        # The residents of a node are a list that is linked through the containers.
        self.head = array("i", [_NOBODY]) * self.census.nodes
        self.after = array("i", [_NOBODY]) * self.containers
        self._before = array("i", [_NOBODY]) * self.containers
        self._broken = 0  # The extents of all hard rules.
        self.regret = 0.0  # The extents of all soft rules, by the weights that they were given.
        # All that is broken is in these pools, beside some that has been mended since.
        # Among the suspects, a node is its index plus the number of containers.
        self.suspects = Pool(self.containers + self.census.nodes)
        self.unhappy = Pool(self.containers)
        self.displaced = Pool(self.movable)  # Running containers that stand away from home.
        self.toll = array("d", [0.0]) * self.movable  # The weight of that, for each.
        self.effort = 0  # Grows about as the time spent does.
        self._booking = 0
        self._seat_standing(encoding)

    def _index_bindings(self, encoding: numbers.Encoding) -> None:
        self.bindings = Rows([list(kind.rules) for kind in encoding.kinds])
        self._binding_of = Tally(len(self.bindings.items))  # Plus one, by kind and rule.
        of_rule: list[list[int]] = [[] for _ in encoding.rules]
        bound: list[int] = []
        given = []
        for index, kind in enumerate(encoding.kinds):
            for rule, times in kind.rules.items():
                of_rule[rule].append(len(bound))
                bound.append(index)
                given.append(times * encoding.rules[rule].weight)
                self._binding_of.add(index, rule, len(bound))
        self._rule_bindings, self._bound = Rows(of_rule), array("i", bound)
        self.given = array("d", given)  # Zero for a hard binding.
        self.weight = array("d", [1.0]) * len(given)
        self._fleeting = array("i", [encoding.rules[rule].fleeting for rule in self.bindings.items])

    def _index_watchers(self, encoding: numbers.Encoding) -> None:
        readers: list[list[int]] = [[] for _ in encoding.scope_of]
        self._local = array("i", [1]) * len(encoding.rules)
        for index, rule in enumerate(encoding.rules):
            for term in rule.terms():
                readers[term.counter].append(index)
                self._local[index] &= encoding.scope_of[term.counter] == numbers.NODE_SCOPE
        self._watching = Rows(
            [sorted({rule for c in kind.feeds for rule in readers[c]}) for kind in encoding.kinds]
        )

    def _index_shortcuts(self, encoding: numbers.Encoding) -> None:
        # A binding that only caps a count on its node holds wherever there is nothing to count.
        caps = [rule.cap_on_node(encoding.scope_of) for rule in encoding.rules]
        self._capped = array("i", [caps[rule] for rule in self.bindings.items])
        crowds = [kind.crowds.get(rule, -1) for kind in encoding.kinds for rule in kind.rules]
        self._crowd = array("i", crowds)
        # The bit of each of a kind's rules, so that most residents need no lookup.
        bits = [sum({1 << (rule & 63) for rule in kind.rules}) for kind in encoding.kinds]
        self._rule_bits = array("Q", bits)
        watched = (self._watching.items[s:e] for s, e in pairwise(self._watching.start))
        self._watcher_bits = array("Q", [sum({1 << (r & 63) for r in each}) for each in watched])
        # Only a kind that counts toward a minimum or a floor can have a price below zero.
        wanting = [rule.welcomes() for rule in encoding.rules]
        self.welcome = array("i", [0]) * len(encoding.kinds)
        for kind in range(len(encoding.kinds)):
            for at in range(self._watching.start[kind], self._watching.start[kind + 1]):
                self.welcome[kind] |= wanting[self._watching.items[at]]

    def _seat_standing(self, encoding: numbers.Encoding) -> None:
        """Seats all that stands today, and pardons the hard rules that it breaks."""
        homes = [home for each in encoding.kinds for home in each.homes]
        self.home = array("i", [_NOWHERE]) * self.new + array("i", homes)
        self.pardoned = array("i", [0]) * self.containers
        for container in range(self.new, self.containers):
            self.census.enter(container, self.home[container])
        pardons = {}
        for container in range(self.new, self.containers):
            kind, node = self.census.kind[container], self.home[container]
            if container < self.movable:
                self.loads.charge(node, kind, 1)
            if container < self.movable or self.bindings.length(kind):
                self._link(container, node)
            for binding in range(self.bindings.start[kind], self.bindings.start[kind + 1]):
                extent = self.breach(container, binding)
                if extent and self.given[binding] and self._is_mendable(encoding, binding):
                    self._book(binding, container, extent)
                elif extent:
                    pardons[binding, node, container] = extent
        self._pardons = Tally(len(pardons))
        for (binding, node, container), extent in pardons.items():
            self._pardons.add(binding, node, extent - self._pardons.get(binding, node))
            self.pardoned[container] = True
            self._crowd[binding] = -1  # Its subjects in one set are no longer all alike.

    def _is_mendable(self, encoding: numbers.Encoding, binding: int) -> bool:
        return self.movable > self.new or encoding.rules[self.bindings.items[binding]].welcomes()

    def faults(self) -> int:
        return self._broken + self.loads.overdrawn

    def pardon(self, container: int, granted: bool) -> None:
        """Whether a running container may miss its hard rules at home by as much as today."""
        node = self.census.node[container]
        self.move(container, _NOWHERE)
        self.pardoned[container] = granted
        self.move(container, node)

    def resize(self, node: int, resource: int, change: int) -> None:
        self.loads.resize(node, resource, change)
        self.suspects.add(self.containers + node)

    def assign(self, nodes: Sequence[int]) -> None:
        """Moves every movable container to its node in this list."""
        with cython.nogil:
            for container in range(self.movable):
                if self.census.node[container] != nodes[container]:
                    self.move(container, nodes[container])

    def move(self, container: int, node: int) -> None:
        """Either end of the move may be nowhere."""
        source = self.census.node[container]
        if source != _NOWHERE:
            self.census.leave(container)
            self._unlink(container, source)
            self._settle(container, source, -1)
            self.displaced.discard(container)
        if node != _NOWHERE:
            self._settle(container, node, 1)
            self._link(container, node)
            self.census.enter(container, node)
            if container >= self.new and node != self.home[container]:
                self.displaced.add(container)

    def may_concern(self, kind: int, other: int) -> bool:
        """False if it is sure that no rule which counts the one kind binds or counts the other."""
        own, others = self._watcher_bits[kind], self._watcher_bits[other]
        return (own & (others | self._rule_bits[other])) | (others & self._rule_bits[kind]) != 0

    def breach(self, container: int, binding: int) -> int:
        """The extent by which a container misses one of its rules where it stands."""
        node = self.census.node[container]
        extent = self.census.extent(self.bindings.items[binding], node, _NOBODY, _NOWHERE)
        return self._unpardoned(container, binding, node, extent)

    def _unpardoned(self, container: int, binding: int, node: int, extent: int) -> int:
        if extent and node == self.home[container]:
            if self._fleeting[binding]:
                return 0
            if self.pardoned[container]:
                return max(0, extent - self._pardons.get(binding, node))
        return extent

    def rule_price(self, container: int, node: int) -> float:
        """The price in rules, its own and others', of a container that the census has not."""
        kind, price = self.census.kind[container], 0.0
        if container >= self.new and node != self.home[container]:
            price = self.toll[container]
        for binding in range(self.bindings.start[kind], self.bindings.start[kind + 1]):
            counter = self._capped[binding]
            if counter >= 0 and not self.census.may_hold(counter, node):
                continue
            extent = self.census.extent(self.bindings.items[binding], node, kind, node)
            if extent:
                extent = self._unpardoned(container, binding, node, extent)
                price += self._charge(binding, container, extent)
        self.effort += 4 + self.bindings.start[kind + 1] - self.bindings.start[kind]
        for at in range(self._watching.start[kind], self._watching.start[kind + 1]):
            rule = self._watching.items[at]
            if not self.census.stirs(rule, kind, node):
                continue
            everywhere = self.census.shakes(rule, kind, node)
            if self._local[rule] and not everywhere:
                price += self._price_to_residents(rule, kind, node)
            else:
                price += self._price_to_subjects(rule, kind, node, everywhere)
        return price

    def _price_to_residents(self, rule: int, guest: int, host: int) -> float:
        resident, price = self.head[host], 0.0
        while resident != _NOBODY:
            kind = self.census.kind[resident]
            if self._rule_bits[kind] >> (rule & 63) & 1:
                binding = self._binding_of.get(kind, rule) - 1
                if binding >= 0 and self.census.node[resident] == host:
                    price += self._price_to(resident, binding, guest, host)
            resident = self.after[resident]
            self.effort += 1
        return price

    def _price_to_subjects(self, rule: int, guest: int, host: int, everywhere: bool) -> float:
        price = 0.0
        for at in range(self._rule_bindings.start[rule], self._rule_bindings.start[rule + 1]):
            binding = self._rule_bindings.items[at]
            if self._crowd[binding] >= 0 and not self._booking:
                price += self._price_to_crowds(binding, guest, host, everywhere)
                continue
            kind = self._bound[binding]
            for subject in range(self._first[kind], self._first[kind + 1]):
                node = self.census.node[subject]
                if node != _NOWHERE and (everywhere or self.census.reaches(rule, node, host)):
                    price += self._price_to(subject, binding, guest, host)
            self.effort += self._first[kind + 1] - self._first[kind]
        return price

    def _price_to_crowds(self, binding: int, guest: int, host: int, everywhere: bool) -> float:
        if not everywhere:
            return self._price_to_crowd(binding, host, guest, host)
        scope, price = self.census.scope[self._crowd[binding]], 0.0
        for index in range(self.census.first_set[scope], self.census.first_set[scope + 1]):
            if self.census.members.length(index):
                node = self.census.members.items[self.census.members.start[index]]
                price += self._price_to_crowd(binding, node, guest, host)
        return price

    def _price_to_crowd(self, binding: int, node: int, guest: int, host: int) -> float:
        self.effort += 2
        subjects = self.census.holders(self._crowd[binding], node, _NOBODY, _NOWHERE)
        if subjects <= 0:
            return 0.0
        rule = self.bindings.items[binding]
        before = self.census.extent(rule, node, _NOBODY, _NOWHERE)
        change = self.census.extent(rule, node, guest, host) - before
        return self.weight[binding] * subjects * change

    def _price_to(self, subject: int, binding: int, guest: int, host: int) -> float:
        node = self.census.node[subject]
        extent = self.census.extent(self.bindings.items[binding], node, guest, host)
        change = self._unpardoned(subject, binding, node, extent) - self.breach(subject, binding)
        return self._charge(binding, subject, change)

    def _charge(self, binding: int, subject: int, change: int) -> float:
        if self._booking:
            self._book(binding, subject, self._booking * change)
        return self.weight[binding] * change * self.census.many[subject]

    def _book(self, binding: int, subject: int, change: int) -> None:
        if self.given[binding] == 0:
            self._broken += change
            if change > 0:
                self.suspects.add(subject)
        else:
            self.regret += self.given[binding] * change * self.census.many[subject]
            if change > 0:
                self.unhappy.add(subject)

    def _settle(self, container: int, node: int, sign: int) -> None:
        """Books an arrival or a departure, by the same walk that prices it."""
        self._booking = sign
        self.rule_price(container, node)
        self._booking = 0
        self.loads.charge(node, self.census.kind[container], sign)
        if sign > 0 and self.loads.is_overdrawn(node):
            self.suspects.add(self.containers + node)

    def _link(self, container: int, node: int) -> None:
        self._before[container], self.after[container] = _NOBODY, self.head[node]
        if self.head[node] != _NOBODY:
            self._before[self.head[node]] = container
        self.head[node] = container

    def _unlink(self, container: int, node: int) -> None:
        before, after = self._before[container], self.after[container]
        if before == _NOBODY:
            self.head[node] = after
        else:
            self.after[before] = after
        if after != _NOBODY:
            self._before[after] = before
