"""A parsed file, and the places in it at which errors and warnings are reported."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from moorage.files.diagnostics import Diagnostics, quoted, shown
from moorage.files.source import Source
from moorage.model.errors import Origin

Keys = tuple[str | int, ...]
"""The path from the root of a document to one of its values."""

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
    """The state that all documents of one workload share while they are read."""

    errors: Diagnostics
    warnings: Diagnostics
    whole: bool = True
    """True if every file could be parsed. Otherwise an unknown name may be defined in one."""
    lost: set[str] = field(default_factory=set)
    """The sections, such as `jobs`, that lost an entry to an error, and so may lack a name."""

    def knows_all(self, *sections: str) -> bool:
        """Return True if these sections are complete, so that a name missing from them is wrong."""
        return self.whole and self.lost.isdisjoint(sections)


@dataclass
class Document:
    """A tree of mappings, lists, None and text. Numbers are still text, as they were typed."""

    source: Source
    reading: Reading
    tree: object = None
    lines: Mapping[Keys, int] = field(default_factory=dict)
    refused: dict[Keys, set[str | int]] = field(default_factory=dict)
    """The keys that were removed after an error, by their parent. Their absence is no new error."""
    guessed: set[Keys] = field(default_factory=set)
    """The keys that were put in for misspelled ones."""

    def find_lines(self) -> Mapping[Keys, int]:
        """Return `lines`. A format that finds them only on demand overrides this."""
        return self.lines

    def report_repeat(self, keys: Keys, first: int, line: int) -> None:
        self.reading.errors.add(
            self.source.at(line),
            f"the key {quoted(str(keys[-1]))} is given twice, first on line {first}.",
            "Keep one of them.",
        )


@dataclass(slots=True)
class Place:
    """The location of one value in a document. `place / key` is the location of a child."""

    document: Document
    keys: Keys = ()

    def __truediv__(self, key: str | int) -> "Place":
        return Place(self.document, (*self.keys, key))

    def each(
        self, key: str | int, entries: Iterable[_Entry | None] | None
    ) -> Iterator[tuple["Place", _Entry]]:
        """Yield the entries of the list under `key`, each with its place."""
        for index, entry in enumerate(entries or ()):
            if entry is not None:
                yield Place(self.document, (*self.keys, key, index)), entry

    @property
    def origin(self) -> Origin:
        """The file, with the line if that is known without a search."""
        return self.document.source.at(self._line(self.document.lines))

    @property
    def exact_origin(self) -> Origin:
        return self.document.source.at(self._line(self.document.find_lines()))

    def lost(self, key: str | int) -> bool:
        """Return True if the value under this key was removed after an error."""
        return key in self.document.refused.get(self.keys, ())

    @property
    def lost_a_value(self) -> bool:
        """True if one of its keys or entries was removed after an error."""
        return self.keys in self.document.refused

    def require(self, key: str | int, entries: Sequence[object] | None, remedy: str) -> None:
        """Report the list under this key if it is missing or empty, unless an error removed it."""
        if entries and any(entry is not None for entry in entries):
            return
        if not self.lost(key) and not (self / key).lost_a_value:
            (self / key).complain("is missing" if entries is None else "is empty", remedy)

    def complain(self, predicate: str, remedy: str = "") -> None:
        """Report an error. `predicate` ends a sentence about this place, as in "has no name"."""
        self.document.reading.errors.add(self.exact_origin, f"{self} {predicate}.", remedy)

    def warn(self, predicate: str, remedy: str = "") -> None:
        self.document.reading.warnings.add(self.exact_origin, f"{self} {predicate}.", remedy)

    def __str__(self) -> str:
        """Describe the place, as in `service "web", container "app": memory`."""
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
        """Return the line of the value, or else of the nearest value that contains it."""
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
