"""Files that are sent to a server. Only those readers run here that open no path."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.formats.complaints import Complaints
from moorage.formats.graphs import read_graph
from moorage.formats.part import Layer
from moorage.formats.source import Source
from moorage.formats.workload.assembly import assemble
from moorage.formats.workload.document import Reading
from moorage.formats.workload.host import Host
from moorage.formats.workload.process_fields import HOME
from moorage.model.errors import InputError
from moorage.model.policy import Policy
from moorage.model.workload import Workload


def read_sent(
    sources: Sequence[Source],
    host: Host,
    site: Policy,
    *,
    preset: str | None = None,
    home: str = "~",
) -> Workload:
    """`site` lies under the files' policy, and `home` is the sender's."""
    reading, layer = Reading(Complaints(), Complaints()), Layer(preset=preset)
    for source in sources:
        if source.blank:
            reading.warnings.add(source.at(), "is empty.")
        elif part := read_graph(source, reading.warnings):
            layer.parts.append((source, part))
        else:
            layer.workload_files.append(source)
    before = HOME.set(home)
    try:
        workload = assemble([layer], None, site, reading, host)
    finally:
        HOME.reset(before)
    names = [source.name for source in sources]
    if reading.errors:
        raise InputError(reading.errors.in_order(names))
    return replace(workload, warnings=reading.warnings.in_order(names))
