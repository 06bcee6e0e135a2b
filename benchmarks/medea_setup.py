"""The simulated cluster and services of medea.py: the outline is the paper's, the sizes ours."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.cluster import NODE, RACK, Cluster, Node
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.resources import MILLI, Resources
from moorage.model.work import Container, Service

RACK_SIZE, UNITS, UNIT = 50, 25, "unit"
BATCH_SHARE = 0.25
"""Of the load."""


def amounts(cores: float, gibibytes: int) -> Resources:
    return Resources(round(cores * MILLI), gibibytes * 2**30)


def cluster(size: int) -> Cluster:
    """Equal nodes in racks, and in units that cut across the racks and fail together."""
    names = [f"n{index}" for index in range(size)]
    racks = {f"r{i}": tuple(names[i : i + RACK_SIZE]) for i in range(0, size, RACK_SIZE)}
    units = {f"u{i}": tuple(names[i::UNITS]) for i in range(UNITS)}
    return Cluster(tuple(Node(n, amounts(16, 64)) for n in names), {RACK: racks, UNIT: units})


def _entry(name: str, count: int, cores: float, gibibytes: int, *tags: str) -> Container:
    return Container(
        name=name, count=count, request=amounts(cores, gibibytes), tags=frozenset(tags)
    )


def _wish(
    subject: str, target: str, scope: str, least: int = 0, most: int | None = None
) -> Constraint:
    term = Cardinality(frozenset([target]), scope, least, most)
    return Constraint(((term,),), frozenset([subject]), weight=1.0)


def hbase(name: str) -> Service:
    region, master = f"{name}/region", f"{name}/master"
    helpers = (_entry(role, 1, 1, 2) for role in ("master", "thrift", "secondary"))
    return Service(
        name=name,
        containers=(*helpers, _entry("region", 10, 3, 12, "region")),
        constraints=(
            _wish(region, region, RACK, least=9),
            _wish(region, "region", NODE, most=1),
            _wish(master, f"{name}/thrift", NODE, least=1),
            _wish(master, f"{name}/secondary", NODE, most=0),
        ),
    )


def tensorflow(name: str) -> Service:
    worker = f"{name}/worker"
    return Service(
        name=name,
        containers=(
            _entry("chief", 1, 1, 4),
            _entry("parameters", 2, 1.5, 5),
            _entry("worker", 8, 3, 10, "worker"),
        ),
        constraints=(_wish(worker, worker, RACK, least=7), _wish(worker, "worker", NODE, most=3)),
    )


def pair(number: int) -> tuple[Service, Service]:
    return hbase(f"hbase{number}"), tensorflow(f"tensorflow{number}")


def web(number: int) -> Service:
    """Fifty replicas that would rather be in different units."""
    name = f"web{number}"
    entry = _entry("main", 50, 2 + number % 3, 8)
    return Service(name=name, containers=(entry,), constraints=(_wish(name, name, UNIT, most=0),))


def cores_of(services: Sequence[Service]) -> int:
    return sum(c.count * c.request.cpu for service in services for c in service.containers)


def add_batch(ledger: Ledger, beside: Sequence[Service], chance: np.random.Generator) -> None:
    """Tasks of one core, on random nodes with room: the batch load that goes with the services."""
    request = amounts(1, 3)
    room = (ledger.free // ledger.cluster.vector(request)).min(axis=1)
    slots = np.repeat(np.arange(len(room)), room)
    count = round(cores_of(beside) * BATCH_SHARE / (1 - BATCH_SHARE) / request.cpu)
    nodes = chance.choice(slots, min(count, len(slots)), replace=False)
    ledger.add(Allocation("batch", request, Counter(nodes.tolist())))
