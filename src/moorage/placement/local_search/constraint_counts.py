"""Kernel: the node of each replica, the holders in each set, and the extent of each rule."""

from array import array

from moorage.placement import encoding as encoded
from moorage.search.tables import Rows, Tally

_NOWHERE = encoded.NOWHERE
_NONE = -1
_NODE_SCOPE = encoded.NODE_SCOPE
_IMPOSSIBLE = 2**62
_SKETCH = 255  # The mask that folds counters into a node's row of the sketch.


class ConstraintCounts:
    """The counters of an encoding, kept up to date as replicas enter and leave nodes.

    Queries can imagine one more replica, of the kind `candidate`, on the node `host`.
    """

    def __init__(self, encoding: encoded.Encoding) -> None:
        kinds = encoding.kinds
        self.nodes = len(encoding.free)
        self.kind = array("i", [k for k, kind in enumerate(kinds) for _ in range(kind.count)])
        self.node = array("i", [_NOWHERE]) * len(self.kind)
        self.multiplicity = array("i", [n for k in kinds for n in k.multiplicity or [1] * k.count])
        self.counters = Rows([kind.counters for kind in kinds])
        self.scope = array("i", encoding.scope_of)
        self._index_sets(encoding)
        self._index_rules(encoding)
        fed = [k.count * encoding.overlap[self.scope[c]] for k in kinds for c in k.counters]
        self._holders = Tally(sum(fed))
        # Each node's counts again, folded into a short row in which counters share places.
        self._sketch = array("i", [0]) * (self.nodes * (_SKETCH + 1))
        self._index_min_counts(encoding)

    def _index_sets(self, encoding: encoded.Encoding) -> None:
        """Number the sets of all scopes in one sequence, in which a node's own set is itself."""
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

    def _index_rules(self, encoding: encoded.Encoding) -> None:
        first_option, first_term = [0], [0]
        terms: list[encoded.Term] = []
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

    def _index_min_counts(self, encoding: encoded.Encoding) -> None:
        """Track the count in the emptiest set that is up, for each counter that a skew reads."""
        self._is_up = array("i", [1]) * self.first_set[len(encoding.scopes)]
        up = [len(each.members) for each in encoding.scopes]
        for scope, down in enumerate(encoding.down_sets):
            up[scope] -= len(down)
            for index in down:
                self._is_up[self.first_set[scope] + index] = 0
        self._min_count = array("i", [-1]) * len(self.scope)
        skewed = {self.counter[term] for term in range(len(self.skew)) if self.skew[term] >= 0}
        sets = {c: up[encoding.scope_of[c]] for c in skewed}
        # How many sets have each count.
        self._histogram = Tally(sum(sets.values()) + 1)
        for counter, count in sets.items():
            self._min_count[counter] = 0
            self._histogram.add(counter, 0, count)

    def enter(self, replica: int, node: int) -> None:
        self.node[replica] = node
        self._count(self.kind[replica], node, self.multiplicity[replica])

    def leave(self, replica: int) -> None:
        self._count(self.kind[replica], self.node[replica], -self.multiplicity[replica])
        self.node[replica] = _NOWHERE

    def sets_row(self, counter: int, node: int) -> int:
        """Return the row of `sets` that lists the node's sets in the counter's scope."""
        return self.scope[counter] * self.nodes + node

    def together(self, counter: int, node: int, other: int) -> bool:
        """Return whether one of the counter's sets holds both nodes."""
        row, other_row = self.sets_row(counter, node), self.sets_row(counter, other)
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            for other_at in range(self.sets.start[other_row], self.sets.start[other_row + 1]):
                if self.sets.items[at] == self.sets.items[other_at]:
                    return True
        return False

    def holders(self, counter: int, node: int, candidate: int, host: int) -> int:
        """Return the count in the fullest of the node's sets, or -1 if it is in none."""
        counted = candidate != _NONE and self._counts_kind(counter, candidate)
        if self.scope[counter] == _NODE_SCOPE:
            present = self._holders.get(counter, node) if self.may_hold(counter, node) else 0
            return present + (counted and host == node)
        row, fullest = self.sets_row(counter, node), -1
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            index = self.sets.items[at]
            visited = counted and self.sets.has(self.sets_row(counter, host), index)
            fullest = max(fullest, self._holders.get(counter, index) + visited)
        return fullest

    def may_hold(self, counter: int, node: int) -> bool:
        """Return False if the node surely has no holder. This is far quicker than counting."""
        return self._sketch[node * (_SKETCH + 1) + (counter & _SKETCH)] != 0

    def extent(self, rule: int, node: int, candidate: int, host: int) -> int:
        """Return by how many holders a subject on the node misses the rule's nearest option."""
        nearest = _IMPOSSIBLE
        for option in range(self.first_option[rule], self.first_option[rule + 1]):
            missed = 0
            for term in range(self.first_term[option], self.first_term[option + 1]):
                missed += self.distance(term, node, candidate, host)
            nearest = min(nearest, missed)
        return nearest

    def distance(self, term: int, node: int, candidate: int, host: int) -> int:
        counter, most = self.counter[term], self.most[term]
        others = self.holders(counter, node, candidate, host)
        if others < 0:
            return self._outside[term]
        if self.skew[term] >= 0:
            min_count = self._min_count[counter] + self._raises_min(counter, candidate, host)
            return max(0, others - min_count - self.skew[term])
        others -= self.itself[term]
        return max(0, self.least[term] - others, others - most)

    def raises_min(self, rule: int, candidate: int, host: int) -> bool:
        """Return whether the candidate raises a minimum count, which affects every node."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self.skew[term] >= 0 and self._raises_min(self.counter[term], candidate, host):
                return True
        return False

    def affects(self, rule: int, candidate: int, host: int) -> bool:
        """Return whether the candidate could change the rule's extent anywhere. Most cannot."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self._counts_kind(self.counter[term], candidate):
                if self.skew[term] >= 0:
                    return True
                row = self.sets_row(self.counter[term], host)
                for at in range(self.sets.start[row], self.sets.start[row + 1]):
                    others = self._holders.get(self.counter[term], self.sets.items[at])
                    others -= self.itself[term]
                    if others >= self.most[term] or others < self.least[term] > 0:
                        return True
        return False

    def reaches(self, rule: int, node: int, host: int) -> bool:
        """Return whether the rule, for a subject on the node, counts what is on the host."""
        first, last = self.first_option[rule], self.first_option[rule + 1]
        for term in range(self.first_term[first], self.first_term[last]):
            if self.together(self.counter[term], node, host):
                return True
        return False

    def _raises_min(self, counter: int, candidate: int, host: int) -> bool:
        if candidate == _NONE or not self._counts_kind(counter, candidate):
            return False
        row, min_count = self.sets_row(counter, host), self._min_count[counter]
        emptiest = self._histogram.get(counter, min_count)
        for at in range(self.sets.start[row], self.sets.start[row + 1]):
            if self._is_up[self.sets.items[at]]:
                emptiest -= self._holders.get(counter, self.sets.items[at]) == min_count
        return emptiest == 0

    def _counts_kind(self, counter: int, kind: int) -> bool:
        for at in range(self.counters.start[kind], self.counters.start[kind + 1]):
            if self.counters.items[at] == counter:
                return True
        return False

    def _count(self, kind: int, node: int, change: int) -> None:
        for fed in range(self.counters.start[kind], self.counters.start[kind + 1]):
            counter = self.counters.items[fed]
            self._sketch[node * (_SKETCH + 1) + (counter & _SKETCH)] += change
            row = self.sets_row(counter, node)
            for at in range(self.sets.start[row], self.sets.start[row + 1]):
                index = self.sets.items[at]
                self._holders.add(counter, index, change)
                if self._min_count[counter] >= 0 and self._is_up[index]:
                    self._update_min_count(counter, self._holders.get(counter, index), change)

    def _update_min_count(self, counter: int, count: int, change: int) -> None:
        self._histogram.add(counter, count - change, -1)
        self._histogram.add(counter, count, 1)
        self._min_count[counter] = min(self._min_count[counter], count)
        while not self._histogram.get(counter, self._min_count[counter]):
            self._min_count[counter] += 1
