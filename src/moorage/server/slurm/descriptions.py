"""Describes Slurm's jobs as the items of the HTTP API, and in words.

An array or a heterogeneous job is one item, made of several parts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from moorage.model.attempt import State
from moorage.model.reasons import AnyReason, Verbatim
from moorage.model.wording import duration, number, plural, some
from moorage.report.reasons import describe_points
from moorage.report.text import clipped, plain
from moorage.server.http import serializers
from moorage.server.slurm.watcher import Watcher
from moorage.server.view import Json
from moorage.server.work_index import ItemSummary
from moorage.slurm.jobs import SlurmJob
from moorage.slurm.ordering import FRONT, Place
from moorage.slurm.states import reason_code

_LIVE = (State.RUNNING, State.WAITING, State.HELD)
_LONGEST_NAME = 32
_SELF_EXPLANATORY = ("RUNNING", "COMPLETED", "FAILED", "CANCELLED")
_REASONS = {
    "Priority": "is queued behind others",
    "Resources": "is first in its partition, and waits for room",
    "Dependency": "waits for another job",
    "DependencyNeverSatisfied": "waits for a job that has failed, and will never start",
    "BeginTime": "waits for its begin time",
    "PartitionConfig": "asks for what its partition does not have or allow",
    "JobHeldUser": "is held by its owner",
    "JobHeldAdmin": "is held by an administrator",
    "JobArrayTaskLimit": "has as many tasks running as it allows",
    "": "has not been looked at by Slurm yet",
}


def representative(parts: Sequence[SlurmJob]) -> SlurmJob:
    """Return the part that gives the whole job its state."""
    last_runs = {job.raw_id: job for job in sorted(parts, key=lambda job: job.submit)}.values()
    return min(last_runs, key=_urgency)


def item(parts: Sequence[SlurmJob], watcher: Watcher) -> Json:
    job = representative(parts)
    counts: Counter[str] = Counter()
    for part in {each.raw_id: each for each in parts}.values():
        counts[part.state.value] += part.tasks
    shown = [part for part in parts if part.has_run and part.state.final == job.state.final]
    summary = ItemSummary(
        id=job.number,
        name=job.name,
        kind="job",
        user=job.user,
        state=job.state,
        priority=job.priority,
        submit=job.submit,
        request=job.request,
        time_limit=job.time_limit,
        nodes=tuple(dict.fromkeys(node for part in shown for node in part.nodes)),
        exit_code=job.exit_code,
        start=min((part.start or 0.0 for part in shown), default=None),
        end=max(part.end or 0.0 for part in parts) if job.state.final else None,
        reason=_with_code(_short_reason(job, watcher), job),
        parts=counts,
    )
    return serializers.of_summary(summary, job.start if job.state is State.WAITING else None)


def details(parts: Sequence[SlurmJob], watcher: Watcher) -> Iterator[str]:
    job = next((part for part in parts if part.state is State.WAITING), representative(parts))
    if job.has_run:
        nodes = some(job.nodes) or "no node any more"
        yield f"Slurm has {job.id} as {job.slurm_state}, on {nodes}."
    elif job.state.final:
        yield f"{job.id} never started. Slurm has it as {job.slurm_state}."
    else:
        meaning = _REASONS.get(job.reason)
        yield f"{job.id} {meaning}." if meaning else f"Slurm's reason is {plain(job.reason)}."
    if place := watcher.snapshot.ranking.places.get(job.number):
        yield from _describe_place(place, watcher)


def steering_status(watcher: Watcher) -> str:
    """Say what steering does just now, or would do."""
    ranking = watcher.snapshot.ranking
    waiting = plural(len(ranking.places), "job")
    if watcher.steers:
        steered = len(watcher.steering.steered & ranking.places.keys())
        return (
            f"Steering: {number(steered)} of the {waiting} in line have their place from moorage."
        )
    moved = (p for p in ranking.front if p.by_policy < p.in_slurm)
    if not ranking.out_of_order or not (first := next(moved, None)):
        return "Only watching. --steer would change nothing just now."
    return (
        f"Only watching. --steer would move {number(ranking.out_of_order)} of the {waiting} in "
        f"line, and put {_job_title(first.job)} in place {number(first.by_policy)}, "
        f"not {number(first.in_slurm)}."
    )


def _urgency(job: SlurmJob) -> tuple[int, bool]:
    rank = _LIVE.index(job.state) if job.state in _LIVE else len(_LIVE)
    return rank, job.state is State.SUCCEEDED


def _with_code(text: str, job: SlurmJob) -> AnyReason:
    cause = job.reason if job.state in (State.WAITING, State.HELD) else job.slurm_state
    code = reason_code(cause)
    return Verbatim(text, code) if text and code else text


def _short_reason(job: SlurmJob, watcher: Watcher) -> str:
    if job.state not in (State.WAITING, State.HELD):
        return "" if job.slurm_state in _SELF_EXPLANATORY else job.slurm_state
    place = watcher.snapshot.ranking.places.get(job.number)
    if place is None:
        return _REASONS.get(job.reason, job.reason)
    words = f"place {number(place.in_slurm)}"
    if place.by_policy != place.in_slurm:
        words += f" ({number(place.by_policy)} by the policy)"
    return words + (f"; {job.reason}" if job.reason not in ("", "Priority") else "")


def _describe_place(place: Place, watcher: Watcher) -> Iterator[str]:
    places = watcher.snapshot.ranking.places
    yield (
        f"Slurm has it in place {number(place.in_slurm)} of {number(len(places))}, and the policy "
        f"in place {number(place.by_policy)}."
    )
    yield f"It {_describe_priority(place, watcher.snapshot.time)}."
    first = next(p for p in places.values() if p.job.partition == place.job.partition)
    if first is not place:
        priority = _describe_priority(first, watcher.snapshot.time)
        yield f"First in its partition by the policy is {_job_title(first.job)}, which {priority}."
    if not watcher.steers:
        yield "moorage only watches, so Slurm's order holds."
    elif place.job.number in watcher.steering.others:
        yield "Someone else has set its priority or its site factor, so moorage leaves it alone."
    elif not place.in_front:
        yield f"It is steered once it is among the first {number(FRONT)} of its partition."


def _describe_priority(place: Place, now: float) -> str:
    job = place.job
    points = {name: value for name, value in place.points.items() if value}
    waited = f"has waited {duration(round(now - (job.eligible or now)))}"
    if place.starving:
        waited += ", and is starving"
    elif points:
        waited += f", and has the points {describe_points(points)}"
    side = "behind" if job.nice > 0 else "ahead of"
    return waited + (f"; Nice={job.nice} puts it {side} those without" if job.nice else "")


def _job_title(job: SlurmJob) -> str:
    return f"{job.number} ({clipped(job.name, _LONGEST_NAME)}) of {plain(job.user)}"
