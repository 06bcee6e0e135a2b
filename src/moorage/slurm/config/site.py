"""Combines a site's files into a cluster and a policy, and says what had to be assumed.

Associations and QOS give the shares and the limits. The assumptions name every setting that bears
on waits and that the model leaves out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import itemgetter

from moorage.files import limits
from moorage.files.diagnostics import Diagnostics, printable, quoted
from moorage.model.cluster import Node, Partition
from moorage.model.policy import Policy, SlurmSettings
from moorage.model.queue_policy import Accounts, Limit, Multifactor, QueuePolicy
from moorage.model.resources import CPU, MEMORY, MIB, MILLI, UNLIMITED
from moorage.model.wording import plural, some
from moorage.slurm.config import records
from moorage.slurm.config.cluster import SiteCluster, out_of_service
from moorage.slurm.config.priority import (
    BACKFILL_OPTIONS,
    KEYS,
    WEIGHTS,
    billing_of,
    has_weights,
    queue_of,
)
from moorage.slurm.config.records import Config, ConfigRecord

ROOT = "root"
SHARE = ("Share", "Shares", "FairShare")

_POINTS = records.whole(0, limits.SLURM_WEIGHT)
_AS_PARENT = ("parent", "2147483647")
_OFF = ("0", "no", "none", "off", "flat", "default", "cluster", *records.ENDLESS)

_IGNORED_SITE_KEYS = """PreemptType PreemptMode OverTimeLimit TopologyPlugin JobSubmitPlugins
    Licenses PriorityWeightAssoc PrioritySiteFactorPlugin PriorityUsageResetPeriod SuspendTime
    CompleteWait Prolog Epilog PrologSlurmctld EpilogSlurmctld"""
_IGNORED_PARTITION_KEYS = """OverSubscribe Shared ExclusiveUser PreemptMode OverTimeLimit LLN
    MaxCPUsPerNode DefaultTime ReqResv Exclusive ExclusiveTopo"""
_IGNORED_MEMORY_KEYS = "DefMemPerNode DefMemPerGPU"
_IGNORED_LIMITS = """GrpTRESMins GrpTRESRunMins GrpWall GrpSubmit GrpJobsAccrue MaxJobsAccrue
    MaxSubmit MaxSubmitPU MaxSubmitPA GrpCPUs GrpNodes GrpMem MaxCPUsPU MaxNodesPU"""

_QOS_FLAGS = ("NoReserve", "OverPartQOS", "NoDecay", "RequiresReservation")
_PLACING = ("cr_lln", "cr_pack_nodes", "cr_socket", "cr_socket_memory", "ll_shared_gres")
_KNOWN_FLAGS = ("small_relative_to_time", "no_fair_tree", "fair_tree", "calculate_running")


@dataclass(frozen=True)
class Site:
    """A Slurm site as moorage models it."""

    name: str = ""
    nodes: tuple[Node, ...] = ()
    partitions: dict[str, Partition] = field(default_factory=dict)
    policy: Policy = field(default_factory=Policy)
    about_model: tuple[str, ...] = ()
    about_limits: tuple[str, ...] = ()
    about_nodes: tuple[str, ...] = ()
    """These three fields are sentences that say what had to be assumed."""


def site_of(configs: Sequence[Config], errors: Diagnostics) -> Site:
    """Combine the files. A later file's settings replace an earlier one's."""
    # `*.conf` matches both slurm.conf and the files that it includes.
    configs = [c for c in configs if not any(c.source.data in other.included for other in configs)]
    has_settings = any(config.settings is not None for config in configs)
    settings = ConfigRecord(pair for config in configs for pair in (config.settings or {}).items())
    name = settings.text("ClusterName")
    cluster = SiteCluster(configs, settings, errors)
    associations = of_this_cluster([r for c in configs for r in c.associations], name, errors)
    qos = [row for config in configs for row in config.qos]
    accounts = accounts_of(associations, qos, errors)

    reader = LimitReader(cluster, errors)
    limits = (*reader.of_associations(associations), *reader.of_qos(qos, accounts))
    enforced = _enforces_limits(settings) or not has_settings
    ignored = [*_ignored_settings(settings, cluster)]
    ignored += _ignored_account_settings(associations, qos, enforced=enforced)
    ignored = list(dict.fromkeys(map(printable, [*ignored, *(reader.ignored if enforced else ())])))

    queue = queue_of(settings, cluster.partition_records.values(), errors)
    written = {key: text for key in KEYS if (text := settings.text(key))}
    policy = Policy(
        slurm=SlurmSettings(queue, written, tuple(ignored)) if has_settings else None,
        limits=limits if enforced else (),
        accounts=accounts,
    )
    about_model = (
        *([f"The model of Slurm leaves out {', '.join(ignored)}."] if ignored else ()),
        *_about_priority(settings, queue, associations, qos),
    )
    about_limits = _about_limits(settings, has_settings, bool(associations or qos), bool(limits))
    about = about_model, (*_about_types(cluster), *about_limits), tuple(_about_nodes(cluster))
    return Site(name, tuple(cluster.nodes.values()), cluster.partitions, policy, *about)


def of_this_cluster(
    rows: Sequence[ConfigRecord], name: str, errors: Diagnostics
) -> list[ConfigRecord]:
    """Keep the rows of the named cluster, since one database may serve several."""
    clusters = {row.text("Cluster").lower() for row in rows} - {""}
    if len(clusters) <= 1:
        return list(rows)
    if name.lower() not in clusters:
        origin = next(iter(rows[0].values())).origin
        cause = f"has the associations of several clusters: {some(map(quoted, sorted(clusters)))}."
        errors.add(origin, cause, "Export one with: sacctmgr -P show assoc tree cluster=NAME")
    return [row for row in rows if row.text("Cluster").lower() == name.lower()]


def accounts_of(
    associations: Sequence[ConfigRecord], qos: Sequence[ConfigRecord], errors: Diagnostics
) -> Accounts:
    parents = parents_of(associations)
    accounts: dict[str, int] = {}
    users: dict[tuple[str, str], int] = {}
    for row in associations:
        user, account = row.text("User"), row.text("Account")
        shares = 1 if uses_parents_share(row) else row.read(" ".join(SHARE), _POINTS, 1, errors)
        if user:  # With one association for each partition, the largest stands for all.
            users[user, account] = max(shares, users.get((user, account), 0))
        elif account != ROOT:
            accounts[account] = shares
    # Slurm hands the children of such an account to its parent. Their sum weighs the same.
    below: Counter[str] = Counter()
    for (_, account), shares in users.items():
        below[account] += shares
    for row in reversed(associations):
        if (account := row.text("Account")) in accounts and not row.text("User"):
            if uses_parents_share(row):
                accounts[account] = min(below[account], limits.SLURM_WEIGHT)
            below[parents.get(account, ROOT)] += accounts[account]
    priorities = {row.text("Name"): row.read("Priority", _POINTS, 0, errors) for row in qos}
    return Accounts(parents, accounts, users, priorities)


def uses_parents_share(row: ConfigRecord) -> bool:
    return row.text(*SHARE).lower() in _AS_PARENT


def parents_of(associations: Sequence[ConfigRecord]) -> dict[str, str]:
    """Return each account's parent, from ParentName or from the indentation that `tree` gives."""
    parents: dict[str, str] = {}
    above: list[tuple[int, str]] = []
    for row in associations:
        if row.text("User") or not (value := row.value("Account")):
            continue
        account, depth = value.text.strip(), len(value.text) - len(value.text.lstrip())
        above = [each for each in above if each[0] < depth]
        parent = row.text("ParentName", "ParName") or (above[-1][1] if above else ROOT)
        if parent != ROOT:
            parents[account] = parent
        above.append((depth, account))
    return parents


class LimitReader:
    """Reads the limits of associations and QOS, and notes those that it has to ignore."""

    def __init__(self, cluster: SiteCluster, errors: Diagnostics) -> None:
        self._cluster, self._errors = cluster, errors
        self._widest = max((node.capacity.cpu for node in cluster.nodes.values()), default=0)
        self.ignored: dict[str, None] = {}

    def of_associations(self, rows: Sequence[ConfigRecord]) -> Iterator[Limit]:
        """Yield the limits. An account's MaxJobs is per user, and sacctmgr repeats it for each."""
        for row in rows:
            user, account = row.text("User") or None, row.text("Account")
            scope = Limit(
                user=user,
                account=None if account == ROOT and not user else account,
                partition=row.text("Partition") or None,
                each_user=False,
            )
            yield from self._limit(scope, row, "GrpJobs", "GrpTRES")
            yield from self._limit(scope, row, "MaxJobs") if user else ()

    def of_qos(self, rows: Sequence[ConfigRecord], accounts: Accounts) -> Iterator[Limit]:
        """Yield the limits. A QOS binds the jobs that request it, and partitions that name it."""
        leaves = sorted(accounts.account_shares.keys() - accounts.parents.values())
        for row in rows:
            name, partitions = row.text("Name"), self._cluster.partition_records.items()
            bound = [Limit(partition=p) for p, r in partitions if r.text("QOS").lower() == name]
            relative = "relative" in row.options("Flags")
            # A relative QOS that a partition names is that partition's alone.
            for scope in bound if relative and bound else (Limit(qos=name), *bound):
                shared = replace(scope, each_user=False)
                yield from self._limit(scope, row, "MaxJobsPU", "MaxTRESPU")
                yield from self._limit(shared, row, "GrpJobs", "GrpTRES")
                if value := row.value("MaxJobsPA", "MaxTRESPA"):
                    self.ignored |= {} if leaves else {value.key: None}
                    for limit in self._limit(shared, row, "MaxJobsPA", "MaxTRESPA"):
                        yield from (replace(limit, account=account) for account in leaves)

    def _limit(self, scope: Limit, row: ConfigRecord, jobs: str, tres: str = "") -> Iterator[Limit]:
        running = row.read(jobs, records.whole(0, limits.SLURM_WEIGHT), None, self._errors)
        amounts = row.options(tres)
        if "relative" in row.options("Flags"):
            amounts = self._absolute(amounts, tres, scope.partition)
        resources = self._resources(amounts, tres)
        if running is not None or resources:
            yield replace(scope, running=running, resources=resources)

    def _absolute(self, percentages: ConfigRecord, key: str, partition: str | None) -> ConfigRecord:
        """Convert the limits of a QOS with the flag Relative, which are percentages of the cluster.

        For a partition's QOS they are of that partition. Slurm rounds them down.
        """
        nodes = list(self._cluster.nodes.values())
        if own := self._cluster.partitions.get(partition or ""):
            nodes = [self._cluster.nodes[name] for name in own.nodes if name in self._cluster.nodes]
        amounts = ConfigRecord()
        for tres, value in percentages.items():
            name = records.resource_of(tres)
            total = sum(node.capacity[name] for node in nodes) if name else len(nodes) * MILLI
            if not 0 < total < UNLIMITED:
                self.ignored[f"a relative {key} of {tres}"] = None
                continue
            # sacctmgr prints a percentage of memory as so many megabytes.
            parse, unit = (_total_memory, MIB) if name == MEMORY else (records.thousandths, MILLI)
            percent = min(percentages.read(tres, parse, 0, self._errors) // unit, 100)
            amounts[tres] = value._replace(text=str(total // unit * percent // 100))
        return amounts

    def _resources(self, amounts: ConfigRecord, key: str) -> dict[str, int]:
        found: dict[str, int] = {}
        for tres in amounts:
            name = records.resource_of(tres)
            if name == MEMORY:
                found[name] = amounts.read(tres, _total_memory, 0, self._errors)
            elif name:
                most = amounts.read(tres, records.thousandths, 0, self._errors)
                found[name] = min(most, found.get(name, most))
            elif tres == "node" and self._widest:  # No more cores than so many nodes can have.
                most = amounts.read(tres, records.thousandths, 0, self._errors) // MILLI
                found[CPU] = min(most * self._widest, found.get(CPU, UNLIMITED))
            else:
                self.ignored[f"{key} of {tres}"] = None
        return found


def _total_memory(text: str) -> int:
    number, power = records.scaled(text)
    return min(max(round(number * 1024 ** (power or 2)), 0), UNLIMITED)


def _about_nodes(cluster: SiteCluster) -> Iterator[str]:
    if idle := out_of_service(cluster.node_records):
        yield (
            f"Slurm has {plural(len(idle), 'node')} down or drained ({printable(some(idle))}). "
            "All nodes count as up."
        )
    if cluster.recounted:
        yield (
            f"The CPUs of {printable(some(cluster.recounted))} match neither their sockets, nor "
            "their cores, nor their threads. As in Slurm, the threads count."
        )


def _about_types(cluster: SiteCluster) -> Iterator[str]:
    lists = {record.text("Gres") for record in cluster.node_records.values()}
    typed = sorted({pair for text in lists for pair in records.gres_types(text)})
    for name, pairs in groupby(typed, key=itemgetter(0)):
        if len(types := [kind for _, kind in pairs]) > 1:
            yield printable(
                f"A replay counts all types of {name} ({some(types)}) as one. A job that needs one "
                "type may run on another, so waits are too short, and more of it gains nothing."
            )


def _enforces_limits(settings: ConfigRecord) -> bool:
    return not {"limits", "safe", "all"}.isdisjoint(settings.options("AccountingStorageEnforce"))


def _about_priority(
    settings: ConfigRecord,
    queue: QueuePolicy,
    associations: Sequence[ConfigRecord],
    qos: Sequence[ConfigRecord],
) -> Iterator[str]:
    assert isinstance(queue.order, Multifactor)
    if has_weights(queue.order) and not settings.text("PriorityType"):
        yield "PriorityType is not set, but weights are, so it is taken as priority/multifactor."
    if not has_weights(queue.order) and (idle := _weights_set(settings)):
        yield f"PriorityType is not priority/multifactor, so no weight counts: {', '.join(idle)}."
    if settings and not associations:
        yield (
            "No associations are given, so in fair share every account has one share, and every "
            "user one share of their account. Add the output of `sacctmgr -P show assoc tree`."
        )
    elif associations and not any(map(_shows_its_parent, associations)):
        yield (
            "The associations do not name their parents, so every account stands under the root. "
            "Export them with `sacctmgr -P show assoc tree`."
        )
    if queue.order.qos and not qos:
        yield "Every QOS has the same priority. Add the output of `sacctmgr -P show qos`."


def _weights_set(settings: ConfigRecord) -> list[str]:
    return [key for key in WEIGHTS if settings.text(key).strip("0")]


def _shows_its_parent(row: ConfigRecord) -> bool:
    account = row.value("Account")
    return bool(row.value("ParentName", "ParName") or (account and account.text.startswith(" ")))


def _about_limits(
    settings: ConfigRecord, known: bool, exported: bool, any_set: bool
) -> Iterator[str]:
    if _enforces_limits(settings) and not exported:
        yield "Slurm enforces limits of associations and QOS, but none are given, so none apply."
    elif any_set and not known:
        yield "No slurm.conf is given, so the limits of associations and QOS count as enforced."
    elif any_set and not _enforces_limits(settings):
        yield "AccountingStorageEnforce does not have limits, so those that are given do not apply."


def _ignored_settings(settings: ConfigRecord, cluster: SiteCluster) -> Iterator[str]:
    partitions = list(cluster.partition_records.values())
    yield from _in_use([settings], _IGNORED_SITE_KEYS)
    yield from _others(settings.options("SchedulerParameters"), BACKFILL_OPTIONS)
    yield from _others(settings.options("PriorityFlags"), _KNOWN_FLAGS)
    yield from _unlogged_tres([settings], "PriorityWeightTRES")
    yield from _unlogged_tres(partitions, "TRESBillingWeights")
    if settings.text("SelectType").endswith("linear"):
        yield "select/linear"
    yield from (w for w in settings.words("SelectTypeParameters") if w.lower() in _PLACING)
    yield from _in_use(partitions, _IGNORED_PARTITION_KEYS)
    states = (record.text("State").upper() for record in partitions)
    yield from (f"a partition's State={state}" for state in states if state not in ("", "UP"))
    if cluster.counts_memory:
        yield from _in_use([settings, *partitions], _IGNORED_MEMORY_KEYS)
    billings = [billing_of(record, Diagnostics()) for record in partitions]
    if any(billing != billings[0] for billing in billings):
        yield "TRESBillingWeights that differ by partition"
    if len({record.text("Weight") or "1" for record in cluster.node_records.values()}) > 1:
        yield "the nodes' Weight"
    if len({node.tags for node in cluster.nodes.values()}) > 1:
        yield "the Features that jobs ask for"


def _ignored_account_settings(
    associations: Sequence[ConfigRecord], qos: Sequence[ConfigRecord], *, enforced: bool
) -> Iterator[str]:
    if any(uses_parents_share(row) and row.text("User") for row in associations):
        yield "a user's Fairshare=parent"
    if any(row.text("UsageFactor").rstrip("0").rstrip(".") not in ("", "1") for row in qos):
        yield "UsageFactor"
    yield from _in_use(qos, "Preempt")
    if any(_in_use(qos, "MinPrioThreshold MinPrioThres")):
        yield "MinPrioThreshold"
    flags = {flag for row in qos for flag in row.options("Flags")}
    yield from (f"the QOS flag {flag}" for flag in _QOS_FLAGS if flag.lower() in flags)
    if enforced:
        yield from _in_use([*associations, *qos], _IGNORED_LIMITS)


def _in_use(rows: Iterable[ConfigRecord], keys: str) -> Iterator[str]:
    """Yield the keys that are switched on. `preempt/none`, `0 sec` and their like mean off."""
    rows = list(rows)
    for key in keys.split():
        texts = (record.text(key).lower().rpartition("/")[2] for record in rows)
        if any(text and text.split()[0] not in _OFF for text in texts):
            yield key


def _unlogged_tres(rows: Iterable[ConfigRecord], key: str) -> Iterator[str]:
    weights = (value.key for record in rows for value in record.options(key).values())
    return (f"{key} of {tres}" for tres in weights if not records.resource_of(tres))


def _others(options: ConfigRecord, known: Sequence[str]) -> Iterator[str]:
    return (value.key for name, value in options.items() if name not in known)
