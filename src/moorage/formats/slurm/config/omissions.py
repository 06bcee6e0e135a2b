"""The settings of a site that bear on waits, and that the model leaves out."""

from collections.abc import Iterable, Iterator, Sequence

from moorage.formats.complaints import Complaints
from moorage.formats.slurm.config import values
from moorage.formats.slurm.config.accounts import defers
from moorage.formats.slurm.config.cluster import SiteCluster
from moorage.formats.slurm.config.queue import OF_SCAN, billing_of
from moorage.formats.slurm.config.records import Record

_OFF = ("0", "no", "none", "off", "flat", "default", "cluster", *values.ENDLESS)

_OF_SITE = """PreemptType PreemptMode OverTimeLimit TopologyPlugin JobSubmitPlugins Licenses
    PriorityWeightAssoc PrioritySiteFactorPlugin PriorityUsageResetPeriod SuspendTime CompleteWait
    Prolog Epilog PrologSlurmctld EpilogSlurmctld"""
_OF_PARTITIONS = """OverSubscribe Shared ExclusiveUser PreemptMode OverTimeLimit LLN MaxCPUsPerNode
    DefaultTime ReqResv Exclusive ExclusiveTopo"""
_OF_MEMORY = "DefMemPerNode DefMemPerGPU"
_OF_LIMITS = """GrpTRESMins GrpTRESRunMins GrpWall GrpSubmit GrpJobsAccrue MaxJobsAccrue MaxSubmit
    MaxSubmitPU MaxSubmitPA GrpCPUs GrpNodes GrpMem MaxCPUsPU MaxNodesPU"""

_QOS_FLAGS = ("NoReserve", "OverPartQOS", "NoDecay", "RequiresReservation")
_PLACING = ("cr_lln", "cr_pack_nodes", "cr_socket", "cr_socket_memory", "ll_shared_gres")
_KNOWN_FLAGS = ("small_relative_to_time", "no_fair_tree", "fair_tree", "calculate_running")


def of_settings(settings: Record, cluster: SiteCluster) -> Iterator[str]:
    partitions = list(cluster.partition_records.values())
    yield from _in_use([settings], _OF_SITE)
    yield from _others(settings.options("SchedulerParameters"), OF_SCAN)
    yield from _others(settings.options("PriorityFlags"), _KNOWN_FLAGS)
    yield from _unlogged([settings], "PriorityWeightTRES")
    yield from _unlogged(partitions, "TRESBillingWeights")
    if settings.text("SelectType").endswith("linear"):
        yield "select/linear"
    yield from (w for w in settings.words("SelectTypeParameters") if w.lower() in _PLACING)
    yield from _in_use(partitions, _OF_PARTITIONS)
    states = (record.text("State").upper() for record in partitions)
    yield from (f"a partition's State={state}" for state in states if state not in ("", "UP"))
    if cluster.counts_memory:
        yield from _in_use([settings, *partitions], _OF_MEMORY)
    billings = [billing_of(record, Complaints()) for record in partitions]
    if any(billing != billings[0] for billing in billings):
        yield "TRESBillingWeights that differ by partition"
    if len({record.text("Weight") or "1" for record in cluster.node_records.values()}) > 1:
        yield "the nodes' Weight"
    if len({node.tags for node in cluster.nodes.values()}) > 1:
        yield "the Features that jobs ask for"


def of_accounts(
    associations: Sequence[Record], qos: Sequence[Record], *, enforced: bool
) -> Iterator[str]:
    if any(defers(row) and row.text("User") for row in associations):
        yield "a user's Fairshare=parent"
    if any(row.text("UsageFactor").rstrip("0").rstrip(".") not in ("", "1") for row in qos):
        yield "UsageFactor"
    yield from _in_use(qos, "Preempt")
    if any(_in_use(qos, "MinPrioThreshold MinPrioThres")):
        yield "MinPrioThreshold"
    flags = {flag for row in qos for flag in row.options("Flags")}
    yield from (f"the QOS flag {flag}" for flag in _QOS_FLAGS if flag.lower() in flags)
    if enforced:
        yield from _in_use([*associations, *qos], _OF_LIMITS)


def _in_use(records: Iterable[Record], keys: str) -> Iterator[str]:
    """`preempt/none`, `0 sec` and their like say that a setting is off."""
    records = list(records)
    for key in keys.split():
        texts = (record.text(key).lower().rpartition("/")[2] for record in records)
        if any(text and text.split()[0] not in _OFF for text in texts):
            yield key


def _unlogged(records: Iterable[Record], key: str) -> Iterator[str]:
    weights = (value.key for record in records for value in record.options(key).values())
    return (f"{key} of {tres}" for tres in weights if not values.resource_of(tres))


def _others(options: Record, known: Sequence[str]) -> Iterator[str]:
    return (value.key for name, value in options.items() if name not in known)
