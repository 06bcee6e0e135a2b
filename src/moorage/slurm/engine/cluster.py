"""Reads the nodes and partitions, as the controller has them now."""

from dataclasses import dataclass
from pathlib import Path

from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.wording import some
from moorage.slurm.commands import SlurmError, call
from moorage.slurm.config import records as values
from moorage.slurm.config.cluster import SiteCluster
from moorage.slurm.config.records import Record
from moorage.slurm.config.syntax import read_scontrol

_KINDS = ("config", "nodes", "partitions")
_LAYOUT = ("CPUTot", "Sockets", "CoresPerSocket")
_SIZE = values.whole(0, 2**32)


@dataclass(frozen=True)
class LiveCluster:
    """What a run needs to know of the Slurm cluster."""

    cluster: Cluster
    partition: str
    """The partition of work that names none. It is empty if the site has no default."""
    array_size: int
    """The bound below which every index of an array must lie. It is 0 if Slurm allows none."""
    threads: int
    """The most CPUs of a core in that partition. No two jobs share a core."""
    exclusive: frozenset[str]
    """The partitions that give every job whole nodes."""


def read_cluster(partition: str = "") -> LiveCluster:
    """Ask scontrol for the cluster. `partition` takes the place of the site's default."""
    printed = "\n".join(call("scontrol", "--all", "show", kind) for kind in _KINDS)
    config, errors = (
        read_scontrol(Source("scontrol show", Path("/"), printed.encode())),
        Diagnostics(),
    )
    settings = config.settings or Record()
    site = SiteCluster([config], settings, errors)
    size = settings.read("MaxArraySize", _SIZE, 1001, errors)
    size = min(
        size, settings.options("SchedulerParameters").read("max_array_tasks", _SIZE, size, errors)
    )
    if errors:
        raise SlurmError(f"What scontrol prints is not understood: {errors.in_order([])[0].cause}")
    if not (site.nodes and site.partitions):
        raise SlurmError("Slurm shows this user no nodes or no partitions (PrivateData).")
    if partition and partition not in site.partitions:
        remedy = f"Write one of {some(site.partitions, 8)}."
        raise InputError.of(f"Slurm has no partition {quoted(partition)}.", remedy)
    default = partition or next((name for name, p in site.partitions.items() if p.default), "")
    names = site.partitions[default].nodes if default else site.nodes
    threads = max((_threads(site.node_records[name], errors) for name in names), default=1)
    cluster = Cluster(tuple(site.nodes.values()), partitions=site.partitions)
    records = site.partition_records.items()
    exclusive = frozenset(name for name, record in records if _is_exclusive(record, settings))
    return LiveCluster(cluster, default, size, threads, exclusive)


def _is_exclusive(partition: Record, settings: Record) -> bool:
    """Return whether a partition gives every job whole nodes.

    Slurm 26.05 prints `Exclusive`, where earlier releases have the other two keys.
    """
    sharing = partition.text("OverSubscribe")
    return (
        sharing == "EXCLUSIVE"
        or partition.text("ExclusiveTopo") == "YES"
        or partition.text("Exclusive") in ("NODE", "TOPO")
        or (settings.text("SelectType").endswith("linear") and not sharing.startswith("FORCE"))
    )


def _threads(node: Record, errors: Diagnostics) -> int:
    """Return a node's CPUs per core. That is not ThreadsPerCore, as a site may count only cores."""
    cpus, sockets, cores = (node.read(key, _SIZE, 0, errors) for key in _LAYOUT)
    return max(cpus // (sockets * cores), 1) if sockets and cores else 1
