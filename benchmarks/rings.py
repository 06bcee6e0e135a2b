"""The planners of rings on SimGrid's platforms, and on 100 unequal nodes.

python benchmarks/rings.py PLATFORMS [--steps N] [--only NAME]
"""

import argparse
import csv
import random
import time
from collections.abc import Iterator
from pathlib import Path

import moorage
from moorage.model.cluster import Cluster, Link, Network, Node
from moorage.model.resources import Resources
from moorage.model.ring import Ring
from moorage.model.work import TaskSpec
from moorage.ring.planners import plan_ring
from moorage.ring.topology import RingProblem
from moorage.search.budget import Budget

RATIOS = (0.64, 0.064, 0.0064)
"""Megabits that are sent to a neighbor, for each megaflop of an iteration."""
MEGAFLOPS, FASTEST = 1_000, 100
"""Of an iteration, and those a second of the fastest host of every platform."""
MEGABIT = 125_000


def platforms(folder: Path) -> Iterator[tuple[str, Cluster]]:
    yield from cities(folder / "lyon_strasbourg_hosts.tsv")
    for path in sorted(folder.glob("*.xml.gz")):
        cluster = moorage.load(path).cluster
        assert cluster is not None
        yield path.name.partition(".")[0], cluster
    yield "100 in a tree", racks(meshed=False)
    yield "100 in a mesh", racks(meshed=True)


def cities(table: Path) -> Iterator[tuple[str, Cluster]]:
    """Their real speeds. Their links are not known, so each is a star of 100 Mb/s."""
    with table.open(newline="") as lines:
        hosts = list(csv.DictReader(lines, delimiter="\t"))
    for city, domain in (("Lyon", "ens-lyon.fr"), ("Strasbourg", "u-strasbg.fr")):
        nodes = tuple(
            Node(host["host"], Resources(), speed=float(host["mflops"]) / FASTEST)
            for host in hosts
            if host["host"].endswith(domain)
        )
        yield city, Cluster(nodes, network=Network(bandwidth=100 * MEGABIT))


def racks(*, meshed: bool) -> Cluster:
    """No two nodes or links are alike. In the mesh, the ten racks also form a circle."""
    chance = random.Random(1)
    nodes = [Node(f"n{at}", Resources(), speed=chance.uniform(0.2, 1)) for at in range(100)]
    links = [
        Link((node.name, f"r{at % 10}"), chance.uniform(20e6, 200e6), 50e-6)
        for at, node in enumerate(nodes)
    ]
    ends = [(f"r{at}", "core") for at in range(10)]
    ends += [(f"r{at}", f"r{(at + 1) % 10}") for at in range(10 * meshed)]
    links += [Link(each, chance.uniform(20e6, 200e6), 50e-6) for each in ends]
    return Cluster(tuple(nodes), network=Network(links=tuple(links)))


def row(cluster: Cluster, ratio: float, budget: Budget) -> str:
    exchange = ratio * MEGAFLOPS * MEGABIT
    ring = Ring(name="ring", step=TaskSpec(), work=MEGAFLOPS / FASTEST, exchange=exchange)
    problem = RingProblem(ring, cluster, list(cluster.index))
    h1, h2 = plan_ring(problem, "h1"), plan_ring(problem, "h2")
    began = time.process_time()
    best = plan_ring(problem, "search", budget)
    seconds = time.process_time() - began
    one, two, own = (f"{p.step / MEGAFLOPS:.4g} ({len(p.nodes)})" for p in (h1, h2, best))
    gains = f"{1 - best.step / h2.step:.1%} | {best.step / best.bound - 1:.1%}"
    return f"{one} | {two} | {1 - h2.step / h1.step:.1%} | {own} | {gains} | {seconds:.1f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", type=Path)
    parser.add_argument("--steps", type=int, help="in place of the ten seconds")
    parser.add_argument("--only", default="", help="the platforms whose name holds this")
    options = parser.parse_args()
    print("| Platform | Ratio | H1 | H2 | Gain | Search | Gain on H2 | Above bound | CPU |")
    print("| --- " * 9 + "|")
    for name, cluster in platforms(options.platforms):
        for ratio in RATIOS if options.only in name else ():
            figures = row(cluster, ratio, Budget(steps=options.steps))
            print(f"| {name}, {len(cluster.nodes)} | {ratio} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
