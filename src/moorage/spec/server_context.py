"""A server, as the reader of the files that are sent to it sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from moorage.files.source import Source
from moorage.model.cluster import Cluster
from moorage.spec.cluster import ClusterBuilder, Parsed
from moorage.spec.document import Document, Place, Reading
from moorage.spec.fields import given
from moorage.spec.part import Part

WORK = frozenset(["services", "jobs", "workflows"])
POLICY = frozenset(["policy"])

_REMEDIES = {
    **dict.fromkeys(WORK, "Hand work to `moorage submit`."),
    "policy": "Leave it out here. The operator sets it with `moorage policy set`.",
    "rings": "Leave it out: a server takes no rings. Use `moorage run`.",
    "outages": "Leave it out: outages can only be simulated.",
    "slowdowns": "Leave it out: slowdowns can only be simulated.",
}
_OF_THE_CLUSTER = "Leave it out here. It belongs in the files of `moorage serve`."


@dataclass(frozen=True)
class ServerContext:
    """It has the cluster, and work that `after` and constraints may name."""

    cluster: Cluster
    sections: frozenset[str]
    """Those that the files may have."""
    defaults: Mapping[str, float] = field(default_factory=dict)
    tags: frozenset[str] = frozenset()
    """Those that its services carry."""

    def admit(self, layers: Sequence[Parsed], reading: Reading) -> ClusterBuilder:
        for layer in layers:
            for top, file in layer.files:
                for section in sorted(given(file).keys() - self.sections - {"version"}):
                    remedy = _REMEDIES.get(section, _OF_THE_CLUSTER)
                    (top / section).complain("cannot be sent with this command", remedy)
            for top, part in layer.parts:
                if part.nodes or part.network:
                    top.complain("describes a cluster", _OF_THE_CLUSTER)
                elif "workflows" not in self.sections:
                    top.complain("is a workflow", _REMEDIES["workflows"])
        return _Standing(reading, self.cluster)


class _Standing(ClusterBuilder):
    """A cluster that is built already."""

    def __init__(self, reading: Reading, cluster: Cluster) -> None:
        place = Place(Document(Source("the server's nodes", Path("/"), b""), reading))
        part = Part(nodes=cluster.nodes, partitions=cluster.partitions)
        super().__init__(reading, [Parsed([], [(place, part)])], None)
        self._cluster = cluster

    @property
    def scopes(self) -> list[str]:
        return list(self._cluster.scopes)

    def build(self) -> Cluster:
        return self._cluster
