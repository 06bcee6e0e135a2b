"""How full each node is: a card for each of a few, and a square for each of many."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from moorage.model.resources import MEMORY
from moorage.model.wording import number, size
from moorage.report.html import fragment
from moorage.report.text import resource_name
from moorage.server.totals import resource_totals
from moorage.server.view import Json

_MOST_CARDS = 24
_MOST_SQUARES = 600


@dataclass(frozen=True)
class Load:
    resource: str
    used: float
    capacity: float

    @property
    def label(self) -> str:
        return resource_name(self.resource)

    @property
    def share(self) -> float:
        return min(self.used / self.capacity, 1.0)

    @property
    def text(self) -> str:
        worded = size if self.resource == MEMORY else number
        return f"{worded(self.used) if self.used else 0} of {worded(self.capacity)}"


@dataclass(frozen=True)
class _Tile:
    name: str
    running: int
    drained: bool
    loads: list[Load]

    @property
    def share(self) -> float:
        return max((load.share for load in self.loads), default=0.0)


def loads(capacity: Mapping[str, float | None], used: Mapping[str, float | None]) -> list[Load]:
    """Of the resources that have a limit."""
    return [Load(name, used.get(name) or 0, most) for name, most in capacity.items() if most]


def nodes_section(nodes: Sequence[Json]) -> Markup:
    each = -(-len(nodes) // _MOST_SQUARES) or 1
    tiles = [_tile(nodes[first : first + each]) for first in range(0, len(nodes), each)]
    return fragment("nodes", tiles=tiles, cards=len(nodes) <= _MOST_CARDS, each=each)


def _tile(nodes: Sequence[Json]) -> _Tile:
    return _Tile(
        name=nodes[0]["name"] + (f" to {nodes[-1]['name']}" if nodes[1:] else ""),
        running=sum(node["running"] for node in nodes),
        drained=any(node["drained"] for node in nodes),
        loads=loads(resource_totals(nodes, "capacity"), resource_totals(nodes, "used")),
    )
