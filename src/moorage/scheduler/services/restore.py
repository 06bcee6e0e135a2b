"""Reads the state of a service's replicas back from the records of their attempts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate, takewhile
from operator import itemgetter

from moorage.model.attempt import Record, State
from moorage.model.work import Container, Service
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.services.replicas import STEADY_AFTER, Deployment, Overlap, Replica
from moorage.scheduler.services.supervisor import BLAMELESS, failure
from moorage.scheduler.services.templates import ReplicaTemplate

_Molds = dict[tuple[int, str], ReplicaTemplate]
"""By revision and container."""


def restore(
    deployment: Deployment, past: Sequence[Record], earlier: Iterable[Service]
) -> WorkFinished | None:
    """Give it its replicas, of which only the running ones are seated. Says if it had failed."""
    revisions = (*earlier, deployment.service)
    molds = {(s.revision, c.name): ReplicaTemplate(s, c) for s in revisions for c in s.containers}
    stories: dict[str, list[Record]] = {}
    for record in past:
        stories.setdefault(record.attempt.name, []).append(record)
    for name, story in stories.items():
        deployment.tries[name] = max(
            (r.attempt.number for r in story if r.attempt.shares), default=0
        )
    lives: dict[Replica, list[Record]] = {}
    for story in map(_by_end, stories.values()):
        if story[-1].state is State.RUNNING or not story[-1].last:
            lives |= _namesakes(deployment, story, molds)
    deployment.replicas = list(lives)
    deployment.not_ready = set(lives)
    deployment.want(deployment.service)
    rolling = bool(deployment.outdated())
    for replica, story in lives.items():
        _recall(replica, story, rolling)
    fatal = (r for r in past if r.last and r.state.final and r.state not in BLAMELESS)
    ends = (failure(r.attempt.name, deployment, r.state, r.reason, r.exit_code) for r in fatal)
    return next(ends, None)


def _by_end(story: list[Record]) -> list[Record]:
    """A predecessor can outlive its successors. A record without an end keeps its place."""
    ends = accumulate((record.end for record in story), lambda last, end: end or last, initial=0.0)
    keys = (
        (record.state is State.RUNNING, end or 0.0)
        for record, end in zip(story, list(ends)[1:], strict=True)
    )
    return [record for _, record in sorted(zip(keys, story, strict=True), key=itemgetter(0))]


def _namesakes(
    deployment: Deployment, story: list[Record], molds: _Molds
) -> dict[Replica, list[Record]]:
    """The replica of one name with its records; or if two attempts run, the two that overlap."""
    latest = _replica(deployment, story[-1], molds)
    if len(story) < 2 or story[-2].state is not State.RUNNING:
        if latest.record and len(story) > 1 and _overlapped(story[-2], latest.record):
            deployment.unconfirmed.append(latest)
        return {latest: story}
    predecessor = _replica(deployment, story[-2], molds)
    deployment.overlap = Overlap(predecessor, latest)
    return {predecessor: story[:-1], latest: [*story[:-2], story[-1]]}


def _overlapped(ended: Record, running: Record) -> bool:
    """True if the one that has ended was the predecessor of the other, and ran beside it."""
    return ended.attempt.id < running.attempt.id and (ended.end or 0.0) > (running.start or 0.0)


def _replica(deployment: Deployment, latest: Record, molds: _Molds) -> Replica:
    attempt, runs = latest.attempt, latest.state is State.RUNNING
    *_, container, index = attempt.name.split("/")
    key = attempt.revision, container
    if key not in molds:  # its revision was not kept, and the attempt tells what it can
        known = Container(name=container, request=attempt.request, process=attempt.process)
        molds[key] = ReplicaTemplate(replace(deployment.service, revision=attempt.revision), known)
    node = attempt.member_nodes[0]
    record = latest if runs else None
    return Replica(deployment, molds[key], int(index), node, seated=runs, record=record)


def _recall(replica: Replica, story: list[Record], rolling: bool) -> None:
    """Its count of quick ends, and whether it is on trial."""
    revision = story[-1].attempt.revision
    newest_first = list(takewhile(lambda r: r.attempt.revision == revision, reversed(story)))
    crashes = [r for r in newest_first if r.state.final and r.state not in BLAMELESS]
    quick = len(list(takewhile(lambda r: (r.end or 0) - (r.start or 0) < STEADY_AFTER, crashes)))
    was_steady = quick < len(crashes)
    if crashes and revision == replica.mold.service.revision:  # a later one gave it a new start
        replica.quick_ends = quick + was_steady
        replica.exit_code = crashes[0].exit_code
        replica.last_end = crashes[0].reason.partition(" (try ")[0] or "exited"
    came_by_change = revision > 0 or any(r.state is State.CANCELLED for r in story)
    replica.on_trial = came_by_change and (rolling or not was_steady)
