"""All that can be asked of the watch, for the routes and as the `View` of the server's parts."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from moorage.api.recording import history_of
from moorage.engines.slurm.nodes import NodeUse
from moorage.engines.slurm.site.jobs import SlurmJob
from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.errors import MoorageError
from moorage.model.history import History, Labels
from moorage.model.policy import Policy
from moorage.model.queueing import DAY
from moorage.model.resources import Resources
from moorage.model.workload import Workload
from moorage.report.text import points
from moorage.server import answers
from moorage.server.recent import card_of, recent
from moorage.server.slurm import telling
from moorage.server.slurm.past import MOST
from moorage.server.slurm.policies import SlurmPolicies
from moorage.server.slurm.watch import Sight, Watch
from moorage.server.store import Store
from moorage.server.view import Gauge, Json, PolicyVersion, Selection

_IN_NO_PARTITION = NodeUse(Resources(0), closed=True)


class Outlook:
    def __init__(self, watch: Watch, policies: SlurmPolicies, store: Store) -> None:
        self._watch, self._policies, self._store = watch, policies, store
        self._gathered: tuple[Sight, dict[int, list[SlurmJob]]] | None = None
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
            for job in (telling.leading(work[number]) for number in numbers)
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
        return telling.item(parts, self._watch)

    def why(self, parts: Sequence[SlurmJob]) -> Json:
        details = list(telling.details(parts, self._watch))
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
        names = {job.label: job.name for job in jobs}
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
                "capacity": answers.of_amounts({r: node.capacity[r] for r in resources}),
                "used": answers.of_amounts({r: use.used[r] for r in resources}),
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
        return [*score, telling.doing(self._watch)]
