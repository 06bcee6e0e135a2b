"""Graphviz's DOT language, to each graph's nodes and edges with their attributes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, product

from moorage.formats import limits
from moorage.formats.complaints import quoted
from moorage.formats.source import Source
from moorage.model.errors import InputError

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
    """Only a strict graph has each pair once."""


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
    """`kind` and `text` are those of the next token."""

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
        """The end, an HTML string, or something that is never closed."""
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
            cause = "this graph has no directions, so it does not say which task comes first."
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
        """The nodes of a subgraph or a list. None for an attribute of the graph."""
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
