"""The syntax of slurm.conf."""

import re
from collections.abc import Iterator
from pathlib import Path

from moorage.formats import limits
from moorage.formats.complaints import Complaints, quoted
from moorage.formats.slurm.config.records import Config, Record, Value
from moorage.formats.source import Source, read_source
from moorage.model.errors import Origin

_COMMENT = re.compile(r"(?<!\\)#.*", re.DOTALL)
_INCLUDE = re.compile(r'include\s+"?([^="]+?)"?', re.IGNORECASE)
# In `Nodes= State=UP` the value is blank, but not in `SchedulerParameters= bf_window=60`.
_PAIR = re.compile(r'([\w.]++)(?:(?<=(?i:\snodes))=(?=\s++\w++=)|\s*+=\s*+("[^"]*+"|\S*+))\s*+')
_OLDER_NAMES = {"feature": "features"}
"""Under one name, so that a node's own value replaces that of NodeName=DEFAULT."""
_OTHER_LINES = ("downnodes", "frontendname")


def read_conf(source: Source, errors: Complaints) -> Config:
    reader = _Reader(source, errors)
    reader.read(source, ())
    return reader.config


class _Reader:
    def __init__(self, source: Source, errors: Complaints) -> None:
        self._errors = errors
        self._settings = Record()
        self._defaults = {"nodename": Record(), "partitionname": Record()}
        self._included = 0
        self.config = Config(source, settings=self._settings)

    def read(self, source: Source, within: tuple[Path, ...]) -> None:
        for origin, line in _lines(source):
            if included := _INCLUDE.fullmatch(line):
                self._include(included[1], origin, source.folder, within)
            elif record := self._pairs(line, origin):
                self._add(record)

    def _add(self, record: Record) -> None:
        kind = next(iter(record))
        if kind in self._defaults:
            whole = Record({**self._defaults[kind], **record})
            if record.text(kind).upper() == "DEFAULT":
                self._defaults[kind] = whole
            else:
                (self.config.nodes if kind == "nodename" else self.config.partitions).append(whole)
        elif kind == "nodeset":
            self.config.node_sets.append(record)
        elif kind not in _OTHER_LINES:
            self._settings.update(record)

    def _pairs(self, line: str, origin: Origin) -> Record | None:
        record, position = Record(), 0
        while pair := _PAIR.match(line, position):
            key = _OLDER_NAMES.get(pair[1].lower(), pair[1].lower())
            record[key] = Value(pair[1], (pair[2] or "").strip('"'), origin)
            position = pair.end()
        if position == len(line):
            return record
        remedy = "Slurm allows no space in a value, unless it stands in double quotes."
        self._errors.add(origin, f"{quoted(line[position:])} is not Key=value.", remedy)
        return None

    def _include(self, name: str, origin: Origin, folder: Path, within: tuple[Path, ...]) -> None:
        """A copy of the files, away from the cluster, may have them side by side."""
        path = Path(name.replace("%c", self._settings.text("ClusterName")))
        top = self.config.source.folder
        file = next(filter(_is_file, (top / path, folder / path, top / path.name)), None)
        self._included += 1
        if file is None:
            remedy = f"Copy {quoted(path.name)} into this file's folder, or remove the line."
            self._errors.add(origin, f"includes {quoted(str(path))}, which is no file.", remedy)
        elif file in within or len(within) > limits.NESTING or self._included > limits.INCLUDES:
            remedy = "See that no file includes itself."
            self._errors.add(origin, f"includes {quoted(str(path))} without end.", remedy)
        else:
            with self._errors.catching():
                source = read_source(file)
                self.config.included.add(source.data)
                self.read(source, (*within, file))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _lines(source: Source) -> Iterator[tuple[Origin, str]]:
    """Without comments, and joined where one ends in a backslash."""
    pieces: list[str] = []
    for number, raw in enumerate([*source.lines(), ""], start=1):
        text = _COMMENT.sub("", raw).rstrip().replace("\\#", "#")
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if line := "".join(pieces).strip():
                yield source.at(number - len(pieces) + 1), line
            pieces = []
