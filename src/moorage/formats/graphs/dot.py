"""Task graphs in DOT. `Weight` is a node's runtime, and an edge's seconds of transfer."""

from moorage.formats import limits, quantities
from moorage.formats.complaints import BadValueError
from moorage.formats.graphs.dot_syntax import Graph, Item, parse_dot
from moorage.formats.graphs.draft import Draft
from moorage.formats.part import Part
from moorage.formats.source import Source
from moorage.model.network import Contention, Network
from moorage.model.work import Workflow

_A_BYTE_A_SECOND = Network(model=Contention.IDEAL, bandwidth=1.0)
"""On which an edge's weight is both its bytes and its seconds."""


def read_dot(source: Source) -> Part:
    workflows = tuple(_workflow(graph, source) for graph in parse_dot(source))
    return Part(workflows=workflows, implied_network=_A_BYTE_A_SECOND)


def _workflow(graph: Graph, source: Source) -> Workflow:
    draft = Draft(source)
    for name, node in graph.nodes.items():
        _add_task(draft, name, node)
    for parent, child, edge in graph.edges:
        given = edge.attributes.get("Weight") or 0
        size = draft.number(child, "an edge of Weight", given, limits.BYTES, edge.line)
        draft.send(parent, child, size + draft.entries[child].parents.get(parent, 0), edge.line)
    return draft.workflow(graph.name, graph.line)


def _add_task(draft: Draft, name: str, node: Item) -> None:
    entry, given = draft.add(name, node.line), node.attributes
    remedy = "Give it one in seconds, as in [Weight=10], with a capital W."
    entry.runtime = draft.runtime(name, "Weight", given.get("Weight") or None, remedy)
    try:
        if given.get(key := "cpu"):
            entry.cpu = quantities.thousandths(given[key])
        if given.get(key := "memory"):
            entry.memory = quantities.size(given[key])
    except BadValueError as error:
        draft.complain(name, f"has a {key} that {error.predicate}", error.remedy)
