"""Reads the state of a service's replicas back from the records of their attempts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import takewhile

from moorage.model.attempt import Record, State
from moorage.model.work import Container, Service
from moorage.scheduler.actions import Concluded
from moorage.scheduler.serving.deployment import STEADY_AFTER, Deployment, Replica
from moorage.scheduler.serving.molds import Mold
from moorage.scheduler.serving.supervisor import BLAMELESS, failure

_Molds = dict[tuple[int, str], Mold]
"""By revision and container."""


def restore(
    deployment: Deployment, past: Sequence[Record], earlier: Iterable[Service]
) -> Concluded | None:
    """Give it its replicas, of which only the running ones are seated. Says if it had failed."""
    revisions = (*earlier, deployment.service)
    molds = {(s.revision, c.name): Mold(s, c) for s in revisions for c in s.containers}
    stories: dict[str, list[Record]] = {}
    for record in past:
        stories.setdefault(record.attempt.name, []).append(record)
    for name, story in stories.items():
        deployment.tries[name] = max(
            (r.attempt.number for r in story if r.attempt.shares), default=0
        )
    lives = {
        _replica(deployment, story[-1], molds): story
        for story in stories.values()
        if story[-1].state is State.RUNNING or not story[-1].last
    }
    deployment.replicas = list(lives)
    deployment.not_ready = set(lives)
    deployment.want(deployment.service)
    rolling = bool(deployment.outdated())
    for replica, story in lives.items():
        _recall(replica, story, rolling)
    fatal = (r for r in past if r.last and r.state.final and r.state not in BLAMELESS)
    ends = (failure(r.attempt.name, deployment, r.state, r.reason, r.exit_code) for r in fatal)
    return next(ends, None)


def _replica(deployment: Deployment, latest: Record, molds: _Molds) -> Replica:
    attempt, runs = latest.attempt, latest.state is State.RUNNING
    *_, container, index = attempt.name.split("/")
    key = attempt.revision, container
    if key not in molds:  # its revision was not kept, and the attempt tells what it can
        known = Container(name=container, request=attempt.request, process=attempt.process)
        molds[key] = Mold(replace(deployment.service, revision=attempt.revision), known)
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
        replica.last_end = crashes[0].reason.partition(" (try ")[0] or "exited"
    came_by_change = revision > 0 or any(r.state is State.CANCELLED for r in story)
    replica.on_trial = came_by_change and (rolling or not was_steady)
