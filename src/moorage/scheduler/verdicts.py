"""What the queue and its limits have decided, in words."""

from collections.abc import Iterable

from moorage.batch.queue import Leave
from moorage.batch.settings import yields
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
_TOGETHER = "in jobs and replicas together"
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
    return f"waits for jobs to end: {_rule(limit)}"


def held_with_services(limit: Limit) -> str:
    return f"{held_by(limit)}, {_TOGETHER}"


def held_behind(limit: Limit, first: str) -> str:
    return f"is queued behind {first}, which has reserved room under a limit: {_rule(limit)}"


def shut_out_by(limit: Limit, services: Iterable[str]) -> str:
    return f"has no room beside {wording.some(services)}: {_rule(limit)}, {_TOGETHER}"


def too_much(limit: Limit, resource: str | None, needed: int) -> str:
    """Of work that would break a limit all by itself. With no resource, by its replicas."""
    most = limit.bounds[resource]
    if resource is None:
        needs = wording.plural(needed, "replica")
        return f"has {needs}, and {_subject(limit)} may run {most:,} jobs and replicas at a time"
    needs, has = wording.amount(resource, needed), wording.amount(resource, most)
    return f"needs {needs}, and {_subject(limit)} may hold {has}"


def beyond_limits(step: Step, work: Work, policy: Policy) -> str | None:
    """Why the job would break a limit all by itself. Only one of zero binds a preemptible job."""
    is_exempt = yields(step, policy)
    for limit in policy.limits:
        if not limit.binds(Owner.of(work), step.partition, policy.accounts):
            continue
        if limit.running == 0:
            return f"{_subject(limit)} may run no jobs"
        for name, most in limit.resources.items():
            if (needed := step.request[name] * step.count) > most and not (is_exempt and most):
                return too_much(limit, name, needed)
    return None


def _rule(limit: Limit) -> str:
    bounds = [wording.amount(name, most) for name, most in limit.resources.items()]
    if limit.running is not None:
        bounds.insert(0, wording.plural(limit.running, "job"))
    return f"{_subject(limit)} may run {wording.listed(bounds)} at a time"


def _subject(limit: Limit) -> str:
    names = {"account": limit.account, "QOS": limit.qos, "partition": limit.partition}
    who = limit.user or ("each user" if limit.each_user else "all users together")
    return who + "".join(f" in {kind} {name}" for kind, name in names.items() if name)
