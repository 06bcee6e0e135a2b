"""Routes that are given outright, as a SimGrid platform gives them, and not found in a graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

Path = tuple[int, ...]
"""Positions in `Routing.channels`."""


class Channel(NamedTuple):
    """A link, or one direction of a link whose directions do not share their bandwidth."""

    bandwidth: float
    latency: float = 0.0
    shared: bool = True
    """If not, every transfer may have the whole bandwidth."""


class Access(NamedTuple):
    """How a node reaches its site, and is reached from there."""

    site: int
    out: Path = ()
    back: Path = ()


@dataclass(frozen=True)
class Routing:
    """The nodes of one cabinet or cluster are one site, which keeps the table of routes small."""

    channels: tuple[Channel, ...]
    access: Mapping[str, Access]
    """For every node."""
    between: tuple[tuple[Path, ...], ...]
    """From each site to each, itself included."""

    def route(self, source: str, target: str) -> Path:
        """Between two different nodes. No channel is in it twice."""
        sender, receiver = self.access[source], self.access[target]
        return (*sender.out, *self.between[sender.site][receiver.site], *receiver.back)
