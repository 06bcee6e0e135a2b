"""The `View` of a watched Slurm cluster, which the routes, dashboard and autopilot read."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from moorage.files.source import Source
from moorage.history.from_records import history_of
from moorage.model.attempt import State
from moorage.model.cluster import Cluster
from moorage.model.errors import MoorageError
from moorage.model.history import History, Labels
from moorage.model.policy import Policy
from moorage.model.queue_policy import DAY
from moorage.model.resources import Resources
from moorage.model.workload import Workload
from moorage.report.text import points
from moorage.server.http import serializers
from moorage.server.policies import Policies
from moorage.server.slurm import descriptions
from moorage.server.slurm.watcher import QueueSnapshot, Watcher
from moorage.server.store.store import Store
from moorage.server.view import Gauge, Json, PolicyVersion, Selection, card_of, page, recent
from moorage.slurm.commands import NodeUse
from moorage.slurm.jobs import MOST_FINISHED, SlurmJob
from moorage.slurm.ordering import fit_to_site

_IN_NO_PARTITION = NodeUse(Resources(0), closed=True)


class SlurmPolicies(Policies):
    """The versions of the policy, each fitted to the site."""

    def __init__(
        self, store: Store, cluster: Cluster, files: Workload, site: Policy, now: float
    ) -> None:
        """`files` has been through `fit_to_site`."""
        self._site = site
        super().__init__(store, cluster, files, now)

    def overridden(self, sources: Sequence[Source], preset: str | None) -> Workload:
        return fit_to_site(super().overridden(sources, preset), self._site)

    def whole(self, policy: Policy) -> Workload:
        return fit_to_site(Workload(policy=policy), self._site)


class SlurmView:
    def __init__(self, watcher: Watcher, policies: SlurmPolicies, store: Store) -> None:
        self._watcher, self._policies, self._store = watcher, policies, store
        self._by_number: tuple[QueueSnapshot, dict[int, list[SlurmJob]]] | None = None
        self._score: float | None = None

    @property
    def cluster(self) -> Cluster:
        return self._watcher.cluster

    @property
    def policy(self) -> Policy:
        return self._policies.policy

    @property
    def trouble(self) -> str | None:
        return None

    @property
    def warnings(self) -> list[str]:
        return [*self._watcher.warnings, *self._watcher.errors.values()]

    def notes(self) -> Sequence[str]:
        return [*self.warnings, *self._status_notes()]

    def gauges(self) -> Sequence[Gauge]:
        watcher = self._watcher
        return [
            Gauge("slurm_up", "0 while a command of Slurm's fails.", not watcher.errors),
            Gauge(
                "slurm_jobs_steered",
                "Jobs with a site factor of ours.",
                len(watcher.steering.steered),
            ),
            Gauge(
                "slurm_jobs_out_of_order",
                "Jobs that had to move for the policy's order, at the last look.",
                watcher.snapshot.ranking.out_of_order,
            ),
            *([] if self._score is None else [Gauge("score", "Of the last day.", self._score)]),
        ]

    def now(self) -> float:
        return time.time()

    def rescore(self) -> None:
        """Score the last day. This is slow, so it must not run on the event loop."""
        now, score = self.now(), None
        history, since = recent(self, now, DAY, MOST_FINISHED)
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
        """The parts of every job that is remembered, by job number and in that order."""
        snapshot = self._watcher.snapshot
        if self._by_number is None or self._by_number[0] is not snapshot:
            parts = defaultdict(list)
            for job in (*self._watcher.finished.jobs(), *snapshot.unfinished):
                parts[job.number].append(job)
            self._by_number = snapshot, dict(sorted(parts.items()))
        return self._by_number[1]

    def listed(self, wanted: Selection) -> Json:
        work, snapshot = self.work, self._watcher.snapshot
        ended = wanted.state.final if wanted.state else wanted.ended
        numbers = work if ended else sorted({job.number for job in snapshot.unfinished})
        found = [
            job
            for job in (descriptions.representative(work[number]) for number in numbers)
            if wanted.user in (None, job.user) and wanted.state in (None, job.state)
        ]
        shown, next_after = page(found, wanted, lambda job: job.number)
        return {
            "now": self.now(),
            "total": len(found),
            "next": next_after,
            "warnings": self.warnings,
            "notes": self._status_notes(),
            "items": [self.item(work[job.number]) for job in shown],
        }

    def item(self, parts: Sequence[SlurmJob]) -> Json:
        return descriptions.item(parts, self._watcher)

    def why(self, parts: Sequence[SlurmJob]) -> Json:
        details = list(descriptions.details(parts, self._watcher))
        return self.item(parts) | {"details": details, "story": [], "warnings": self.warnings}

    def counts(self) -> Mapping[tuple[str, State], int]:
        counts: Counter[tuple[str, State]] = Counter()
        for job in self._watcher.snapshot.unfinished:
            counts[job.user, job.state] += job.tasks
        return counts

    def totals(self) -> Mapping[State, int]:
        return dict(self._watcher.totals)

    def history(
        self,
        since: float = 0.0,
        *,
        running: bool = False,
        most: int | None = None,
        until: float = math.inf,
    ) -> History:
        ended = [
            job for job in self._watcher.finished.jobs() if job.has_run and (job.end or 0) > since
        ]
        jobs = sorted(ended, key=lambda job: -(job.end or 0))[:most]
        jobs += self._watcher.snapshot.running if running else []
        jobs = [job for job in jobs if (job.start or 0) <= until]
        names = {job.id: job.name for job in jobs}
        history = history_of([job.record() for job in jobs], self.cluster, (), logged=names)
        return replace(history, job_name=Labels.of(map(names.__getitem__, history.name.tolist())))

    # The nodes and the policy

    def nodes(self) -> list[Json]:
        snapshot, resources = self._watcher.snapshot, self.cluster.resources
        running = Counter(node for job in snapshot.running for node in job.nodes)
        uses = (
            (node, snapshot.nodes.get(node.name, _IN_NO_PARTITION)) for node in self.cluster.nodes
        )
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
        """Adopt a policy, which holds from the next cycle."""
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

    def _status_notes(self) -> list[str]:
        score = [] if self._score is None else [f"The last day scores {points(self._score, 3)}."]
        return [*score, descriptions.steering_status(self._watcher)]
