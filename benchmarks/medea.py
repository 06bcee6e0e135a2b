"""The experiments of the Medea paper, with every placer. The set-up is ours, and simulated.

    medea.py [--chart OUT.svg] [--seeds N] [--seconds S] [--placers A,B] [--balance W]

Services arrive a few at a cycle beside batch load, and stay where they are put. All constraints are
soft, and the objectives are the default ones, unless `--balance` adds that one. Placements are the
mean over `--seeds`; times are the median of five cycles, in CPU time, that of HiGHS included.
"""

import argparse
import itertools
import math
import resource
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import medea_setup as setup
from medea_charts import Figure, svg, table
from moorage.cluster.ledger import Ledger
from moorage.model.errors import InputError
from moorage.model.policy import DEFAULT_OBJECTIVES, Objectives
from moorage.model.work import Service
from moorage.placement.objectives import measure
from moorage.placement.placers import PLACERS
from moorage.placement.problem import PlacementProblem
from moorage.placement.violations import ConstraintEvaluator
from moorage.search.budget import Budget

NODES = 500
LOADS = (10, 30, 50, 70, 80, 90)
NODES_OUT, UNITS_OUT = (5, 25, 50, 100), (1, 2, 3, 4, 5)
OUTAGES = 200
SIZES = (50, 200, 500, 2000, 5000)
TIMED_CYCLES = 5
CAPTION = "A simulated set-up of our own, after the Medea paper. Lower is better in every chart."


class Site:
    """A cluster that one placer fills, cycle by cycle."""

    def __init__(self, placer: str, budget: Budget, weights: Objectives) -> None:
        self.ledger = Ledger(setup.cluster(NODES))
        self.offered = 0.0
        """The percentage of all cores that has been asked for."""
        self.left_out = 0
        self.services: list[np.ndarray] = []
        """The nodes of each placed service's containers."""
        self._place, self._budget, self._weights = PLACERS[placer], budget, weights
        self._chance = np.random.default_rng(budget.seed)

    def cycle(self, services: Sequence[Service]) -> None:
        setup.add_batch(self.ledger, services, self._chance)
        problem = PlacementProblem(self.ledger, tuple(services), objectives=self._weights)
        solution = self._place(problem, self._budget, None)
        for allocation in problem.allocations(solution.placement):
            self.ledger.add(allocation)
        self.services += [np.concatenate([*s.values()]) for s in solution.placement.values()]
        self.left_out += len(solution.unplaced)
        share = setup.cores_of(services) / self.ledger.cluster.total("cpu")
        self.offered += 100 * share / (1 - setup.BATCH_SHARE)

    def violations(self) -> int:
        violations = ConstraintEvaluator(self.ledger, []).violations(self.ledger)
        return sum(violation.allocation.shares[violation.node] for violation in violations)

    def worst_loss(self, sets: Sequence[Sequence[int]], failing: int, seed: int) -> float:
        """The percentage that the hardest hit service loses when so many random sets fail."""
        chance, losses = np.random.default_rng(seed), []
        for _ in range(OUTAGES):
            down = np.zeros(NODES, dtype=np.bool_)
            down[[n for s in chance.choice(len(sets), failing, replace=False) for n in sets[s]]] = 1
            losses.append(max(down[nodes].mean() for nodes in self.services))
        return 100 * statistics.fmean(losses)


def under_load(placer: str, budget: Budget, weights: Objectives) -> Iterator[tuple[float, ...]]:
    """At each load: violations, fragmentation, imbalance and the services left out."""
    site, numbers = Site(placer, budget, weights), itertools.count()
    for load in LOADS:
        while round(site.offered) < load:
            site.cycle([*setup.pair(next(numbers)), *setup.pair(next(numbers))])
        values = measure(PlacementProblem(site.ledger, ()), {})
        yield site.violations(), 100 * values.fragmentation, values.balance, site.left_out


def under_outages(placer: str, budget: Budget, weights: Objectives) -> list[float]:
    """The losses when nodes fail and then when units do, at 80% load."""
    site, numbers = Site(placer, budget, weights), itertools.count()
    while site.offered < 80:
        site.cycle([setup.web(next(numbers)) for _ in range(4)])
    scopes = site.ledger.cluster.scopes
    cases = [("node", n) for n in NODES_OUT] + [(setup.UNIT, n) for n in UNITS_OUT]
    return [site.worst_loss(scopes[scope].members, n, budget.seed) for scope, n in cases]


def half_full(size: int) -> Ledger:
    """Five pairs of services in every rack, laid out alike, and their batch load."""

    def services(rack: int) -> tuple[Service, ...]:
        return tuple(s for number in range(5) for s in setup.pair(5 * rack + number))

    one_rack = PlacementProblem(Ledger(setup.cluster(setup.RACK_SIZE)), services(0))
    layouts = PLACERS["serial"](one_rack, Budget(steps=10_000), None).placement.values()
    ledger, placed = Ledger(setup.cluster(size)), []
    for rack, first in enumerate(range(0, size, setup.RACK_SIZE)):
        for service, layout in zip(services(rack), layouts, strict=True):
            shifted = {name: tuple(first + n for n in nodes) for name, nodes in layout.items()}
            for allocation in one_rack.allocations_of(service, shifted):
                ledger.add(allocation)
            placed.append(service)
    setup.add_batch(ledger, placed, np.random.default_rng(0))
    return ledger


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def cycle_milliseconds(placer: str, ledger: Ledger, seconds: float, weights: Objectives) -> float:
    problem, times = PlacementProblem(ledger, setup.pair(len(ledger.free)), objectives=weights), []
    for seed in range(TIMED_CYCLES):
        began = cpu_seconds()
        try:
            solution = PLACERS[placer](problem, Budget(seconds, seed=seed), None)
        except InputError:
            return math.nan
        times.append(cpu_seconds() - began)
        if solution.unplaced:
            print(f"{placer} ran out of time on {len(ledger.free):,} nodes", file=sys.stderr)
    return 1000 * statistics.median(times)


def experiments(
    placers: Sequence[str], seeds: int, seconds: float, weights: Objectives
) -> list[Figure]:
    load, loss = "Load, % of cores", "% lost by the hardest hit service"
    figures = [
        Figure("Violations: containers, once for each constraint", load, LOADS, places=0),
        Figure("Fragmented nodes, %", load, LOADS),
        Figure("Imbalance", load, LOADS, places=2),
        Figure(f"Node outages: {loss}", "Nodes down, of 500", NODES_OUT),
        Figure(f"Unit outages: {loss}", "Units down, of 25", UNITS_OUT),
        Figure("A cycle of two services, CPU ms", "Nodes", SIZES, places=0, logarithmic=True),
        Figure("Services left out", load, LOADS),
    ]
    budgets = [Budget(seconds, seed=seed) for seed in range(seeds)]
    ledgers = [half_full(size) for size in SIZES]
    for placer in placers:
        print(f"{placer} ...", file=sys.stderr, flush=True)
        *quality, left_out = np.mean([list(under_load(placer, b, weights)) for b in budgets], 0).T
        outages = np.mean([under_outages(placer, b, weights) for b in budgets], 0)
        losses = np.split(outages, [len(NODES_OUT)])
        times = [cycle_milliseconds(placer, ledger, seconds, weights) for ledger in ledgers]
        for figure, values in zip(figures, [*quality, *losses, times, left_out], strict=True):
            figure.lines[placer] = list(values)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chart", type=Path, default=Path("medea.svg"))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2.0, help="for one cycle")
    parser.add_argument("--placers", type=lambda text: text.split(","), default=list(PLACERS))
    parser.add_argument("--balance", type=float, default=0.0, help="the weight of that objective")
    arguments = parser.parse_args()
    weights = replace(DEFAULT_OBJECTIVES, balance=arguments.balance)
    figures = experiments(arguments.placers, arguments.seeds, arguments.seconds, weights)
    print(CAPTION, "", *map(table, figures), sep="\n")
    arguments.chart.write_text(svg(figures[:-1], CAPTION))


if __name__ == "__main__":
    main()
