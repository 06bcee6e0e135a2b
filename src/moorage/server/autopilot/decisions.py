"""What the autopilot does at a review. No clock is read here, and nothing is changed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from moorage.advisor.stretch import Site
from moorage.api.advising import advise
from moorage.batch.logged import LoggedJobs
from moorage.formats.source import Source
from moorage.formats.workload.host import POLICY, Host
from moorage.formats.workload.sent import read_sent
from moorage.model.advice import Advice, Gain, Verdict
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.policy import Policy
from moorage.model.presets import PRESETS
from moorage.model.queueing import DAY, WEEK, QueuePolicy
from moorage.model.wording import duration, plural
from moorage.model.workload import Workload
from moorage.report.text import points
from moorage.server.autopilot.audit import Audit, audit, score_of
from moorage.server.autopilot.changes import Change, on_trial, queue_changes, spurned
from moorage.server.view import Json, PolicyVersion

_REST = 4 * WEEK
"""After any change of the queue, no other is sought for so long."""
_LEAST_LOSS = 0.005
"""Less is not worth another change, just as the advisor advises none for such a gain."""


@dataclass(frozen=True)
class Situation:
    now: float
    cluster: Cluster
    policy: Policy
    versions: Sequence[PolicyVersion]
    history: History
    steps: int = 200
    """For the advisor. A time would buy next to nothing at low priority on a full machine."""


@dataclass(frozen=True)
class Decision:
    note: str
    pause: float
    """Until the next review."""
    queue: QueuePolicy | None = None
    """To be put in force."""


def decide(situation: Situation) -> Decision:
    changes = queue_changes(situation.versions)
    rest = changes[-1].version.time + _REST - situation.now if changes else 0.0
    trial = on_trial(changes)
    if rest > 0 and not trial:
        return Decision(_resting(changes[-1]), min(rest, WEEK))
    jobs = LoggedJobs.of(situation.history, situation.cluster)
    if not len(jobs.rows):
        return Decision("Nothing has run that could be learnt from.", DAY)
    site = Site(jobs, situation.cluster, situation.policy)
    if trial and (decision := _judge(site, trial, over=rest <= 0)):
        return decision
    return _consult(situation, [_queue_of(keys, site) for keys in spurned(changes)])


def _resting(change: Change) -> str:
    made = change.version
    if change.by_autopilot:
        return f"{made.reason} No other change is sought for {duration(_REST)} from then."
    return f"The operator set the queue in version {made.version}; it stays for {duration(_REST)}."


def _judge(site: Site, trial: Change, *, over: bool) -> Decision | None:
    """A clear loss ends a trial early; a likely one counts once it is over. None if it passed."""
    old, name = _queue_of(trial.before, site), f"Version {trial.version.version}"
    found = audit(site, old, trial.version.time)
    if found is None:
        return Decision(f"{name} is on trial, and too little has run under it to tell.", DAY)
    if found.gain.high < 0 or (over and found.gain.share < -_LEAST_LOSS):
        return Decision(f"{name} was undone: {_compared(found)}.", WEEK, old)
    return None if over else Decision(f"{name} is on trial: {_compared(found)}.", DAY)


def _consult(situation: Situation, unwanted: Sequence[QueuePolicy]) -> Decision:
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
    return read_sent([source], Host(site.cluster, POLICY), Policy()).policy.queue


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
