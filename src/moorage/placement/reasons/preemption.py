"""Whether kube-scheduler would bind a pod that does not fit, by evicting pods of lower priority."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from functools import cache

from moorage.ledger import Ledger
from moorage.model.policy import Objectives
from moorage.model.work import Service
from moorage.placement.checker import check
from moorage.placement.placer import place
from moorage.placement.problem import Placement, Problem
from moorage.search.budget import short_budget


class Preemptions:
    """Beside a placement of the whole problem, with the containers that cannot move."""

    def __init__(self, problem: Problem, placement: Placement) -> None:
        self._problem = replace(problem, objectives=Objectives(), max_moves=0, shrink=False)
        placed = (service for service in problem.services if service.name in placement)
        self._holdings = [(s, h) for s in placed for h in problem.holdings(s, placement[s.name])]
        self._everything = problem.ledger.copy()
        for _, holding in self._holdings:
            self._everything.add(holding)
        self._without_lower = cache(self._ledger)

    def nodes_for(self, service: Service) -> tuple[str, ...]:
        """Nodes on which it fits once their pods of lower priority are gone, if any are found."""
        if not any(s.runs_today and s.priority < service.priority for s, _ in self._holdings):
            return ()
        ledger = self._without_lower(service.priority, range(len(self._everything.free)))
        problem = replace(self._problem, ledger=ledger, services=(service,))
        placement = place(problem, short_budget(service.size)).placement
        nodes = set[int]().union(*placement.get(service.name, {}).values())
        if not nodes:
            return ()
        # Only pods on the node itself are evicted, so those elsewhere still have their say.
        if check(replace(problem, ledger=self._ledger(service.priority, nodes)), placement).faults:
            return ()
        return tuple(ledger.cluster.nodes[node].name for node in sorted(nodes))

    def _ledger(self, priority: int, nodes: Collection[int]) -> Ledger:
        """Without what runs on these nodes at a lower priority."""
        ledger = self._everything.copy()
        for service, holding in self._holdings:
            lower = service.runs_today and service.priority < priority
            if lower and any(node in nodes for node in holding.shares):
                ledger.remove(holding)
                rest = Counter({n: count for n, count in holding.shares.items() if n not in nodes})
                ledger.add(replace(holding, shares=rest))
        return ledger
