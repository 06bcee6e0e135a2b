"""What a placement changes, worked out once for the checker, the objectives and the moves."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from moorage.ledger import Holding
from moorage.placement.breaches import Breach, Scene
from moorage.placement.problem import Placement, Problem


class Survey:
    """Every layout must have all of its service's containers, on nodes that exist.

    A container *arrives* on a node where its entry has more replicas than today, and *leaves* one
    where it has fewer. Replicas are alike, so two that trade places have not moved.
    """

    def __init__(self, problem: Problem, placement: Placement) -> None:
        self.problem, self.placement = problem, placement
        self.holdings = problem.standing(placement)
        self.today = {holding.name: holding for holding in problem.standing(problem.today)}
        self.before = Scene(problem.ledger, list(self.today.values()))
        self.after = Scene(problem.ledger, self.holdings)

    @cached_property
    def free(self) -> NDArray[np.int64]:
        """What each node has left afterwards."""
        return self.problem.ledger.free - self.problem.ledger.load_of(self.holdings)

    @cached_property
    def used(self) -> set[int]:
        """The nodes on which the services stand."""
        return {node for holding in self.holdings for node in holding.shares}

    @cached_property
    def departures(self) -> dict[str, Counter[int]]:
        """For each entry that has any, how many replicas leave each node."""
        after = {h.name: Counter(h.shares) for h in self.holdings if h.name in self.today}
        gone = {n: Counter(h.shares) - after.get(n, Counter()) for n, h in self.today.items()}
        return {name: nodes for name, nodes in gone.items() if nodes}

    @property
    def moves(self) -> int:
        return sum(nodes.total() for nodes in self.departures.values())

    def arrivals(self, holding: Holding) -> Counter[int]:
        today = self.today.get(holding.name)
        return Counter(holding.shares) - Counter(today.shares if today else ())

    @cached_property
    def breaches(self) -> list[Breach]:
        """By the services' containers."""
        return list(self.after.breaches([*self.holdings, *self._arriving()]))

    def _arriving(self) -> Iterator[Holding]:
        """The containers that arrive, with the constraints that bind them only as they do."""
        holdings = {holding.name: holding for holding in self.holdings}
        for service in self.problem.services:
            for container in (
                () if all(c.lasting for c in service.constraints) else service.containers
            ):
                holding = holdings.get(f"{service.name}/{container.name}")
                if holding and (shares := self.arrivals(holding)):
                    fleeting = (c for c in service.constraints_of(container, ()) if not c.lasting)
                    yield replace(holding, shares=shares, constraints=tuple(fleeting))

    @cached_property
    def watchers(self) -> list[Holding]:
        """The ledger's constraints that count a container of any service, placed or not."""
        services = self.problem.services
        return self.problem.ledger.watching(s.tags_of(c) for s in services for c in s.containers)

    @cached_property
    def watchers_breaches(self) -> list[Breach]:
        return list(self.after.breaches(self.watchers))
