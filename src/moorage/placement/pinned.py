"""Puts containers that cannot move into the ledger before a search, and back into its answer."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from moorage.model import wording
from moorage.model.work import Service
from moorage.placement.bounds import nodes_for_volume
from moorage.placement.problem import Placement, PlacementProblem, Solution


class PinnedContainers:
    def __init__(self, whole: PlacementProblem) -> None:
        self._whole = whole
        self._fixed = tuple(filter(None, (_only(s, pinned=True) for s in whole.services)))
        self.problem = whole
        """The problem that is left for a placer."""
        if self._fixed:
            pinned = replace(whole, services=self._fixed)
            self._placement, ledger = pinned.today, pinned.ledger_with(pinned.today)
            movable = tuple(filter(None, (_only(s, pinned=False) for s in whole.services)))
            self.problem = replace(whole, ledger=ledger, services=movable)

    def restored(self, solution: Solution) -> Solution:
        """Return the solution of the whole problem. Daemons alone keep no node in use."""
        if not self._fixed:
            return solution
        found = solution.placement
        layouts = (
            (s.name, {**self._placement.get(s.name, {}), **found.get(s.name, {})})
            for s in self._whole.services
        )
        busy = set(np.flatnonzero(self.problem.ledger.residents).tolist())
        used = busy.union(*(nodes for layout in found.values() for nodes in layout.values()))
        return replace(
            solution,
            placement={name: layout for name, layout in layouts if layout},
            nodes_used=len(used),
            nodes_bound=max(solution.nodes_bound, len(busy) + self._beyond_busy(found)),
            undrained=dict(sorted({**solution.undrained, **self._undrained()}.items())),
        )

    def _beyond_busy(self, placement: Placement) -> int:
        """Return how many more nodes the volume of the movable containers needs."""
        ledger = self.problem.ledger
        load = ledger.load_of(self.problem.allocations(placement))
        free, busy = np.maximum(ledger.free, load), ledger.residents > 0
        volume = load.sum(axis=0, dtype=object) - free[busy].sum(axis=0, dtype=object)
        return nodes_for_volume(free[~busy], volume.tolist())

    def _undrained(self) -> dict[int, str]:
        closed, index = self._whole.closed, self._whole.ledger.cluster.index
        stuck: dict[int, list[str]] = defaultdict(list)
        pinned = (c for s in self._fixed for c in s.containers if not c.node_bound)
        for container in pinned if closed else ():
            for name, node in zip(container.names, container.running_on, strict=True):
                if index[node] in closed:
                    stuck[index[node]].append(f"{name} cannot move, as {container.pinned_reason}")
        return {node: _first_of(reasons) for node, reasons in stuck.items()}


def _only(service: Service, *, pinned: bool) -> Service | None:
    kept = [c for c in service.containers if bool(c.pinned_reason) == pinned]
    if len(kept) == len(service.containers):
        return service
    return replace(service, containers=tuple(kept)) if kept else None


def _first_of(reasons: list[str]) -> str:
    others = len(reasons) - 1
    return reasons[0] + (f"; nor can {wording.plural(others, 'other')}" if others else "")
