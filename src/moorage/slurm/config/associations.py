"""Reads associations and QOS: who is due what share, and who may run how much."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from moorage.files import limits
from moorage.files.diagnostics import Diagnostics, quoted
from moorage.model.queue_policy import Accounts, Limit
from moorage.model.resources import CPU, MEMORY, MIB, MILLI, UNLIMITED
from moorage.model.wording import some
from moorage.slurm.config import records
from moorage.slurm.config.cluster import SiteCluster
from moorage.slurm.config.records import Record

ROOT = "root"
SHARE = ("Share", "Shares", "FairShare")

_POINTS = records.whole(0, limits.SLURM_WEIGHT)
_AS_PARENT = ("parent", "2147483647")


def of_this_cluster(rows: Sequence[Record], name: str, errors: Diagnostics) -> list[Record]:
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
    associations: Sequence[Record], qos: Sequence[Record], errors: Diagnostics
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
            accounts[account] = (
                min(below[account], limits.SLURM_WEIGHT)
                if uses_parents_share(row)
                else accounts[account]
            )
            below[parents.get(account, ROOT)] += accounts[account]
    priorities = {row.text("Name"): row.read("Priority", _POINTS, 0, errors) for row in qos}
    return Accounts(parents, accounts, users, priorities)


def uses_parents_share(row: Record) -> bool:
    return row.text(*SHARE).lower() in _AS_PARENT


def parents_of(associations: Sequence[Record]) -> dict[str, str]:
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

    def of_associations(self, rows: Sequence[Record]) -> Iterator[Limit]:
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

    def of_qos(self, rows: Sequence[Record], accounts: Accounts) -> Iterator[Limit]:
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

    def _limit(self, scope: Limit, row: Record, jobs: str, tres: str = "") -> Iterator[Limit]:
        running = row.read(jobs, records.whole(0, limits.SLURM_WEIGHT), None, self._errors)
        amounts = row.options(tres)
        if "relative" in row.options("Flags"):
            amounts = self._absolute(amounts, tres, scope.partition)
        resources = self._resources(amounts, tres)
        if running is not None or resources:
            yield replace(scope, running=running, resources=resources)

    def _absolute(self, percentages: Record, key: str, partition: str | None) -> Record:
        """Convert the limits of a QOS with the flag Relative, which are percentages of the cluster.

        For a partition's QOS they are of that partition. Slurm rounds them down.
        """
        nodes = list(self._cluster.nodes.values())
        if own := self._cluster.partitions.get(partition or ""):
            nodes = [self._cluster.nodes[name] for name in own.nodes if name in self._cluster.nodes]
        amounts = Record()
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

    def _resources(self, amounts: Record, key: str) -> dict[str, int]:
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
