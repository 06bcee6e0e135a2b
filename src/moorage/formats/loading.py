"""Files to a workload: recognize each by its content, read it, and merge them."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from moorage.formats import flags, history_csv, swf
from moorage.formats.complaints import Complaints
from moorage.formats.log import Log, join
from moorage.formats.source import Source, name_of, read_source
from moorage.model.cluster import Cluster, Node
from moorage.model.collector import collector_paused
from moorage.model.errors import InputError
from moorage.model.presets import with_preset
from moorage.model.workload import Workload


@dataclass
class _Input:
    logs: list[Log] = field(default_factory=list)
    workload_files: list[Source] = field(default_factory=list)
    errors: Complaints = field(default_factory=Complaints)
    warnings: Complaints = field(default_factory=Complaints)
    whole: bool = True
    """Whether every file could be read. If not, a name may be defined in what is missing."""


@collector_paused()
def load(
    paths: Sequence[str | os.PathLike[str]],
    *,
    nodes: str | None = None,
    preset: str | None = None,
) -> Workload:
    """Read and merge the files. `nodes` and `preset` are the flags `--nodes` and `--policy`.

    Raises one `InputError` that holds everything that is wrong with them.
    """
    began = time.perf_counter()
    found = _Input()
    flag_nodes = flag_preset = None
    with found.errors.catching():
        flag_nodes = None if nodes is None else flags.equal_nodes(nodes)
    with found.errors.catching():
        flag_preset = None if preset is None else flags.preset_of_flag(preset)
    for path in paths:
        with found.errors.catching():
            _read(path, found)
    workload = _assemble(found, flag_nodes)

    files = [name_of(path) for path in paths]
    if found.errors:
        raise InputError(found.errors.in_order(files))
    log = join(found.logs) if found.logs else None
    return replace(
        workload,
        policy=with_preset(workload.policy, flag_preset) if flag_preset else workload.policy,
        log=log.history if log else None,
        dropped=log.dropped if log else {},
        assumptions=(*workload.assumptions, *(log.assumptions if log else ())),
        warnings=found.warnings.in_order(files),
        read_seconds=time.perf_counter() - began,
    )


def _read(path: str | os.PathLike[str], found: _Input) -> None:
    try:
        source = read_source(path)
    except InputError:
        found.whole = False
        raise
    if not source.text or source.text.isspace():
        found.warnings.add(source.at(), "is empty.")
    elif header := history_csv.history_header(source):
        found.logs.append(history_csv.read_history(source, header, found.errors))
    elif swf.is_swf(source):
        if log := swf.read_swf(source, found.errors):
            found.logs.append(log)
    else:
        found.workload_files.append(source)


def _assemble(found: _Input, nodes: tuple[Node, ...] | None) -> Workload:
    if not found.workload_files:
        return Workload(cluster=Cluster(nodes) if nodes else None)
    # Only a workload file pays for importing pydantic and PyYAML.
    from moorage.formats.workload.assembly import assemble
    from moorage.formats.workload.document import Reading

    reading = Reading(found.errors, found.warnings, whole=found.whole)
    return assemble(found.workload_files, nodes, reading)
