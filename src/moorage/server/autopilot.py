"""Tunes a server's queue policy from its history, and undoes a change that has not paid.

A review asks the advisor for a better queue, or audits the last change. The recorded score cannot
tell whether a change has paid, as it falls in a busy week under any policy. So an audit replays the
same jobs under the old queue and the new.

Who changed the queue, and when, is read from the policy's versions. So no crash can part a change
from the record of it.
"""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from moorage.advisor.objective import evidence
from moorage.advisor.replay import Site, Trace
from moorage.api.advise import advise
from moorage.batch.logged_jobs import LoggedJobs
from moorage.files.source import Source
from moorage.loading.assembly import read_sent
from moorage.model.advice import Advice, Gain, Goal, Replay, Verdict
from moorage.model.cluster import Cluster
from moorage.model.errors import MoorageError
from moorage.model.history import History
from moorage.model.policy import PRESETS, Policy
from moorage.model.queue_policy import DAY, HOUR, MINUTE, WEEK, QueuePolicy
from moorage.model.wording import duration, plural
from moorage.model.workload import Workload
from moorage.report.text import points
from moorage.server.view import Json, PolicyVersion, View, recent
from moorage.server.workers import WorkerPool
from moorage.spec.server_context import POLICY, ServerContext

AUTOPILOT = "autopilot"
_FEWEST_JOBS = 300
_FEWEST_WINDOWS = 4
"""An audit needs `_FEWEST_JOBS` jobs, over this many of the score's windows."""
_COOLDOWN = 4 * WEEK
"""How long after any change of the queue no other is sought."""
_LEAST_LOSS = 0.005
"""A smaller loss is not worth another change, just as the advisor ignores such a gain."""
_FORMAT = 1
_HORIZON = 90 * DAY
_MOST_ATTEMPTS = 50_000
_LONGEST_REVIEW = 6 * HOUR

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Situation:
    """The facts that a review goes by."""

    now: float
    cluster: Cluster
    policy: Policy
    versions: Sequence[PolicyVersion]
    history: History
    steps: int = 200
    """The advisor's budget. A time would buy almost nothing at low priority on a full machine."""


@dataclass(frozen=True)
class Decision:
    """The result of a review."""

    note: str
    pause: float
    """Seconds until the next review."""
    queue: QueuePolicy | None = None
    """The queue to put in force, if it is to change."""


@dataclass(frozen=True)
class Change:
    """A change of the queue. `before` and `after` have the policy's `preset` and `queue`."""

    version: PolicyVersion
    before: Json
    after: Json

    @property
    def by_autopilot(self) -> bool:
        return self.version.by == AUTOPILOT


@dataclass(frozen=True)
class Audit:
    """The scores of the same jobs, replayed under the old queue and the new."""

    jobs: int
    old: float
    new: float
    gain: Gain


class Autopilot:
    """The steps of a review, for the server's loop or a simulation to take in turn."""

    def __init__(self, view: View) -> None:
        self._view = view

    def is_due(self) -> bool:
        """Return true if it is time, someone has changed the queue, or the clock was set back."""
        view = self._view
        review = view.recall(AUTOPILOT)
        if not review or review["format"] != _FORMAT:
            return True
        changes = queue_changes(view.policies())
        unseen = bool(changes) and changes[-1].version.version > review["version"]
        return unseen or not view.now() < review["next"] <= view.now() + WEEK

    def history(self, now: float) -> History:
        """Read the recent history. Do not call this on the event loop."""
        return recent(self._view, now, _HORIZON, _MOST_ATTEMPTS)[0]

    def situation(self, history: History) -> Situation:
        view = self._view
        return Situation(view.now(), view.cluster, view.policy, tuple(view.policies()), history)

    def carry_out(self, situation: Situation, decision: Decision) -> None:
        """Apply a decision, unless the policy has changed meanwhile, which calls for a new one."""
        view = self._view
        if view.policies()[-1].version != situation.versions[-1].version:
            return
        if decision.queue:
            view.set_policy(replace(view.policy, queue=decision.queue), AUTOPILOT, decision.note)
        self.note(decision)

    def note(self, decision: Decision) -> None:
        view = self._view
        review = {
            "format": _FORMAT,
            "note": decision.note,
            "time": view.now(),
            "next": view.now() + decision.pause,
            "version": view.policies()[-1].version,
        }
        view.remember(AUTOPILOT, review)


@asynccontextmanager
async def autopilot(view: View) -> AsyncIterator[None]:
    reviews = asyncio.create_task(_review_when_due(Autopilot(view), view))
    try:
        yield
    finally:
        reviews.cancel()
        await asyncio.wait([reviews])


async def _review_when_due(pilot: Autopilot, view: View) -> None:
    while True:
        try:
            if pilot.is_due():
                history = await asyncio.to_thread(pilot.history, view.now())
                situation = pilot.situation(history)
                pilot.carry_out(situation, await decide_in_worker(situation))
        except Exception as error:
            note = f"The last review failed: {error}"
            _log.warning("Autopilot: %s", note, exc_info=not isinstance(error, MoorageError))
            with suppress(MoorageError):
                pilot.note(Decision(note, HOUR))
            await asyncio.sleep(HOUR)
        await asyncio.sleep(MINUTE)


async def decide_in_worker(situation: Situation) -> Decision:
    """Decide in a process of its own, so that neither the server nor the work waits."""
    workers = WorkerPool()
    try:
        async with asyncio.timeout(_LONGEST_REVIEW):
            return await workers.run(partial(_decide_on_one_core, situation))
    except TimeoutError:
        raise MoorageError(f"it was not done after {duration(_LONGEST_REVIEW)}.") from None
    finally:
        await workers.close()


def _decide_on_one_core(situation: Situation) -> Decision:
    """Decide on one core, since a low priority counts for nothing against other cgroups."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    return decide(situation)


def decide(situation: Situation) -> Decision:
    """Hold a review. This reads no clock and changes nothing."""
    changes = queue_changes(situation.versions)
    cooldown = changes[-1].version.time + _COOLDOWN - situation.now if changes else 0.0
    trial = on_trial(changes)
    if cooldown > 0 and not trial:
        return Decision(_cooldown_note(changes[-1]), min(cooldown, WEEK))
    jobs = LoggedJobs.of(situation.history, situation.cluster)
    if not len(jobs.rows):
        return Decision("Nothing has run that could be learnt from.", DAY)
    site = Site(jobs, situation.cluster, situation.policy)
    if trial and (decision := _judge(site, trial, over=cooldown <= 0)):
        return decision
    return _seek_advice(situation, [_queue_of(keys, site) for keys in rejected_queues(changes)])


def _cooldown_note(change: Change) -> str:
    made = change.version
    if change.by_autopilot:
        return f"{made.reason} No other change is sought for {duration(_COOLDOWN)} from then."
    return (
        f"The operator set the queue in version {made.version}; it stays for {duration(_COOLDOWN)}."
    )


def _judge(site: Site, trial: Change, *, over: bool) -> Decision | None:
    """Judge a change on trial, and return None if it has passed.

    A clear loss ends the trial early. A likely loss counts only once the trial is over.
    """
    old, name = _queue_of(trial.before, site), f"Version {trial.version.version}"
    found = audit(site, old, trial.version.time)
    if found is None:
        return Decision(f"{name} is on trial, and too little has run under it to tell.", DAY)
    if found.gain.high < 0 or (over and found.gain.share < -_LEAST_LOSS):
        return Decision(f"{name} was undone: {_compared(found)}.", WEEK, old)
    return None if over else Decision(f"{name} is on trial: {_compared(found)}.", DAY)


def _seek_advice(situation: Situation, unwanted: Sequence[QueuePolicy]) -> Decision:
    workload = Workload(cluster=situation.cluster, policy=situation.policy, log=situation.history)
    advice = advise(workload, steps=situation.steps)
    # Asked daily about much the same jobs, the test would sooner or later be passed by luck.
    pause = WEEK if advice.search.policies else DAY
    if advice.verdict is Verdict.KEEP:
        return Decision(f"The policy stays. {advice.reason}", pause)
    queue = advice.held_out.advised.queue
    if queue in unwanted:
        return Decision("The policy stays. The advice is a queue that was given up before.", pause)
    return Decision(_advised(advice), DAY, queue)


def _queue_of(keys: Json, site: Site) -> QueuePolicy:
    if "queue" not in keys:
        return PRESETS[keys["preset"]](site.policy)
    text = json.dumps({"policy": keys})
    source = Source("an earlier policy", Path("/"), text.encode())
    return read_sent([source], ServerContext(site.cluster, POLICY), Policy()).policy.queue


def _advised(advice: Advice) -> str:
    assert advice.tested is not None
    held_out = advice.held_out
    old, new = (points(score_of(each), 3) for each in (held_out.current, held_out.advised))
    edits = "; ".join(edit.new or f"no longer {edit.old}" for edit in advice.changes)
    return (
        f"On {plural(held_out.jobs, 'held-out job')} the score rises from {old} to {new} "
        f"({_spread(advice.tested.gain)}) with {edits}."
    )


def _compared(found: Audit) -> str:
    return (
        f"replayed, the {plural(found.jobs, 'job')} since score {points(found.new, 3)} with it "
        f"and {points(found.old, 3)} without ({_spread(found.gain)})"
    )


def _spread(gain: Gain) -> str:
    return f"{gain.share:+.1%}, likely {gain.low:+.1%} to {gain.high:+.1%}"


def queue_changes(versions: Sequence[PolicyVersion]) -> list[Change]:
    """Return the changes of the queue, oldest first. Versions that keep the queue are skipped."""
    steps = (Change(new, _queue(old), _queue(new)) for old, new in pairwise(versions))
    return [step for step in steps if step.before != step.after]


def on_trial(changes: Sequence[Change]) -> Change | None:
    """Return the last change if the autopilot made it on advice, and not to undo its own."""
    if not changes or not changes[-1].by_autopilot:
        return None
    return None if changes[1:] and _undoes(changes[-1], changes[-2]) else changes[-1]


def rejected_queues(changes: Sequence[Change]) -> list[Json]:
    """Return the autopilot's queues that were undone, or that an operator replaced."""
    return [
        made.after
        for made, later in pairwise(changes)
        if made.by_autopilot and (_undoes(later, made) or not later.by_autopilot)
    ]


def _queue(version: PolicyVersion) -> Json:
    return {key: value for key, value in version.keys.items() if key in ("preset", "queue")}


def _undoes(later: Change, made: Change) -> bool:
    return made.by_autopilot and later.after == made.before


def audit(site: Site, old: QueuePolicy, since: float) -> Audit | None:
    """Compare the site's queue with the old one. Return None if too little has run to tell."""
    arrivals = site.jobs.rows.eligible
    first, last = int(np.searchsorted(arrivals, since)), len(arrivals)
    if last - first < _FEWEST_JOBS:
        return None
    if arrivals[-1] - since < _FEWEST_WINDOWS * site.policy.scoring.window:
        return None
    trace = Trace(site, first, last)
    before, after = (_replay(trace, queue) for queue in (old, site.policy.queue))
    gain = evidence(site, trace.periods[0], Goal.EFFICIENCY, 0.0, before, after).gain
    return Audit(last - first, score_of(before), score_of(after), gain)


def score_of(replay: Replay) -> float:
    return replay.card.efficiency.score or 0.0


def _replay(trace: Trace, queue: QueuePolicy) -> Replay:
    (history,) = trace.replay(queue, lambda: None)
    return Replay(queue, trace.site.card(history), history)
