"""Slurm's jobs as items of docs/http.md, and in words. An array or a heterogeneous job is one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from moorage.model.attempt import State
from moorage.model.wording import duration, number, plural, some
from moorage.report.text import clipped, plain
from moorage.scheduler.explain import sum_of
from moorage.server.http import serializers
from moorage.server.slurm.steering import FRONT, Place
from moorage.server.slurm.watcher import Watcher
from moorage.server.view import Json
from moorage.server.work import Summary
from moorage.slurm.jobs import SlurmJob

_LIVE = (State.RUNNING, State.WAITING, State.HELD)
_LONGEST_NAME = 32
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


def leading(parts: Sequence[SlurmJob]) -> SlurmJob:
    """The part that gives the whole its state."""
    last_runs = {job.raw_id: job for job in sorted(parts, key=lambda job: job.submit)}.values()
    return min(last_runs, key=_urgency)


def item(parts: Sequence[SlurmJob], watch: Watcher) -> Json:
    job = leading(parts)
    counts: Counter[str] = Counter()
    for part in {each.raw_id: each for each in parts}.values():
        counts[part.state.value] += part.tasks
    shown = [part for part in parts if part.has_run and part.state.final == job.state.final]
    summary = Summary(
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
        reason=_brief(job, watch),
        parts=counts,
    )
    return serializers.of_summary(summary, job.start if job.state is State.WAITING else None)


def details(parts: Sequence[SlurmJob], watch: Watcher) -> Iterator[str]:
    job = next((part for part in parts if part.state is State.WAITING), leading(parts))
    if job.has_run:
        yield f"Slurm has {job.id} as {job.slurm_state}, on {some(job.nodes) or 'no node any more'}."
    elif job.state.final:
        yield f"{job.id} never started. Slurm has it as {job.slurm_state}."
    else:
        meaning = _REASONS.get(job.reason)
        yield f"{job.id} {meaning}." if meaning else f"Slurm's reason is {plain(job.reason)}."
    if place := watch.sight.lineup.places.get(job.number):
        yield from _about_place(place, watch)


def doing(watch: Watcher) -> str:
    """What steering does just now, or would do."""
    lineup = watch.sight.lineup
    waiting = plural(len(lineup.places), "job")
    if watch.steers:
        steered = len(watch.helm.steered & lineup.places.keys())
        return (
            f"Steering: {number(steered)} of the {waiting} in line have their place from moorage."
        )
    moved = (p for p in lineup.front if p.by_policy < p.in_slurm)
    if not lineup.out_of_order or not (first := next(moved, None)):
        return "Only watching. --steer would change nothing just now."
    return (
        f"Only watching. --steer would move {number(lineup.out_of_order)} of the {waiting} in "
        f"line, and put {_called(first.job)} in place {number(first.by_policy)}, "
        f"not {number(first.in_slurm)}."
    )


def _urgency(job: SlurmJob) -> tuple[int, bool]:
    rank = _LIVE.index(job.state) if job.state in _LIVE else len(_LIVE)
    return rank, job.state is State.SUCCEEDED


def _brief(job: SlurmJob, watch: Watcher) -> str:
    if job.state not in (State.WAITING, State.HELD):
        return (
            ""
            if job.slurm_state in ("RUNNING", "COMPLETED", "FAILED", "CANCELLED")
            else job.slurm_state
        )
    place = watch.sight.lineup.places.get(job.number)
    if place is None:
        return _REASONS.get(job.reason, job.reason)
    words = f"place {number(place.in_slurm)}"
    if place.by_policy != place.in_slurm:
        words += f" ({number(place.by_policy)} by the policy)"
    return words + (f"; {job.reason}" if job.reason not in ("", "Priority") else "")


def _about_place(place: Place, watch: Watcher) -> Iterator[str]:
    places = watch.sight.lineup.places
    yield (
        f"Slurm has it in place {number(place.in_slurm)} of {number(len(places))}, and the policy "
        f"in place {number(place.by_policy)}."
    )
    yield f"It {_standing(place, watch.sight.time)}."
    first = next(p for p in places.values() if p.job.partition == place.job.partition)
    if first is not place:
        standing = _standing(first, watch.sight.time)
        yield f"First in its partition by the policy is {_called(first.job)}, which {standing}."
    if not watch.steers:
        yield "moorage only watches, so Slurm's order holds."
    elif place.job.number in watch.helm.others:
        yield "Someone else has set its priority or its site factor, so moorage leaves it alone."
    elif not place.in_front:
        yield f"It is steered once it is among the first {number(FRONT)} of its partition."


def _standing(place: Place, now: float) -> str:
    job = place.job
    points = {name: value for name, value in place.points.items() if value}
    waited = f"has waited {duration(round(now - (job.eligible or now)))}"
    if place.starving:
        waited += ", and is starving"
    elif points:
        waited += f", and has the points {sum_of(points)}"
    side = "behind" if job.nice > 0 else "ahead of"
    return waited + (f"; Nice={job.nice} puts it {side} those without" if job.nice else "")


def _called(job: SlurmJob) -> str:
    return f"{job.number} ({clipped(job.name, _LONGEST_NAME)}) of {plain(job.user)}"
