"""The time of a cycle that places two services, as the cluster and what it holds grow.

    placement_cycle.py [--seeds N]

Every service has ten workers and a master, wants its workers in one rack and near its master, and
limits a tag that a quarter of all services carry, so each newcomer is watched by many that stand.
A cycle is the copy of the ledger, the search and the check. Times are the median CPU time.
"""

import argparse
import statistics
import time
from collections.abc import Iterator

from moorage.cluster.ledger import Ledger
from moorage.model.cluster import RACK, Cluster, Node
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.resources import MILLI, Resources
from moorage.model.work import Container, Service
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget

RACK_SIZE, WORKERS, FAMILIES = 25, 10, 4
CASES = ((50, 36), (500, 360), (5_000, 0), (5_000, 1_800), (5_000, 3_600))
"""The nodes, and the services that stand on them."""


def cluster_of(size: int) -> Cluster:
    nodes = tuple(Node(f"n{n}", Resources(32 * MILLI, 128 * 2**30)) for n in range(size))
    names = [node.name for node in nodes]
    racks = {f"r{at}": tuple(names[at : at + RACK_SIZE]) for at in range(0, size, RACK_SIZE)}
    return Cluster(nodes, {RACK: racks})


def service_of(number: int) -> Service:
    name, family = f"s{number}", Tags([f"family{number % FAMILIES}"])
    request = Resources(2 * MILLI, 8 * 2**30)
    return Service(
        name=name,
        containers=(
            Container(name="master", request=request),
            Container(name="worker", count=WORKERS, request=request, tags=family),
        ),
        constraints=(
            Constraint(((Cardinality(family, max=3),),), family),
            Constraint(((Cardinality(family, RACK, max=80),),), family, weight=1),
            Constraint(((Cardinality(Tags([f"{name}/master"]), RACK, min=1),),), family, weight=1),
        ),
    )


def filled(size: int, services: int) -> Ledger:
    """The services stand in one rack each, spread over its nodes."""
    problem, racks = PlacementProblem(Ledger(cluster_of(size)), ()), size // RACK_SIZE
    for number in range(services):
        turn, rack = divmod(number, racks)
        seats = range(turn * (WORKERS + 1), (turn + 1) * (WORKERS + 1))
        master, *workers = (rack * RACK_SIZE + seat % RACK_SIZE for seat in seats)
        layout = {"master": (master,), "worker": tuple(workers)}
        for allocation in problem.allocations_of(
            service_of(FAMILIES * number + turn % FAMILIES), layout
        ):
            problem.ledger.add(allocation)
    return problem.ledger


def cycles(ledger: Ledger, seeds: int) -> Iterator[tuple[float, int]]:
    """The milliseconds of each, and the services and wishes that it failed."""
    for seed in range(seeds):
        began = time.process_time()
        problem = PlacementProblem(ledger.copy(), (service_of(-1), service_of(-2)))
        solution = place(problem, Budget(steps=DEFAULT_STEPS, seed=seed))
        yield 1e3 * (time.process_time() - began), len(solution.unplaced) + solution.violations


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    print("| Nodes | Containers that stand | Cycle, ms | Left out or violated |")
    print("| --- | --- | --- | --- |")
    for size, services in CASES:
        times, failures = zip(*cycles(filled(size, services), seeds), strict=True)
        held, median = services * (WORKERS + 1), statistics.median(times)
        print(f"| {size:,} | {held:,} | {median:.1f} | {sum(failures)} |", flush=True)


if __name__ == "__main__":
    main()
