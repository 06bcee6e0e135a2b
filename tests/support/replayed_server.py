"""A server in virtual time: a log goes through the real queue, whose policy may change."""

import heapq
import json
import math
from dataclasses import replace

import numpy as np

from moorage.batch.logged_jobs import LoggedJobs
from moorage.batch.queue import JobQueue
from moorage.loading.readers import cluster_of
from moorage.server.autopilot import Autopilot, decide
from moorage.server.policies import stored_keys
from moorage.server.view import PolicyVersion


class ReplayedServer:
    """As much of a `View` as the autopilot uses. Its history holds nothing of the future."""

    def __init__(self, workload):
        self.cluster, self.policy = cluster_of(workload), workload.policy
        logged = LoggedJobs.of(workload.log, self.cluster, cores_only=True)
        none = np.zeros(len(logged.rows), dtype=np.int64)
        self._rows = replace(logged.rows, runtime=logged.runtime, memory=none, resources={})
        self._jobs = list(logged.as_jobs(0.0, set()))
        self._start = np.full(len(self._jobs), math.nan)
        self._now, self._arrived = self._jobs[0].submit, 0
        self._waiting, self._ends, self._memory, self._versions = {}, [], {}, []
        self.set_policy(self.policy, "files", "")

    def now(self):
        return self._now

    def policies(self):
        return self._versions

    def recall(self, key):
        return self._memory.get(key)

    def remember(self, key, value):
        self._memory[key] = json.loads(json.dumps(value))

    def history(self, since=-math.inf, *, running=False, most=None):
        end = self._start + self._rows.runtime
        runs = end > self._now
        ended = np.flatnonzero((end > since) & ~runs)
        ended = ended[np.argsort(-end[ended])][:most]
        end[runs] = math.nan
        rows = replace(self._rows, start=self._start.copy(), end=end, runtime=end - self._start)
        return rows.select(np.sort(np.r_[ended, np.flatnonzero(runs & running)]))

    def set_policy(self, policy, by, reason):
        """In a new queue, what runs takes its place again. Fair share starts afresh."""
        keys = stored_keys(policy, {})
        self._versions.append(PolicyVersion(len(self._versions) + 1, self._now, by, reason, keys))
        self.policy, self._queue = policy, JobQueue(self.cluster, policy)
        for _, n in self._ends:
            job = self._jobs[n]
            left = job.step.time_limit and job.step.time_limit - (self._now - self._start[n])
            self._queue.add(n, job.name, replace(job.step, time_limit=left), job, n, self._now)
        assert len(self._queue.dispatch(self._now)) == len(self._ends)
        for n in self._waiting:
            self._enqueue(n)
        self._dispatch()

    @property
    def more_to_come(self):
        return self._arrived < len(self._jobs)

    def play(self, seconds=math.inf):
        until = self._now + seconds
        while (now := min(self._next_arrival(), self._next_end())) < until:
            self._now = now
            while self._next_end() == now:
                self._queue.finish(heapq.heappop(self._ends)[1], now)
            while self._next_arrival() == now:
                self._enqueue(self._arrived)
                self._arrived += 1
            self._dispatch()
        self._now = until

    def _next_arrival(self):
        return self._jobs[self._arrived].submit if self.more_to_come else math.inf

    def _next_end(self):
        return self._ends[0][0] if self._ends else math.inf

    def _enqueue(self, n):
        job = self._waiting[n] = self._jobs[n]
        self._queue.add(n, job.name, job.step, job, n, job.submit)

    def _dispatch(self):
        for started in self._queue.dispatch(self._now):
            job = self._waiting.pop(started.entry)
            self._start[started.entry] = self._now
            heapq.heappush(self._ends, (self._now + job.step.runtime, started.entry))


def review(server, steps):
    """By a new pilot each time, as after a restart."""
    pilot = Autopilot(server)
    if pilot.is_due():
        situation = replace(pilot.situation(pilot.history(server.now())), steps=steps)
        pilot.carry_out(situation, decide(situation))


def fly(server, steps):
    """Play the whole log under the autopilot, and give its history."""
    while server.more_to_come:
        review(server, steps)
        server.play(3600)
    server.play()
    return server.history()
