"""What the reader of another program's file gives, to be merged with the workload files."""

from dataclasses import dataclass

from moorage.model.cluster import Node
from moorage.model.network import Network
from moorage.model.work import Workflow


@dataclass(frozen=True, kw_only=True)
class Part:
    nodes: tuple[Node, ...] = ()
    network: Network | None = None
    implied_network: Network | None = None
    """It holds only if no file gives a network."""
    workflows: tuple[Workflow, ...] = ()
