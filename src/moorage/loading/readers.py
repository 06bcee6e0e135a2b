"""Reads each input file once, and recognizes its format by its content."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source, name_of, read_possible_log
from moorage.history import csv_file, swf
from moorage.history.log import Log, join, refuse_foreign_log
from moorage.importers.task_graphs import read_graph
from moorage.kubernetes.objects.documents import is_kubernetes, without_container_logs
from moorage.slurm.accounting import read_accounting
from moorage.slurm.config import Config, read_config
from moorage.spec.part import Layer

if TYPE_CHECKING:
    from moorage.kubernetes.translate.reader import Reader

InputPath = str | os.PathLike[str]


@dataclass
class Input:
    """What was read from files that were given together."""

    names: list[str]
    layer: Layer = field(default_factory=Layer)
    slurm: list[Config] = field(default_factory=list)
    kubernetes: "Reader | None" = None
    log: Log | None = None
    """The rows of all their logs."""
    errors: Diagnostics = field(default_factory=Diagnostics)
    warnings: Diagnostics = field(default_factory=Diagnostics)
    whole: bool = True
    """True if every file could be read. Otherwise a name may be defined in what is missing."""


def read_input(paths: Sequence[InputPath], columns: Sequence[str] | None) -> Input:
    found = Input([name_of(path) for path in paths])
    logs: dict[bytes, tuple[str, Log]] = {}
    for path in paths:
        whole, found.whole = found.whole, False
        with found.errors.catching():
            source = without_container_logs(read_possible_log(path))
            if log := _read(source, columns, found):
                content = sha256(source.data).digest() if len(paths) > 1 else b""
                if content in logs:  # As when `*` matches both a log and its gzipped copy.
                    cause = f"is skipped, since it holds the same as {logs[content][0]}."
                    found.warnings.add(source.at(), cause)
                logs.setdefault(content, (source.name, log))
            else:
                source.require_unicode()
            found.whole = whole
    if found.kubernetes and (dump := found.kubernetes.source_of_nodes):
        found.layer.parts.append((dump, found.kubernetes.part()))
    if logs and not found.errors:
        with found.errors.catching():
            found.log = join([log for _, log in logs.values()])
    return found


def _read(source: Source, columns: Sequence[str] | None, found: Input) -> Log | None:
    """Return the file's log if it is one, and add anything else to `found`."""
    if source.blank:
        found.warnings.add(source.at(), "is empty.")
    elif is_kubernetes(source):
        from moorage.kubernetes.translate.reader import Reader

        found.kubernetes = found.kubernetes or Reader(found.errors)
        found.kubernetes.read(source)
    elif config := read_config(source, found.errors, found.warnings):
        found.slurm.append(config)
    elif log := read_accounting(source, columns, found.errors):
        return log
    elif part := read_graph(source, found.warnings):
        found.layer.parts.append((source, part))
    elif header := csv_file.history_header(source):
        return csv_file.read_history(source, header, found.errors)
    elif swf.is_swf(source):
        return swf.read_swf(source, found.errors)
    else:
        refuse_foreign_log(source)
        source.require_unicode()  # A workload file must be Unicode to be parsed.
        found.layer.workload_files.append(source)
    return None
