"""Plays a solution's moves one by one, as an operator would, and judges each by the manual's rules.

It shares no code with the placers or their checker.
"""

from collections import Counter
from dataclasses import dataclass


@dataclass(eq=False)
class Replica:
    entry: str
    node: int
    request: object
    tags: frozenset
    rules: list
    """The hard constraints."""


class ReferenceCluster:
    def __init__(self, problem):
        self.cluster, self.down = problem.ledger.cluster, problem.ledger.down
        self.replicas = [
            Replica(h.name, node, h.request, h.tags, [rule for rule in h.constraints if rule.hard])
            for h in problem.ledger
            for node in Counter(h.shares).elements()
        ]
        for service in problem.services:
            for c in service.containers:
                name, tags = f"{service.name}/{c.name}", service.tags_of(c)
                rules = [r for r in service.constraints_of(c, problem.constraints) if r.hard]
                nodes = (self.cluster.index[node] for node in c.running_on)
                self.replicas += [Replica(name, node, c.request, tags, rules) for node in nodes]

    def move(self, entry, source, target):
        mover = next(r for r in self.replicas if (r.entry, r.node) == (entry, source))
        for resource, asked in mover.request.items():
            taken = sum(r.request[resource] for r in self.replicas if r.node == target)
            assert not asked or taken + asked <= self.cluster.nodes[target].capacity[resource]
        watching = [
            (other, rule)
            for other in self.replicas
            for rule in other.rules
            if other is not mover and rule.enforced_while_running
            if any(term.target <= mover.tags for term in rule.terms())
        ]
        before = [self.extent(*each) for each in watching]
        mover.node = target
        for rule in mover.rules:
            assert not self.extent(mover, rule), f"{entry} arrives against {rule}"
        for (other, rule), was in zip(watching, before, strict=True):
            assert self.extent(other, rule) <= was, f"{entry} makes {other.entry} break {rule}"

    def extent(self, replica, rule):
        return min(sum(self.miss(replica, term) for term in option) for option in rule.options)

    def miss(self, replica, term):
        holders = Counter(r.node for r in self.replicas if term.target <= r.tags)
        holders.update(n for n, node in enumerate(self.cluster.nodes) if term.target <= node.tags)
        sets = self.cluster.scopes[term.scope].members
        own = [sum(holders[n] for n in nodes) for nodes in sets if replica.node in nodes]
        if not own:
            return 0 if term.lenient else max(term.min, 1)
        if term.max_skew is not None:
            up = [nodes for nodes in sets if not (nodes and self.down.issuperset(nodes))] or sets
            least = min(sum(holders[n] for n in nodes) for nodes in up)
            return max(0, max(own) - least - term.max_skew)
        others = max(own) - (term.target <= replica.tags)
        return max(0, term.min - others, 0 if term.max is None else others - term.max)


def carry_out(problem, solution):
    """Fails if a move is illegal when its turn comes, or if they do not lead to the placement."""
    assert problem.max_moves is None or len(solution.moves) <= problem.max_moves
    reference = ReferenceCluster(problem)
    for move in solution.moves:
        assert move.target not in problem.closed
        assert move.target != move.source
        reference.move(move.container, move.source, move.target)
    for service, layout in solution.placement.items():
        for container, nodes in layout.items():
            now = Counter(r.node for r in reference.replicas if r.entry == f"{service}/{container}")
            assert now <= Counter(nodes)
