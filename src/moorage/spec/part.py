"""What the reader of another program's file gives, to be merged with the workload files."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from moorage.files.source import Source
from moorage.model.cluster import Network, Node, Partition
from moorage.model.work import Workflow


@dataclass(frozen=True, kw_only=True)
class Part:
    nodes: tuple[Node, ...] = ()
    groups: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    """One that names no nodes has them all."""
    network: Network | None = None
    implied_network: Network | None = None
    """It holds only if no file gives a network."""
    workflows: tuple[Workflow, ...] = ()
    live: bool = False
    """Whether the nodes are those of the engine that is to run the work."""


@dataclass
class Layer:
    """Files that are merged as equals. Those of `--versus` are a second layer, on top."""

    workload_files: list[Source] = field(default_factory=list)
    parts: list[tuple[Source, Part]] = field(default_factory=list)
    preset: str | None = None
    """It replaces the queue that the files up to here give."""
