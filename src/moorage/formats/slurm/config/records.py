"""What Slurm's files say, as keys with text, before any of it is given a meaning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from moorage.formats.complaints import BadValueError, Complaints, shown
from moorage.formats.source import Source
from moorage.model.errors import Origin

_Parsed = TypeVar("_Parsed")
_Default = TypeVar("_Default")

_NOTHING = ("", "(null)", "n/a")


class Value(NamedTuple):
    key: str
    """As it was typed."""
    text: str
    origin: Origin | None = None


class Record(dict[str, Value]):
    """The settings of the whole site, or of one node, partition, association or QOS.

    Its keys are in lower case, and may be looked up in any.
    """

    def value(self, *keys: str) -> Value | None:
        """Of the first of these keys that has one."""
        found = (self.get(key.lower()) for key in keys)
        return next((v for v in found if v and v.text.strip().lower() not in _NOTHING), None)

    def text(self, *keys: str) -> str:
        value = self.value(*keys)
        return value.text.strip() if value else ""

    def words(self, *keys: str) -> list[str]:
        """Of a list with commas. Slurm searches such text, so a stray `=` in front is no fault."""
        return [word for part in self.text(*keys).split(",") if (word := part.strip().lstrip("="))]

    def options(self, key: str) -> "Record":
        """A list like `bf_window=60,bf_continue` as a record. A flag has the text `yes`."""
        options, whole = Record(), self.value(key)
        for word in self.words(key):
            name, _, text = word.partition("=")
            value = Value(name, text or "yes", whole.origin if whole else None)
            options.setdefault(name.lower(), value)  # Of two, Slurm finds the first.
        return options

    def read(
        self, keys: str, parse: Callable[[str], _Parsed], default: _Default, errors: Complaints
    ) -> _Parsed | _Default:
        """`keys` are one key and its older names, separated by spaces."""
        if value := self.value(*keys.split()):
            try:
                return parse(value.text.strip())
            except BadValueError as error:
                errors.add(value.origin, f"{shown(value.key)} {error.predicate}.", error.remedy)
        return default


@dataclass
class Config:
    """One file, with those that it includes."""

    source: Source
    printed: bool = False
    """Whether a command printed it. Then it tells how things are, and slurm.conf how they began."""
    settings: Record | None = None
    nodes: list[Record] = field(default_factory=list)
    node_sets: list[Record] = field(default_factory=list)
    partitions: list[Record] = field(default_factory=list)
    associations: list[Record] = field(default_factory=list)
    qos: list[Record] = field(default_factory=list)
    included: set[bytes] = field(default_factory=set)
    """The contents of the files that it includes."""


def laid_over(lower: Sequence[Config], upper: Sequence[Config]) -> list[Config]:
    """Each kind of record that the upper files have replaces all of that kind.

    But a few lines of settings, as opposed to a whole slurm.conf, change only those settings,
    and lines of partitions that give no Nodes change only the keys that they have.
    """
    lines = [record for config in upper for record in config.partitions]
    if lines and not any("nodes" in line for line in lines) and not any(c.nodes for c in upper):
        lower = [replace(c, partitions=[_amended(r, lines) for r in c.partitions]) for c in lower]
        upper = [replace(config, partitions=[]) for config in upper]
    kinds = ("nodes", "node_sets", "partitions", "associations", "qos")
    replaced = [kind for kind in kinds if any(getattr(config, kind) for config in upper)]
    if any(c.settings and (c.nodes or "clustername" in c.settings) for c in upper):
        replaced.append("settings")
    kept = [
        replace(config, **{kind: getattr(Config(config.source), kind) for kind in replaced})
        for config in lower
    ]
    return [*kept, *upper]


def _amended(partition: Record, lines: Sequence[Record]) -> Record:
    own = (line for line in lines if line.text("PartitionName") == partition.text("PartitionName"))
    return Record(pair for record in (partition, *own) for pair in record.items())
