"""Files to a workload: recognize each by its content, read it, and merge them."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from moorage.formats import flags, history_csv, swf
from moorage.formats.complaints import Complaints, quoted
from moorage.formats.graphs import read_graph
from moorage.formats.log import Log, join
from moorage.formats.part import Layer, Part
from moorage.formats.slurm.accounting import read_accounting
from moorage.formats.slurm.config import Config, Site, laid_over, read_config, site_of
from moorage.formats.source import Source, name_of, read_source
from moorage.model.cluster import Cluster, Node
from moorage.model.collector import collector_paused
from moorage.model.errors import InputError
from moorage.model.presets import with_preset
from moorage.model.wording import duration, plural
from moorage.model.workload import Workload

File = str | os.PathLike[str]


@dataclass
class _Input:
    """Files that were given together, each read and sorted by its kind."""

    names: list[str]
    layer: Layer = field(default_factory=Layer)
    slurm: list[Config] = field(default_factory=list)
    logs: list[Log] = field(default_factory=list)
    errors: Complaints = field(default_factory=Complaints)
    warnings: Complaints = field(default_factory=Complaints)
    whole: bool = True
    """Whether every file could be read. If not, a name may be defined in what is missing."""


def load(
    paths: Sequence[File],
    *,
    nodes: str | None = None,
    preset: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Workload:
    """Read and merge the files. The keywords are the flags `--nodes`, `--policy` and `--columns`.

    Raises one `InputError` that holds everything that is wrong with them.
    """
    return scenarios(paths, (), nodes=nodes, preset=preset, columns=columns)[0]


@collector_paused()
def scenarios(
    paths: Sequence[File],
    versus: Sequence[File],
    *,
    nodes: str | None = None,
    preset: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> list[Workload]:
    """What `load` gives, and then the same with each file of `versus` laid over files and flags."""
    began = time.perf_counter()
    header = columns.split(",") if isinstance(columns, str) else columns
    base = _read_all(paths, header)
    flag_nodes = None
    with base.errors.catching():
        flag_nodes = None if nodes is None else flags.equal_nodes(nodes)
    with base.errors.catching():
        base.layer.preset = None if preset is None else flags.preset_of_flag(preset)
    workloads = [_workload([base], flag_nodes)]
    workloads += [_workload([base, _read_all([path], header)], flag_nodes) for path in versus]
    return [replace(each, read_seconds=time.perf_counter() - began) for each in workloads]


def _read_all(paths: Sequence[File], columns: Sequence[str] | None) -> _Input:
    found = _Input([name_of(path) for path in paths])
    for path in paths:
        whole, found.whole = found.whole, False
        with found.errors.catching():
            _read(read_source(path), columns, found)
            found.whole = whole
    if found.logs and not found.errors:
        found.logs = [join(found.logs)]
    return found


def _read(source: Source, columns: Sequence[str] | None, found: _Input) -> None:
    if source.blank:
        found.warnings.add(source.at(), "is empty.")
    elif config := read_config(source, found.errors, found.warnings):
        found.slurm.append(config)
    elif log := read_accounting(source, columns, found.errors):
        found.logs.append(log)
    elif part := read_graph(source, found.warnings):
        found.layer.parts.append((source, part))
    elif header := history_csv.history_header(source):
        found.logs.append(history_csv.read_history(source, header, found.errors))
    elif swf.is_swf(source):
        if log := swf.read_swf(source, found.errors):
            found.logs.append(log)
    else:
        found.layer.workload_files.append(source)


def _workload(inputs: Sequence[_Input], nodes: tuple[Node, ...] | None) -> Workload:
    """Of the base files alone, or of those and one more input on top."""
    errors = Complaints.of(each.errors for each in inputs)
    warnings = Complaints.of(each.warnings for each in inputs)
    configs = laid_over(inputs[0].slurm, [c for each in inputs[1:] for c in each.slurm])
    site = site_of(configs, errors) if configs else Site()
    layers = _layers(inputs, site)
    if any(layer.workload_files or layer.parts for layer in layers):
        # A log alone does not pay for importing pydantic.
        from moorage.formats.workload.assembly import assemble
        from moorage.formats.workload.document import Reading

        reading = Reading(errors, warnings, whole=all(each.whole for each in inputs))
        workload = assemble(layers, nodes, site.policy, reading)
    else:
        preset = layers[-1].preset or layers[0].preset or ("slurm" if site.policy.slurm else "easy")
        workload = Workload(
            cluster=Cluster(nodes) if nodes else None, policy=with_preset(site.policy, preset)
        )
    logs = inputs[-1].logs or inputs[0].logs
    if logs and site.name and (logs[0].slurm_cluster or site.name).lower() != site.name.lower():
        names = quoted(logs[0].slurm_cluster or ""), quoted(site.name)
        warnings.add(
            None, "The log is of the cluster {}, and the configuration of {}.".format(*names)
        )

    files = [name for each in inputs for name in each.names]
    if errors:
        raise InputError(errors.in_order(files))
    workload = replace(workload, assumptions=site.assumptions, warnings=warnings.in_order(files))
    return _with_log(workload, logs[0]) if logs else workload


def _layers(inputs: Sequence[_Input], site: Site) -> list[Layer]:
    """Slurm's nodes, and its partitions, join the layer whose files gave them."""
    layers = [replace(each.layer, parts=list(each.layer.parts)) for each in inputs]
    given = [(layer, c) for layer, each in zip(layers, inputs, strict=True) for c in each.slurm]
    for layer, config in [(layer, c) for layer, c in given if c.nodes][-1:]:
        layer.parts.append((config.source, Part(nodes=site.nodes)))
    for layer, config in [(layer, c) for layer, c in given if c.partitions][-1:]:
        layer.parts.append((config.source, Part(partitions=site.partitions)))
    first_with_settings = next((layer for layer, c in given if c.settings is not None), layers[0])
    if first_with_settings is not layers[0]:
        first_with_settings.preset = "slurm"
    return layers


def _with_log(workload: Workload, log: Log) -> Workload:
    history, assumptions = log.history, [*workload.assumptions, *log.assumptions]
    if log.size_estimate and workload.cluster is None:
        assumptions.append(log.size_estimate)
    if longest := workload.policy.time_limit:
        history = replace(history, time_limit=np.fmin(history.time_limit, longest))
        if cut := int((history.runtime > longest).sum()):
            assumptions.append(
                f"A replay cuts off {plural(cut, 'logged job')} that ran for longer than "
                f"the policy's limit of {duration(longest)}."
            )
    return replace(workload, log=history, dropped=log.dropped, assumptions=tuple(assumptions))
