"""Reads task graphs in Graphviz's DOT language, and writes a workflow's plan in it.

`Weight` is a node's runtime, and an edge's seconds of transfer. What is written can be read back.

The parser is our own because pydot is too slow: a graph of 1,000 tasks takes 1.72 s there, and
0.012 s here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product

from moorage.files import limits, quantities
from moorage.files.diagnostics import BadValueError, printable, quoted
from moorage.files.source import Source
from moorage.importers.workflow_draft import Draft
from moorage.model.cluster import Cluster, Contention, Network
from moorage.model.errors import InputError
from moorage.model.resources import MILLI
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.model.wording import data_size, duration
from moorage.model.work import Task, Workflow
from moorage.spec.layer import ImportedPart

Attributes = dict[str, str]

_KEYWORDS = frozenset({"strict", "graph", "digraph", "subgraph", "node", "edge"})
_ID, _QUOTED, _END = "a name", "a quoted name", "the end of the file"
_TOKEN = re.compile(
    r"""(?>\s++|(?://|\#)[^\n]*+|/\*.*?\*/)*+
    (?:(?P<sign>->|--|[][{}=;,:+])
      |(?P<word>-?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?(?![\w.])|[\w\x80-\U0010ffff]++)
      |"(?P<quoted>(?>[^"\\]++|\\.)*+)"
      |(?P<other>.|\Z))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r'\\(["\\\n])')
_ANGLE = re.compile("[<>]")

_CRITICAL = {"color": "firebrick", "penwidth": "2.5"}

_A_BYTE_A_SECOND = Network(model=Contention.IDEAL, bandwidth=1.0)
"""The network on which an edge's weight is both its bytes and its seconds."""


@dataclass(slots=True)
class Item:
    """A node or an edge."""

    line: int
    attributes: Attributes


@dataclass
class Graph:
    line: int
    strict: bool
    name: str = ""
    nodes: dict[str, Item] = field(default_factory=dict)
    edges: list[tuple[str, str, Item]] = field(default_factory=list)
    """Only a strict graph has at most one edge for each pair of nodes."""


def read_dot(source: Source) -> ImportedPart:
    workflows = tuple(_workflow(graph, source) for graph in parse_dot(source))
    return ImportedPart(workflows=workflows, implied_network=_A_BYTE_A_SECOND)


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
        draft.reject(name, f"has a {key} that {error.predicate}", error.remedy)


@dataclass
class _Scope:
    """A graph's or subgraph's own defaults, and the nodes that are named in it."""

    parent: "_Scope | None" = None
    defaults: dict[str, Attributes] = field(default_factory=lambda: {"node": {}, "edge": {}})
    members: dict[str, None] = field(default_factory=dict)
    subgraphs: dict[str, "_Scope"] = field(default_factory=dict)

    def inherited(self, kind: str) -> Attributes:
        return (self.parent.inherited(kind) if self.parent else {}) | self.defaults[kind]


def parse_dot(source: Source) -> Iterator[Graph]:
    tokens = _Tokens(source)
    while tokens.kind != _END:
        yield _Parser(tokens).graph
        tokens.skip(";")


class _Tokens:
    """A tokenizer. `kind` and `text` describe the next token."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = source.text.replace("\r\n", "\n").replace("\r", "\n")
        self._start = self._end = self._counted = 0
        self._line = 1
        self.kind = self.text = ""
        self.advance()

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._start)
        self._counted = self._start
        return self._line

    def advance(self) -> None:
        match = _TOKEN.match(self._text, self._end)
        assert match is not None
        group = match.lastgroup or ""
        self._start, self._end = match.start(group), match.end()
        self.kind = self.text = text = match[group]
        if group == "word":
            self.kind = text.lower() if text.lower() in _KEYWORDS else _ID
        elif group == "quoted":
            self.kind = _QUOTED
            self.text = _ESCAPE.sub(lambda m: m[1].strip("\n"), text) if "\\" in text else text
        elif group == "other":
            self._unusual()

    def skip(self, kind: str) -> bool:
        if found := self.kind == kind:
            self.advance()
        return found

    def expect(self, kind: str) -> None:
        if not self.skip(kind):
            raise self.unexpected(f'"{kind}"')

    def name(self) -> str:
        kind, text = self.kind, self.text
        if kind is not _ID and kind is not _QUOTED:
            raise self.unexpected("a name or a value")
        self.advance()
        while kind is _QUOTED and self.skip("+"):
            text += self.text
            if not self.skip(_QUOTED):
                raise self.unexpected("text in quotes")
        return text

    def unexpected(self, wanted: str) -> InputError:
        found = _END if self.kind == _END else quoted(self.text)
        remedy = "Check the brackets there, and put quotes around a name that is not one word."
        return self.error(f"this is not valid DOT: {wanted} should come here, not {found}.", remedy)

    def error(self, cause: str, remedy: str) -> InputError:
        return InputError.of(cause, remedy, self._source.at(self.line))

    def _unusual(self) -> None:
        """Handle the end of the file, an HTML string, or something that is never closed."""
        if not self.text:
            self.kind = _END
        elif self.text == "<" and self._html():
            self.kind = _ID
        elif self._text.startswith(("<", '"', "/*"), self._start):
            raise self.error("a quote or a comment begins here and never ends.", "Close it.")

    def _html(self) -> bool:
        depth = 0
        for angle in _ANGLE.finditer(self._text, self._start):
            depth += 1 if angle[0] == "<" else -1
            if not depth:
                self.text, self._end = self._text[self._start + 1 : angle.start()], angle.end()
                return True
        return False


class _Parser:
    """Reads one graph."""

    def __init__(self, tokens: _Tokens) -> None:
        self._tokens = tokens
        self._edge_between: dict[tuple[str, str], Item] = {}
        self.graph = Graph(tokens.line, strict=tokens.skip("strict"))
        if tokens.kind == "graph":
            cause = "this graph is undirected, so it does not say which task comes first."
            raise tokens.error(cause, "Write digraph, and -> for its edges.")
        tokens.expect("digraph")
        if tokens.kind != "{":
            self.graph.name = tokens.name()
        self._block(_Scope(), 0)

    def _block(self, scope: _Scope, depth: int) -> None:
        tokens = self._tokens
        if depth > limits.NESTING:
            raise tokens.error(f"is nested more than {limits.NESTING} deep.", "Check its braces.")
        tokens.expect("{")
        while not tokens.skip("}"):
            if tokens.kind == _END:
                raise tokens.unexpected('"}"')
            if (kind := tokens.kind) in ("graph", "node", "edge"):
                tokens.advance()
                scope.defaults.get(kind, {}).update(self._attributes())
            elif not tokens.skip(";"):
                self._statement(scope, depth)

    def _statement(self, scope: _Scope, depth: int) -> None:
        tokens, line = self._tokens, self._tokens.line
        of_nodes = tokens.kind not in ("subgraph", "{")
        chain = [self._operand(scope, depth)]
        while tokens.skip("->"):
            chain.append(self._operand(scope, depth))
        attributes = self._attributes()
        for name in chain[0] if of_nodes and len(chain) == 1 else ():
            self.graph.nodes[name].attributes.update(attributes)
        for tails, heads in pairwise(chain):
            if len(self.graph.edges) + len(tails) * len(heads) > limits.EDGES:
                raise tokens.error(
                    f"has more than {limits.EDGES:,} edges.", "Give a smaller graph."
                )
            item = Item(line, scope.inherited("edge") | attributes)
            for tail, head in product(tails, heads):
                self._edge(tail, head, item, attributes)

    def _edge(self, tail: str, head: str, item: Item, own: Attributes) -> None:
        if self.graph.strict:
            if known := self._edge_between.get((tail, head)):
                known.attributes.update(own)
                return
            item = self._edge_between[tail, head] = Item(item.line, dict(item.attributes))
        self.graph.edges.append((tail, head, item))

    def _operand(self, scope: _Scope, depth: int) -> list[str]:
        """Return the nodes of a subgraph or a list, or no nodes for an attribute of the graph."""
        tokens = self._tokens
        if tokens.skip("subgraph") or tokens.kind == "{":
            inner = _Scope(scope)
            if tokens.kind != "{":
                inner = scope.subgraphs.setdefault(tokens.name(), inner)
            self._block(inner, depth + 1)
            scope.members.update(inner.members)
            return list(inner.members)
        names: list[str] = []
        while not names or tokens.skip(","):
            line, name = tokens.line, tokens.name()
            if not names and tokens.skip("="):
                tokens.name()
                break
            while tokens.skip(":"):  # A port, which only a drawing needs.
                tokens.name()
            if name not in self.graph.nodes:
                self.graph.nodes[name] = Item(line, scope.inherited("node"))
            scope.members[name] = None
            names.append(name)
        return names

    def _attributes(self) -> Attributes:
        tokens, attributes = self._tokens, {}
        while tokens.skip("["):
            while not tokens.skip("]"):
                key = tokens.name()
                tokens.expect("=")
                attributes[key] = tokens.name()
                if tokens.kind in (",", ";"):
                    tokens.advance()
        return attributes


def dot_lines(workflow: Workflow, plan: WorkflowPlan, cluster: Cluster) -> Iterator[str]:
    """Yield the lines of a graph that shows where and when each task runs."""
    title = _label(workflow.name, duration(plan.makespan))
    yield f"digraph {_quoted(workflow.name)} {{\n"
    yield f"  graph [label={title}, labelloc=t];\n"
    yield "  node [shape=box, style=rounded];\n"
    critical, critical_edges = set(plan.critical_path), set(pairwise(plan.critical_path))
    for task in workflow.tasks:
        attributes = _task_attributes(task, plan.tasks[task.name], cluster)
        yield _statement(_quoted(task.name), attributes, task.name in critical)
    for task in workflow.tasks:
        for parent, sent in task.parents.items():
            attributes = {"Weight": _number(sent)} | (
                {"label": _label(data_size(sent))} if sent else {}
            )
            edge = f"{_quoted(parent)} -> {_quoted(task.name)}"
            yield _statement(edge, attributes, (parent, task.name) in critical_edges)
    yield "}\n"


def _task_attributes(task: Task, slot: Slot, cluster: Cluster) -> dict[str, str]:
    runtime, request = task.step.runtime, task.step.request
    if runtime is None or slot.node in task.runtime_on:
        runtime = task.runtime_on[slot.node] * cluster.nodes[cluster.index[slot.node]].speed
    attributes = {"Weight": _number(runtime)}
    if request.cpu != MILLI:
        attributes["cpu"] = _number(request.cpu / MILLI)
    if request.memory:
        attributes["memory"] = f'"{request.memory}B"'
    when = f"{duration(slot.start)} to {duration(slot.end)}"
    return attributes | {
        "Processor": _quoted(slot.node),
        "Start": _number(slot.start),
        "Finish": _number(slot.end),
        "label": _label(task.name, f"{slot.node}, {when}"),
    }


def _statement(subject: str, attributes: dict[str, str], critical: bool) -> str:
    pairs = (attributes | _CRITICAL if critical else attributes).items()
    return f"  {subject} [{', '.join(f'{key}={value}' for key, value in pairs)}];\n"


def _number(value: float) -> str:
    """Format a number, in quotes if it has an exponent, which DOT's numerals cannot have."""
    text = repr(value).removesuffix(".0")
    return f'"{text}"' if "e" in text else text


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _quoted(text: str) -> str:
    return f'"{_escaped(text)}"'


def _label(*lines: str) -> str:
    """Quote the lines of a label, in which Graphviz expands entities as well as backslashes."""
    return '"' + "\\n".join(_escaped(printable(line)).replace("&", "&amp;") for line in lines) + '"'
