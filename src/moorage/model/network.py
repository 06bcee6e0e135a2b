"""What joins the nodes. Bandwidths are bytes a second, and times seconds."""

from dataclasses import dataclass
from enum import StrEnum

from moorage.model.routing import Routing


class Contention(StrEnum):
    IDEAL = "ideal"
    """Every transfer has its route to itself."""
    ONE_PORT = "one-port"
    """A node takes part in one send and one receive at a time."""
    SHARED = "shared"
    """Transfers share each link max-min fairly."""


@dataclass(frozen=True, slots=True)
class Link:
    ends: tuple[str, str]
    """An end that is no node is a router."""
    bandwidth: float
    latency: float = 0.0
    full_duplex: bool = True
    """If not, both directions share the bandwidth."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Network:
    """A star unless it has links. Every node can reach every other."""

    model: Contention = Contention.SHARED
    bandwidth: float | None = None
    """In a star, of each node that gives none of its own. None is without limit."""
    latency: float = 0.0
    """In a star, of each node's link."""
    links: tuple[Link, ...] = ()
    routing: Routing | None = None
    """It takes the place of the star and the links."""
