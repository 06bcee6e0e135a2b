"""What the queue and its limits have decided, in words."""

from moorage.batch.queue import Leave
from moorage.model import wording
from moorage.model.attempt import Record, State
from moorage.model.policy import Policy
from moorage.model.queueing import Limit, Owner
from moorage.model.work import Step, Work
from moorage.scheduler.actions import IN_TURN

_CAUSES = {
    Leave.IN_TURN: IN_TURN,
    Leave.OTHER_PARTITION: "first in its partition, and takes no node that {} could use",
    Leave.IN_TIME: "backfilled: it ends before {} can start",
    Leave.SPARE: "backfilled: it takes nothing that {} will need",
    Leave.AROUND: "backfilled: it delays neither {} nor any other job with a reservation",
}
_FATES = {
    State.OUT_OF_MEMORY: "ran out of memory",
    State.CANCELLED: "was cancelled",
    State.SKIPPED: "was skipped",
    State.LOST: "was lost",
    State.TIMED_OUT: "timed out",
}


def fate_of(record: Record) -> str:
    """As in `failed: exited with 2`."""
    if record.state is State.CANCELLED and record.reason.startswith("was "):
        return record.reason
    fate = _FATES.get(record.state, record.state.value)
    return f"{fate}: {record.reason}" if record.reason else fate


def cause(leave: Leave, blocked: str) -> str:
    return _CAUSES[leave].format(blocked)


def held_by(limit: Limit) -> str:
    bounds = [wording.amount(name, most) for name, most in limit.resources.items()]
    if limit.running is not None:
        bounds.insert(0, wording.plural(limit.running, "job"))
    return f"waits for jobs to end: {_subject(limit)} may run {wording.listed(bounds)} at a time"


def beyond_limits(step: Step, work: Work, policy: Policy) -> str | None:
    """Why the job would break a limit all by itself."""
    owner = Owner(work.user, work.account, work.qos)
    for limit in policy.limits:
        if not limit.binds(owner, step.partition, policy.accounts):
            continue
        if limit.running == 0:
            return f"{_subject(limit)} may run no jobs"
        for name, most in limit.resources.items():
            if (needed := step.request[name] * step.count) > most:
                needs, has = wording.amount(name, needed), wording.amount(name, most)
                return f"needs {needs}, and {_subject(limit)} may hold {has}"
    return None


def _subject(limit: Limit) -> str:
    names = {"account": limit.account, "QOS": limit.qos, "partition": limit.partition}
    who = limit.user or ("each user" if limit.each_user else "all users together")
    return who + "".join(f" in {kind} {name}" for kind, name in names.items() if name)
