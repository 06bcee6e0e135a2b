"""The engine that leaves queueing and allocation to Slurm. One thread makes all calls to Slurm."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import Self

from moorage.engine.backend import RunContext
from moorage.engine.base import Engine
from moorage.engine.environment import log_stem
from moorage.local.log_folder import LogFolder
from moorage.local.users import own_name
from moorage.model.attempt import Attempt, State
from moorage.model.errors import InputError
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit, Owner
from moorage.model.wording import some
from moorage.scheduler.events import Cancelled, Delayed, Ended, Event, ExternalLoadChanged, Refused
from moorage.slurm.commands import SlurmError, open_nodes
from moorage.slurm.engine.job import JobFiles, SlurmAttempt
from moorage.slurm.engine.sbatch import Refusal, SbatchOptions, Submitter, gate_of
from moorage.slurm.engine.submissions import SubmissionLog, jobs_by_token, notes_folder, take_over
from moorage.slurm.fetch import SiteExport
from moorage.slurm.jobs import SlurmJob, cancel, own_in_accounting, own_in_queue, task_id

_TICK = 0.25
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 1.0, 15.0
_IDLE_FRACTION = 0.1
"""The pause between two queries, as a part of the time since the last change. The controller serves
everyone, so the pause grows while nothing happens."""
_HEAD_START = 5.0
"""Seconds that a service has to get its nodes, before the run's own jobs compete for them."""
_ORDINARY_REASONS = ("", "Resources", "Priority")
"""Reasons for waiting that need no look at the nodes."""
_LIMIT = re.compile(r"(QOS|Assoc)(Max|Min|Grp)\w+|Max\w+Per(Account|User)")
_SHARED = re.compile(r"Grp|PerAccount")
"""The limits that other users' jobs count towards too."""
_STALE = 90.0
"""Seconds that a job may keep its reason after the limit has room. Slurm looks every minute."""


class SlurmEngine(Engine):
    """Submits attempts with sbatch and polls squeue. Leaving its context cancels what is left."""

    def __init__(self, run: RunContext, options: SbatchOptions) -> None:
        """Take over or cancel the jobs that the runs which this one resumes have left in Slurm."""
        super().__init__(run.warn)
        self._run, self._options = run, options
        self._notes = notes_folder(run.logs, run.name)
        self._adoptable = take_over(run)
        """The jobs of earlier runs that stand for the first attempts of these names."""
        self._replicas = {service.name: service.size for service in run.workload.services}
        self._jobs: dict[int, SlurmAttempt] = {}
        self._open_gates: set[int] = set()
        self._closed_nodes: frozenset[str] = frozenset()
        """The nodes that Slurm has closed under a waiting replica."""
        self._deadlocks = _DeadlockDetector()
        self._last_change = self._last_poll = self._retry_at = self._head_start = 0.0

    def __enter__(self) -> Self:
        LogFolder(self._run.logs).close()
        # The nodes make the logs later, so a name cannot be checked for being taken.
        self._log_suffix = f"-{self._run.name[-4:]}" if any(self._run.logs.iterdir()) else ""
        self._submissions = SubmissionLog(self._notes, self._warn)
        self._submitter = Submitter(self._run, self._options, self._submissions)
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._submissions):
            self._cancel_all()

    def _launch(self, attempt: Attempt) -> None:
        stem = log_stem(attempt) + self._log_suffix
        job = SlurmAttempt(attempt, JobFiles(self._run.logs / stem, self._notes / stem))
        self._jobs[attempt.id], self._last_change = job, self.now()
        if job.is_replica and attempt.number == 1:
            self._head_start = self.now() + _HEAD_START
        if entry := self._adoptable.pop(attempt.name, None):
            self._submitter.adopt(job, entry)
        else:
            self._submitter.add(job)

    def stop(self, attempt: int) -> None:
        if job := self._jobs.get(attempt):
            job.mark_cancelled(State.CANCELLED, "was cancelled")

    def recall(self, attempt: int) -> None:
        if (job := self._jobs.get(attempt)) and not (job.started or job.pending_end):
            job.recalled = True

    def _poll(self, until: float) -> None:
        if not self._events:
            self._advance()
        self._sleep(min(until, self.now() + _TICK))

    def _advance(self) -> None:
        if self._hurrying:
            self._cancel_all()
            return
        for job in list(self._jobs.values()):
            self._emit(job.check(self.now()))
        self._withdraw()
        if (self._jobs or self._closed_nodes) and self.now() >= self._retry_at:
            try:
                self._poll_if_due()
                self._withdraw()  # The poll may have shown that Slurm did not take a job.
                self._cancel()
                self._submit()
            except SlurmError as error:
                self._retry_at = self.now() + 2 * self._poll_interval()
                self._warn(f"the run waits for Slurm, and its jobs go on. {error}")

    def _withdraw(self) -> None:
        """End the jobs that are no longer wanted, and that Slurm does not have."""
        for job in [job for job in self._jobs.values() if job.pending_end or job.recalled]:
            if self._submitter.withdraw(job):
                self._emit([job.withdrawn()])

    def _poll_interval(self) -> float:
        idle = self.now() - self._last_change
        return min(max(_IDLE_FRACTION * idle, _MIN_POLL_INTERVAL), _MAX_POLL_INTERVAL)

    def _submit(self) -> None:
        """Submit what is due. A long series is broken off, so that ends and signals are seen."""
        until = self.now() + _MIN_POLL_INTERVAL
        replicas_wait = any(job.is_replica and not job.started for job in self._jobs.values())
        while (now := self.now()) < until and self._wakeups.empty() and not self._hurrying:
            replicas_only = replicas_wait and now < self._head_start
            if not self._submitter.is_due(now, replicas_only=replicas_only):
                return
            self._emit(self._submitter.submit_next(now, lambda: self._hurrying))

    def _cancel(self) -> None:
        """Call scancel for the jobs that are no longer wanted."""
        jobs = self._jobs.values()
        unwanted = (job for job in jobs if job.pending_end or job.recalled)
        if not (due := [job for job in unwanted if job.id and not job.scancel_sent]):
            return
        # A whole array is cancelled by its own id, or its waiting part would start meanwhile.
        staying = {job.array for job in jobs if not job.pending_end}
        staying |= {entry.job for entry in self._adoptable.values()}
        cancel({j.id if j.array in staying else j.array for j in due if j.pending_end})
        cancel({job.array for job in due if job.recalled}, if_waiting=True)
        self._last_change = self.now()
        for job in due:
            job.scancel_sent = True

    def _poll_if_due(self) -> None:
        if self._submitter.unconfirmed or self.now() >= self._last_poll + self._poll_interval():
            rows = own_in_queue()
            self._emit(self._submitter.confirm(rows, self.now()))
            taken = [job for job in self._jobs.values() if job.id]
            if gone := [job.id for job in taken if job.id not in rows and not job.is_cancelled]:
                rows = own_in_accounting(gone) | rows
            self._last_poll = self.now()
            self._on_listing(taken, rows)
            self._break_deadlock(rows)
            self._submitter.resume_if_room_was_freed(rows.values(), self.now())

    def _on_listing(self, jobs: list[SlurmAttempt], rows: Mapping[str, SlurmJob]) -> None:
        replicas = [job for job in jobs if job.is_replica]
        self._update_closed_nodes(replicas, rows)
        self._open_complete_services(replicas, rows)
        for job in jobs:
            if row := rows.get(job.id):
                may_run = not job.is_replica or job.attempt.work_id in self._open_gates
                self._emit(job.on_listed(row, self.now(), may_run=may_run))
            else:
                self._emit(job.on_missing(self.now()))

    def _update_closed_nodes(
        self, replicas: list[SlurmAttempt], rows: Mapping[str, SlurmJob]
    ) -> None:
        """Recall the replicas whose node has closed, so that they are placed anew."""
        stuck = [job for job in replicas if _is_stuck(rows.get(job.id)) and not job.pending_end]
        if not (stuck or self._closed_nodes):
            return
        closed = self._closed_nodes.union(map(_node_of, stuck)) - open_nodes().keys()
        for job in stuck:
            job.recalled |= _node_of(job) in closed
        if closed != self._closed_nodes:
            self._closed_nodes = closed
            self._emit([ExternalLoadChanged({}, full=closed)])

    def _break_deadlock(self, rows: Mapping[str, SlurmJob]) -> None:
        """Give up work that a limit keeps waiting for as long as the run's own services last."""
        jobs = [job for job in self._jobs.values() if not (job.pending_end or job.recalled)]
        for job, limit in self._deadlocks.find(jobs, rows, self._submitter.refusal, self.now()):
            if job.is_replica:
                reason = f"Slurm does not let {job.name} run beside the other replicas ({limit})"
                self._emit([Cancelled(job.work, reason)])
                for each in jobs:
                    if each.is_replica and each.work == job.work:
                        each.mark_cancelled(State.CANCELLED, reason)
                return  # What it gives back may be enough for the rest.
            reason = f"Slurm does not let it run beside the services ({limit})"
            job.mark_cancelled(State.SKIPPED, reason)

    def _open_complete_services(
        self, replicas: list[SlurmAttempt], rows: Mapping[str, SlurmJob]
    ) -> None:
        """Let a service's replicas run their commands once all of them have their nodes."""
        running = Counter[int]()
        for job in replicas:
            service, row = job.attempt.work_id, rows.get(job.id)
            if job.pending_end or service in self._open_gates:
                continue
            if row and row.slurm_state == "RUNNING" and job.is_on_its_nodes(row):
                running[service] += 1
                if running[service] == self._replicas[job.work]:
                    self._open_gate(job)

    def _open_gate(self, replica: SlurmAttempt) -> None:
        try:
            gate_of(replica).touch()
            self._open_gates.add(replica.attempt.work_id)
        except OSError as error:
            self._warn(
                f"services wait, as nothing can be written in {self._notes}: {error.strerror}."
            )

    def _emit(self, events: Iterable[Event]) -> None:
        for event in events:
            self._events.append(event)
            if not isinstance(event, Delayed):
                self._last_change = self.now()
            if isinstance(event, Ended | Refused):
                del self._jobs[event.attempt]
                self._submitter.paused_until = 0.0

    def _cancel_all(self) -> None:
        """Ask once that all jobs be cancelled, and do not wait for it."""
        jobs, unconfirmed = list(self._jobs.values()), self._submitter.unconfirmed
        ids = [job.id for job in jobs if job.id and not job.is_cancelled]
        ids += [task_id(entry.job, entry.index) for entry in self._adoptable.values()]
        self._adoptable, self._submitter.unconfirmed = {}, None
        try:
            if unconfirmed and (late := jobs_by_token(own_in_queue()).get(unconfirmed.token)):
                ids.append(late)
            cancel(ids)
        except SlurmError as error:
            left = some(dict.fromkeys(job.partition("_")[0] for job in ids), 20) or "one"
            self._warn(f"jobs may be left in Slurm ({left}), where --resume finds them. {error}")
        self._emit(job.ended(*job.pending_end or (State.CANCELLED, "")) for job in jobs)

    def _warn(self, text: str) -> None:
        """Warn once for each first sentence, whatever Slurm's own words after it."""
        self._warn_once(text.replace("\n", " "), kind=text.partition(".")[0])


def _is_stuck(row: SlurmJob | None) -> bool:
    return row is not None and row.state is State.WAITING and row.reason not in _ORDINARY_REASONS


def _node_of(replica: SlurmAttempt) -> str:
    return replica.attempt.shares[0][0]


class _DeadlockDetector:
    """Finds work that waits at a limit of Slurm's which the run's own replicas fill.

    Replicas last until all other work has ended, so that work would wait, and they would hold their
    nodes, for ever. They fill a limit if its numbers say so, or if nothing else can be filling it.
    """

    def find(
        self,
        jobs: Sequence[SlurmAttempt],
        rows: Mapping[str, SlurmJob],
        refusal: Refusal | None,
        now: float,
    ) -> Iterator[tuple[SlurmAttempt, str]]:
        """Yield each of these jobs that is deadlocked, replicas first, with the limit's name."""
        replicas = [(job, rows[job.id]) for job in jobs if job.is_replica and job.id in rows]
        if not (holders := [(job, row) for job, row in replicas if row.slurm_state == "RUNNING"]):
            return
        ours = {row.id for _, row in replicas if not row.state.final}
        others = [row for row in rows.values() if row.id not in ours]
        running = any(row.state is State.RUNNING for row in others)
        last_end = max((row.end or now for row in others if row.state.final), default=0.0)

        def is_ours_alone(limit: str, since: float) -> bool:
            stale = last_end >= since - 1 and now - last_end < _STALE
            return not (_SHARED.search(limit) or running or stale)

        for job in sorted(jobs, key=lambda job: (not job.is_replica, -job.attempt.id)):
            row = rows.get(job.id)
            if row and row.state is State.WAITING and _LIMIT.fullmatch(row.reason):
                alone = is_ours_alone(row.reason, row.submit)
                if alone or self._exceeds_a_limit(job, row, holders):
                    yield job, row.reason
            elif refusal and refusal.job is job and (limit := _LIMIT.search(refusal.said)):
                queued = any(not row.state.final for row in others)
                if not queued and is_ours_alone(limit[0], refusal.at):
                    yield job, limit[0]

    def _exceeds_a_limit(
        self, job: SlurmAttempt, row: SlurmJob, holders: Sequence[tuple[SlurmAttempt, SlurmJob]]
    ) -> bool:
        user, accounts = own_name(), self._policy.accounts

        def binds(limit: Limit, row: SlurmJob) -> bool:
            return limit.binds(Owner(user, row.account, row.qos), row.partition, accounts)

        for limit in self._policy.limits:
            # A QOS can override an association, so only the kind that Slurm has named counts.
            of_a_qos = bool(limit.qos or (limit.partition and not limit.user))
            if of_a_qos != row.reason.startswith("Assoc") and binds(limit, row):
                counted = [job.attempt, *(each.attempt for each, r in holders if binds(limit, r))]
                if limit.running is not None and len(counted) > limit.running:
                    return True
                for name, most in limit.resources.items():
                    if sum(each.request[name] * each.count for each in counted) > most:
                        return True
        return False

    @cached_property
    def _policy(self) -> Policy:
        """The limits of associations and QOS. There are none if Slurm does not show them."""
        try:
            return SiteExport.of_controller().policy()
        except (SlurmError, InputError):
            return Policy()
