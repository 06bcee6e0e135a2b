"""Where each container stands, and by how much each rule is missed there."""

from array import array

from moorage.placement import encoding as numbers
from moorage.search.tables import Rows, Tally

_NOWHERE = numbers.NOWHERE
_NOBODY = -1
_NODE_SCOPE = numbers.NODE_SCOPE
_IMPOSSIBLE = 2**62
_SKETCH = 255


class ConstraintCounts:
    """A `guest` is a kind of which one more container is imagined on the node `host`."""

    def __init__(self, encoding: numbers.Encoding) -> None:
        kinds = encoding.kinds
        self.nodes = len(encoding.free)
        self.kind = array("i", [k for k, kind in enumerate(kinds) for _ in range(kind.count)])
        self.node = array("i", [_NOWHERE]) * len(self.kind)
        self.many = array("i", [n for kind in kinds for n in kind.many or [1] * kind.count])
        self.feeds = Rows([kind.feeds for kind in kinds])
        self.scope = array("i", encoding.scope_of)
        self._index_sets(encoding)
        self._index_rules(encoding)
        fed = [kind.count * encoding.overlap[self.scope[c]] for kind in kinds for c in kind.feeds]
        self._counts = Tally(sum(fed))
        # Each node's counts again, folded into a short row in which counters share places.
        self._sketch = array("i", [0]) * (self.nodes * (_SKETCH + 1))
        self._index_floors(encoding)

    def _index_sets(self, encoding: numbers.Encoding) -> None:
        """Numbers the sets of all scopes in one sequence, in which a node's own set is itself."""
        members: list[tuple[int, ...]] = []
        sets_of: list[tuple[int, ...]] = []
        firsts = [0]
        for scope in encoding.scopes:
            sets_of += scope.sets_of
            members += scope.members
            firsts.append(len(members))
        self.members, self.sets, self.first_set = Rows(members), Rows(sets_of), array("i", firsts)
        for row in range(len(sets_of)):
            for at in range(self.sets.start[row], self.sets.start[row + 1]):
                self.sets.items[at] += self.first_set[row // self.nodes]

    def _index_rules(self, encoding: numbers.Encoding) -> None:
        first_option, first_term = [0], [0]
        terms: list[numbers.Term] = []
        for rule in encoding.rules:
            for option in rule.options:
                terms.extend(option)
                first_term.append(len(terms))
            first_option.append(len(first_term) - 1)
        self.first_option, self.first_term = array("i", first_option), array("i", first_term)
        self.counter = array("i", [term.counter for term in terms])
        self.least = array("i", [term.least for term in terms])
        self.most = array("i", [term.most for term in terms])
        self.itself = array("i", [term.itself for term in terms])
        self.skew = array("i", [term.skew for term in terms])
        self._outside = array("i", [term.outside for term in terms])

    def _index_floors(self, encoding: numbers.Encoding) -> None:
        """A counter that a skew reads has a *floor*, the count in its emptiest set that is up."""
        self._is_up = array("i", [1]) * self.first_set[len(encoding.scopes)]
        up = [len(each.members) for each in encoding.scopes]
        for scope, down in enumerate(encoding.down_sets):
            up[scope] -= len(down)
            for index in down:
                self._is_up[self.first_set[scope] + index] = 0
        self._floor = array("i", [-1]) * len(self.scope)
        skewed = {self.counter[term] for term in range(len(self.skew)) if self.skew[term] >= 0}
        sets = {c: up[encoding.scope_of[c]] for c in skewed}
        # How many sets have each count.
        self._levels = Tally(sum(sets.values()) + 1)
        for counter, count in sets.items():
            self._floor[counter] = 0
            self._levels.add(counter, 0, count)

    def enter(self, container: int, node: int) -> None:
        self.node[container] = node
        self._count(self.kind[container], node, self.many[container])

    def leave(self, container: int) -> None:
        self._count(self.kind[container], self.node[container], -self.many[container])
        self.node[container] = _NOWHERE

    def sets_row(self, counter: int, node: int) -> int:
        """The row of `sets` with those of the counter's sets that hold the node."""
        return self.scope[counter] * self.nodes + node

    def together(self, counter: int, node: int, other: int) -> bool:
        """Whether one of the counter's sets holds both nodes."""
        row, other_row = self.sets_row(counter, node), self.sets_row(counter, other)
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            for other_at in range(self.sets.start[other_row], self.sets.start[other_row + 1]):
                if self.sets.items[at] == self.sets.items[other_at]:
                    return True
        return False

    def holders(self, counter: int, node: int, guest: int, host: int) -> int:
        """The count in the fullest of the node's sets, or -1 if it is in none."""
        counted = guest != _NOBODY and self._counts_kind(counter, guest)
        if self.scope[counter] == _NODE_SCOPE:
            standing = self._counts.get(counter, node) if self.may_hold(counter, node) else 0
            return standing + (counted and host == node)
        row, fullest = self.sets_row(counter, node), -1
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            index = self.sets.items[at]
            visited = counted and self.sets.has(self.sets_row(counter, host), index)
            fullest = max(fullest, self._counts.get(counter, index) + visited)
        return fullest

    def may_hold(self, counter: int, node: int) -> bool:
        """False if the node surely has no holder. This is far quicker than counting them."""
        return self._sketch[node * (_SKETCH + 1) + (counter & _SKETCH)] != 0

    def extent(self, rule: int, node: int, guest: int, host: int) -> int:
        """How many holders a subject on the node is from meeting the rule's nearest option."""
        nearest = _IMPOSSIBLE
        for option in range(self.first_option[rule], self.first_option[rule + 1]):
            missed = 0
            for term in range(self.first_term[option], self.first_term[option + 1]):
                missed += self.distance(term, node, guest, host)
            nearest = min(nearest, missed)
        return nearest

    def distance(self, term: int, node: int, guest: int, host: int) -> int:
        counter, most = self.counter[term], self.most[term]
        others = self.holders(counter, node, guest, host)
        if others < 0:
            return self._outside[term]
        if self.skew[term] >= 0:
            floor = self._floor[counter] + self._lifts(counter, guest, host)
            return max(0, others - floor - self.skew[term])
        others -= self.itself[term]
        return max(0, self.least[term] - others, others - most)

    def shakes(self, rule: int, guest: int, host: int) -> bool:
        """Whether the guest raises a floor that the rule reads, which is felt on every node."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self.skew[term] >= 0 and self._lifts(self.counter[term], guest, host):
                return True
        return False

    def stirs(self, rule: int, guest: int, host: int) -> bool:
        """Whether the guest could change the rule's extent anywhere. Most guests cannot."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self._counts_kind(self.counter[term], guest):
                if self.skew[term] >= 0:
                    return True
                row = self.sets_row(self.counter[term], host)
                for at in range(self.sets.start[row], self.sets.start[row + 1]):
                    others = self._counts.get(self.counter[term], self.sets.items[at])
                    others -= self.itself[term]
                    if others >= self.most[term] or others < self.least[term] > 0:
                        return True
        return False

    def reaches(self, rule: int, node: int, host: int) -> bool:
        """Whether any term of the rule, for a subject on the node, counts what is on the host."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self.together(self.counter[term], node, host):
                return True
        return False

    def _lifts(self, counter: int, guest: int, host: int) -> bool:
        if guest == _NOBODY or not self._counts_kind(counter, guest):
            return False
        row, floor = self.sets_row(counter, host), self._floor[counter]
        emptiest = self._levels.get(counter, floor)
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            if self._is_up[self.sets.items[at]]:
                emptiest -= self._counts.get(counter, self.sets.items[at]) == floor
        return emptiest == 0

    def _counts_kind(self, counter: int, kind: int) -> bool:
        for at in range(self.feeds.start[kind], self.feeds.start[kind + 1]):
            if self.feeds.items[at] == counter:
                return True
        return False

    def _count(self, kind: int, node: int, change: int) -> None:
        for fed in range(self.feeds.start[kind], self.feeds.start[kind + 1]):
            counter = self.feeds.items[fed]
            self._sketch[node * (_SKETCH + 1) + (counter & _SKETCH)] += change
            row = self.sets_row(counter, node)
            for at in range(self.sets.start[row], self.sets.start[row + 1]):
                self._counts.add(counter, self.sets.items[at], change)
                if self._floor[counter] >= 0 and self._is_up[self.sets.items[at]]:
                    self._relevel(counter, self._counts.get(counter, self.sets.items[at]), change)

    def _relevel(self, counter: int, count: int, change: int) -> None:
        self._levels.add(counter, count - change, -1)
        self._levels.add(counter, count, 1)
        self._floor[counter] = min(self._floor[counter], count)
        while not self._levels.get(counter, self._floor[counter]):
            self._floor[counter] += 1
