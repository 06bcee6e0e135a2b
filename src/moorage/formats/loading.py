"""Files to a workload: read each, and merge them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from moorage.formats import flags
from moorage.formats.complaints import Complaints, quoted
from moorage.formats.fitting import with_log
from moorage.formats.inputs import File, Input, read_input
from moorage.formats.part import Layer, Part
from moorage.formats.slurm.config import Site, laid_over, site_of
from moorage.formats.source import Source
from moorage.model.cluster import Cluster, Node
from moorage.model.collector import collector_paused
from moorage.model.errors import InputError
from moorage.model.presets import with_preset
from moorage.model.workload import Workload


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
    live: Cluster | None = None,
) -> list[Workload]:
    """What `load` gives, and then the same with each file of `versus` laid over files and flags.

    The nodes and partitions of a `live` cluster replace those of the files, in the first.
    """
    began = time.perf_counter()
    header = columns.split(",") if isinstance(columns, str) else columns
    base = read_input(paths, header)
    flag_nodes = None
    with base.errors.catching():
        flag_nodes = None if nodes is None else flags.equal_nodes(nodes)
    with base.errors.catching():
        base.layer.preset = None if preset is None else flags.preset_of_flag(preset)
    if header and (base.log is None or base.log.slurm_cluster is None):
        base.warnings.add(None, "--columns has no effect, since no file is sacct's output.")
    if live and nodes is not None:
        base.errors.add(None, "--nodes cannot be given: this engine has nodes of its own.")
    workloads = [_workload([base, _input_of(live)] if live else [base], flag_nodes)]
    workloads += [_workload([base, read_input([path], header)], flag_nodes) for path in versus]
    seconds = time.perf_counter() - began
    return [replace(each, read_seconds=seconds, live=bool(live)) for each in workloads]


def _input_of(live: Cluster) -> Input:
    part = Part(nodes=live.nodes, groups=live.groups, partitions=live.partitions, live=True)
    source = Source("the engine's nodes", Path("/"), b"")
    return Input([source.name], Layer(parts=[(source, part)]))


def _workload(inputs: Sequence[Input], nodes: tuple[Node, ...] | None) -> Workload:
    """Of the base files alone, or of those with one more input on top."""
    errors = Complaints.of(each.errors for each in inputs)
    warnings = Complaints.of(each.warnings for each in inputs)
    configs = laid_over(inputs[0].slurm, [config for each in inputs[1:] for config in each.slurm])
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
        policy = with_preset(site.policy, preset)
        workload = Workload(cluster=Cluster(nodes) if nodes else None, policy=policy)

    log = inputs[-1].log or inputs[0].log
    if log and log.slurm_cluster and site.name.lower() not in ("", log.slurm_cluster.lower()):
        logged, configured = quoted(log.slurm_cluster), quoted(site.name)
        warnings.add(None, f"The log is of the cluster {logged}, and the settings of {configured}.")
    files = [name for each in inputs for name in each.names]
    if errors:
        raise InputError(errors.in_order(files))
    about_queue = (*site.about_model, *site.about_limits)
    chosen = bool(site.policy.slurm) or any(layer.preset for layer in layers)
    workload = replace(
        workload,
        chooses_queue=workload.chooses_queue or chosen,
        assumptions=(*workload.assumptions, *about_queue, *site.about_nodes),
        replay_only=frozenset(about_queue),
        slurm_only=frozenset(site.about_model),
        warnings=warnings.in_order(files),
    )
    if kubernetes := inputs[-1].kubernetes or inputs[0].kubernetes:
        workload = kubernetes.added_to(workload)
    return with_log(workload, log) if log else workload


def _layers(inputs: Sequence[Input], site: Site) -> list[Layer]:
    """Slurm's nodes, and its partitions, join the layer whose files have them."""
    layers = [replace(each.layer, parts=list(each.layer.parts)) for each in inputs]
    for layer, each in zip(layers, inputs, strict=True):
        replaced = each is not inputs[-1] and any(config.nodes for config in inputs[-1].slurm)
        if source := next((config.source for config in each.slurm if config.nodes), None):
            nodes = site_of(each.slurm, Complaints()).nodes if replaced else site.nodes
            layer.parts.append((source, Part(nodes=nodes)))
        if source := next((config.source for config in each.slurm if config.partitions), None):
            layer.parts.append((source, Part(partitions=site.partitions)))
    has_settings = [any(config.settings for config in each.slurm) for each in inputs]
    if has_settings == [False, True]:
        layers[1].preset = "slurm"  # The scenario is there to try these settings.
    return layers
