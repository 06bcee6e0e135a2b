"""All that can be asked of the watch, for the routes and as the `View` of the server's parts.

Of a policy, only the order and the score can hold on Slurm. All else stays Slurm's.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from moorage.api.outcome import history_of
from moorage.files.source import Source
from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.errors import Diagnostic, InputError, MoorageError
from moorage.model.history import History, Labels
from moorage.model.policy import Policy
from moorage.model.queue_policy import DAY, Multifactor, QueuePolicy
from moorage.model.resources import Resources
from moorage.model.workload import Workload
from moorage.report.text import points
from moorage.server.http import serializers
from moorage.server.policies import Policies
from moorage.server.slurm import descriptions
from moorage.server.slurm.finished_jobs import MOST
from moorage.server.slurm.watcher import QueueSnapshot, Watcher
from moorage.server.store.store import Store
from moorage.server.view import Gauge, Json, PolicyVersion, Selection, card_of, recent
from moorage.slurm.commands import NodeUse
from moorage.slurm.jobs import SlurmJob
from moorage.spec.writing import policy_keys

_OURS = {"preset", "queue", "shares", "efficiency", "score"}


class SlurmPolicies(Policies):
    def __init__(
        self, store: Store, cluster: Cluster, files: Workload, site: Policy, now: float
    ) -> None:
        """`files` has been `fitted` to the site."""
        self._slurms = site
        super().__init__(store, cluster, files, now)

    def laid_over(self, sources: Sequence[Source], preset: str | None) -> Workload:
        return fitted(super().laid_over(sources, preset), self._slurms)

    def whole(self, policy: Policy) -> Workload:
        return fitted(Workload(policy=policy), self._slurms)


def fitted(wanted: Workload, site: Policy) -> Workload:
    """With the site's backfilling, so that the autopilot's replays have it too."""
    given, slurms = policy_keys(wanted.policy), policy_keys(site)
    foreign = [key for key in given.keys() - _OURS if given[key] != slurms.get(key)]
    if foreign := sorted(foreign) + ["defaults"] * bool(wanted.defaults):
        raise InputError.of(
            f"policy.{foreign[0]} cannot hold on Slurm, where moorage only orders the queue.",
            "Set it in slurm.conf or with sacctmgr.",
        )
    queue = wanted.policy.queue
    new = _backfilling_as(site.queue, queue)
    warnings = wanted.warnings
    if queue not in (new, _backfilling_as(QueuePolicy(), queue)):
        warnings += (
            Diagnostic(None, "Only the policy's order holds. Slurm backfills as it is set to."),
        )
    return replace(wanted, policy=replace(wanted.policy, queue=new), warnings=warnings)


def overruled(site: Policy, wanted: Policy) -> str:
    """The weights that say who comes first at the site, if the wanted order lacks them."""
    slurms = site.queue.order
    if not isinstance(slurms, Multifactor) or isinstance(wanted.queue.order, Multifactor):
        return ""
    weights = {"PriorityWeightQOS": slurms.qos, "PriorityWeightPartition": slurms.partition}
    return " and ".join(name for name, weight in weights.items() if weight)


def _backfilling_as(model: QueuePolicy, queue: QueuePolicy) -> QueuePolicy:
    return replace(model, order=queue.order, starvation=queue.starvation, half_life=queue.half_life)


_IN_NO_PARTITION = NodeUse(Resources(0), closed=True)


class SlurmView:
    def __init__(self, watch: Watcher, policies: SlurmPolicies, store: Store) -> None:
        self._watch, self._policies, self._store = watch, policies, store
        self._gathered: tuple[QueueSnapshot, dict[int, list[SlurmJob]]] | None = None
        self._score: float | None = None

    @property
    def cluster(self) -> Cluster:
        return self._watch.cluster

    @property
    def policy(self) -> Policy:
        return self._policies.policy

    @property
    def revision(self) -> int:
        return self._watch.cycles + self._policies.current.version

    @property
    def trouble(self) -> str | None:
        return None

    @property
    def warnings(self) -> list[str]:
        return [*self._watch.warnings, *self._watch.troubles.values()]

    def notes(self) -> Sequence[str]:
        return [*self.warnings, *self._remarks()]

    def gauges(self) -> Sequence[Gauge]:
        watch = self._watch
        return [
            Gauge("slurm_up", "0 while a command of Slurm's fails.", not watch.troubles),
            Gauge(
                "slurm_jobs_steered", "Jobs with a site factor of ours.", len(watch.helm.steered)
            ),
            Gauge(
                "slurm_jobs_out_of_order",
                "Jobs that had to move for the policy's order, at the last look.",
                watch.sight.lineup.out_of_order,
            ),
            *([] if self._score is None else [Gauge("score", "Of the last day.", self._score)]),
        ]

    def now(self) -> float:
        return time.time()

    def rescore(self) -> None:
        """Not for the event loop."""
        now, score = self.now(), None
        history, since = recent(self, now, DAY, MOST)
        with suppress(MoorageError):
            if len(history):
                seconds = now - max(since, float(history.start.min()))
                score = card_of(
                    history, self.cluster, self.policy.scoring, seconds
                ).efficiency.score
        self._score = score

    # Work

    @property
    def work(self) -> Mapping[int, Sequence[SlurmJob]]:
        """The parts of every job that is remembered, by its number, in the order of those."""
        sight = self._watch.sight
        if self._gathered is None or self._gathered[0] is not sight:
            parts = defaultdict(list)
            for job in (*self._watch.past.jobs(), *sight.unfinished):
                parts[job.number].append(job)
            self._gathered = sight, dict(sorted(parts.items()))
        return self._gathered[1]

    def listed(self, wanted: Selection) -> Json:
        work, sight = self.work, self._watch.sight
        ended = wanted.state.final if wanted.state else wanted.ended
        numbers = work if ended else sorted({job.number for job in sight.unfinished})
        found = [
            job
            for job in (descriptions.leading(work[number]) for number in numbers)
            if wanted.user in (None, job.user) and wanted.state in (None, job.state)
        ]
        if wanted.after is None:
            chosen = sorted(found, key=lambda job: (job.state is not State.RUNNING, -job.number))
        else:
            chosen = [job for job in found if job.number > wanted.after]
        shown = sorted(job.number for job in chosen[: wanted.limit])
        more = wanted.after is not None and len(chosen) > len(shown) > 0
        return {
            "now": self.now(),
            "total": len(found),
            "next": shown[-1] if more else None,
            "warnings": self.warnings,
            "notes": self._remarks(),
            "items": [self.item(work[number]) for number in shown],
        }

    def item(self, parts: Sequence[SlurmJob]) -> Json:
        return descriptions.item(parts, self._watch)

    def why(self, parts: Sequence[SlurmJob]) -> Json:
        details = list(descriptions.details(parts, self._watch))
        return self.item(parts) | {"details": details, "warnings": self.warnings}

    def counts(self) -> Mapping[tuple[str, State], int]:
        counts: Counter[tuple[str, State]] = Counter()
        for job in self._watch.sight.unfinished:
            counts[job.user, job.state] += job.tasks
        return counts

    def totals(self) -> Mapping[State, int]:
        return dict(self._watch.totals)

    def running(self) -> Sequence[Record]:
        return [job.record() for job in self._watch.sight.running]

    def history(
        self,
        since: float = 0.0,
        *,
        running: bool = False,
        most: int | None = None,
        until: float = math.inf,
    ) -> History:
        ended = [job for job in self._watch.past.jobs() if job.has_run and (job.end or 0) > since]
        jobs = sorted(ended, key=lambda job: -(job.end or 0))[:most]
        jobs += self._watch.sight.running if running else []
        jobs = [job for job in jobs if (job.start or 0) <= until]
        names = {job.id: job.name for job in jobs}
        history = history_of([job.record() for job in jobs], self.cluster, (), logged=names)
        return replace(history, job_name=Labels.of(map(names.__getitem__, history.name.tolist())))

    # The nodes and the policy

    def nodes(self) -> list[Json]:
        sight, resources = self._watch.sight, self.cluster.resources
        running = Counter(node for job in sight.running for node in job.nodes)
        uses = ((node, sight.nodes.get(node.name, _IN_NO_PARTITION)) for node in self.cluster.nodes)
        return [
            {
                "name": node.name,
                "drained": use.closed,
                "running": running[node.name],
                "capacity": serializers.of_amounts({r: node.capacity[r] for r in resources}),
                "used": serializers.of_amounts({r: use.used[r] for r in resources}),
            }
            for node, use in uses
        ]

    def policies(self) -> Sequence[PolicyVersion]:
        return tuple(self._policies.versions)

    def adopt(self, new: Workload, by: str, reason: str) -> PolicyVersion:
        """The next cycle goes by it."""
        return self._policies.adopt(new, by, reason, self.now())

    def set_policy(self, policy: Policy, by: str, reason: str) -> PolicyVersion:
        return self.adopt(self._policies.whole(policy), by, reason)

    def roll_back(self, version: int | None, by: str, reason: str = "") -> PolicyVersion:
        version, earlier = self._policies.earlier(version)
        reason = reason or f"went back to version {version}"
        return self._policies.adopt(earlier, by, reason, self.now(), version)

    def recall(self, key: str) -> Json | None:
        return self._store.recall(key)

    def remember(self, key: str, value: Json) -> None:
        self._store.remember(key, value)

    def _remarks(self) -> list[str]:
        score = [] if self._score is None else [f"The last day scores {points(self._score, 3)}."]
        return [*score, descriptions.doing(self._watch)]
