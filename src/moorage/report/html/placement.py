"""The section that shows the services on each node and how full it is, rack by rack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from moorage.model.cluster import RACK, Cluster
from moorage.model.history import Floats
from moorage.model.outcome import NamedPlacement
from moorage.model.resources import CPU, MILLI, UNLIMITED, in_bytes
from moorage.model.wording import listed
from moorage.model.work import Service
from moorage.report.html.sections import fragment
from moorage.report.text import percent, plain, resource_name

_MOST_CARDS = 24


@dataclass(frozen=True)
class Column:
    """One resource on every node. A capacity of 0 means that there is none, or no limit."""

    name: str
    unit: str
    used: list[float]
    capacity: list[float]


def section(cluster: Cluster, services: Sequence[Service], placement: NamedPlacement) -> Markup:
    placed = [service for service in services if service.name in placement]
    used, tenants = _load(cluster, placed, placement)
    capacity = np.array([cluster.vector(node.capacity) for node in cluster.nodes], dtype=np.float64)
    capacity = np.where(capacity < UNLIMITED, capacity, 0).reshape(used.shape)
    columns = [
        _column(resource, used[:, position], capacity[:, position])
        for position, resource in enumerate(cluster.resources)
        if capacity[:, position].any() or used[:, position].any()
    ]
    data = {
        "nodes": [plain(node.name) for node in cluster.nodes],
        "services": [plain(service.name) for service in placed],
        "noun": "pod" if any(service.of_pods for service in services) else "service",
        "racks": _racks(cluster),
        "columns": columns,
        "tenants": tenants,
        "cards": len(cluster.nodes) <= _MOST_CARDS,
    }
    return fragment("placement", data=data, held=_held(cluster, used, capacity))


def _load(
    cluster: Cluster, services: Sequence[Service], placement: NamedPlacement
) -> tuple[Floats, list[list[int]]]:
    """Return what is allocated on each node, and the service of each replica on it."""
    tenants: list[list[int]] = [[] for _ in cluster.nodes]
    used = np.zeros((len(cluster.nodes), len(cluster.resources)))
    for position, service in enumerate(services):
        for container in service.containers:
            nodes = [cluster.index[n] for n in placement[service.name].get(container.name, ())]
            np.add.at(used, nodes, np.array(cluster.vector(container.request), dtype=np.float64))
            for node in nodes:
                tenants[node].append(position)
    return used, tenants


def _column(resource: str, used: Floats, capacity: Floats) -> Column:
    unit, scale = ("Gi", 2**30) if in_bytes(resource) else ("", MILLI)
    return Column(resource_name(resource), unit, _short(used / scale), _short(capacity / scale))


def _short(values: Floats) -> list[float]:
    """Round the values. Whole numbers lose their `.0`, which adds up over thousands of nodes."""
    return [int(value) if value.is_integer() else value for value in values.round(3).tolist()]


def _held(cluster: Cluster, used: Floats, capacity: Floats) -> str:
    """Describe the use, as in `50% of cores and 20% of memory`, without unlimited nodes."""
    totals = zip(cluster.resources, (used * (capacity > 0)).sum(0), capacity.sum(0), strict=True)
    return listed(
        [
            f"{percent(held / total)} of {'cores' if resource == CPU else resource}"
            for resource, held, total in totals
            if total and (held or resource == CPU)
        ]
    )


def _racks(cluster: Cluster) -> list[tuple[str, Sequence[int]]]:
    group = RACK if RACK in cluster.groups else next(iter(cluster.failure_domains or ()), None)
    if group is None:
        return [("", list(range(len(cluster.nodes))))]
    scope, noun = cluster.scopes[group], group.rpartition("/")[2]
    loose = [node for node, racks in enumerate(scope.sets_of) if not racks]
    names = [plain(n if noun in n.lower() else f"{noun.capitalize()} {n}") for n in scope.names]
    racks = [*zip(names, scope.members, strict=True), (plain(f"In no {noun}"), loose)]
    return [(name, nodes) for name, nodes in racks if nodes]
