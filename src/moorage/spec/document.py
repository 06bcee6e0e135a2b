"""A parsed file, and places in it that can be complained of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from moorage.files.diagnostics import Diagnostics, quoted, shown
from moorage.files.source import Source
from moorage.model.errors import Origin

Keys = tuple[str | int, ...]
"""The way from the top of a document to one of its values."""

_Entry = TypeVar("_Entry")

_NOUNS = {
    "nodes": "node",
    "services": "service",
    "containers": "container",
    "components": "component",
    "constraints": "constraint",
    "any_of": "any_of option",
    "jobs": "job",
    "workflows": "workflow",
    "rings": "ring",
    "tasks": "task",
    "links": "link",
    "outages": "outage",
    "slowdowns": "slowdown",
}


@dataclass
class Reading:
    """What all the documents of one workload share."""

    errors: Diagnostics
    warnings: Diagnostics
    whole: bool = True
    """Whether every file could be parsed. If not, an unknown name proves nothing."""
    lost: set[str] = field(default_factory=set)
    """The sections, such as `jobs`, that lost an entry to an error. The same holds for them."""

    def knows_all(self, *sections: str) -> bool:
        return self.whole and self.lost.isdisjoint(sections)


@dataclass
class Document:
    """Mappings, lists, None and text: a number is still as it was typed."""

    source: Source
    reading: Reading
    tree: object = None
    lines: Mapping[Keys, int] = field(default_factory=dict)
    refused: dict[Keys, set[str | int]] = field(default_factory=dict)
    """What was complained of and taken out, by its holder. That it is missing is no new fault."""
    guessed: set[Keys] = field(default_factory=set)
    """Keys that stand in for misspelled ones."""

    def find_lines(self) -> Mapping[Keys, int]:
        """`lines`, for a format that works them out only on demand."""
        return self.lines

    def complain_of_repeat(self, keys: Keys, first: int, line: int) -> None:
        self.reading.errors.add(
            self.source.at(line),
            f"the key {quoted(str(keys[-1]))} is given twice, first on line {first}.",
            "Keep one of them.",
        )


@dataclass(slots=True)
class Place:
    document: Document
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.document, (*self.keys, key))

    def each(
        self, key: str | int, entries: Iterable[_Entry | None] | None
    ) -> Iterator[tuple["Place", _Entry]]:
        """The entries of the list under `key`, each with its place."""
        for index, entry in enumerate(entries or ()):
            if entry is not None:
                yield Place(self.document, (*self.keys, key, index)), entry

    @property
    def origin(self) -> Origin:
        """With a line if that is known without a search."""
        return self.document.source.at(self._line(self.document.lines))

    @property
    def exact_origin(self) -> Origin:
        return self.document.source.at(self._line(self.document.find_lines()))

    def lost(self, key: str | int) -> bool:
        """Whether the value under this key was refused."""
        return key in self.document.refused.get(self.keys, ())

    @property
    def lost_a_value(self) -> bool:
        """Whether one of its keys or entries was refused."""
        return self.keys in self.document.refused

    def require(self, key: str | int, entries: Sequence[object] | None, remedy: str) -> None:
        """Complain if the list under this key is missing or empty, and no error made it so."""
        if entries and any(entry is not None for entry in entries):
            return
        if not self.lost(key) and not (self / key).lost_a_value:
            (self / key).complain("is missing" if entries is None else "is empty", remedy)

    def complain(self, predicate: str, remedy: str = "") -> None:
        """`predicate` ends a sentence about this place, as in "has no name"."""
        self.document.reading.errors.add(self.exact_origin, f"{self} {predicate}.", remedy)

    def warn(self, predicate: str, remedy: str = "") -> None:
        self.document.reading.warnings.add(self.exact_origin, f"{self} {predicate}.", remedy)

    def __str__(self) -> str:
        """For example `service "web", container "app": memory`."""
        entries: list[str] = []
        keys: list[str] = []
        value = self.document.tree
        for key in self.keys:
            value = child(value, key)
            if isinstance(key, str):
                keys.append(shown(key))
                continue
            name = child(value, "name")
            noun = _NOUNS.get(keys.pop(), "entry") if keys else "term"
            entries.append(f"{noun} {quoted(name) if name and isinstance(name, str) else key + 1}")
        return ": ".join(filter(None, [", ".join(entries), ".".join(keys)])) or "the file"

    def _line(self, lines: Mapping[Keys, int]) -> int | None:
        """Its own line, or that of the nearest value around it."""
        for depth in range(len(self.keys) if lines else -1, -1, -1):
            if line := lines.get(self.keys[:depth]):
                return line
        return None


def child(value: object, key: str | int) -> object:
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, list) and isinstance(key, int) and key < len(value):
        return value[key]
    return None
