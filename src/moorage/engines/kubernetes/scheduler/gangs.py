"""Gangs that are bound in part, and gangs that can never be complete."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from moorage.engines.kubernetes.scheduler.mirror import Mirror, Record
from moorage.formats.kubernetes.pods import Pod


@dataclass
class Members:
    bound: list[Pod] = field(default_factory=list)
    waiting: list[Pod] = field(default_factory=list)
    size: int = 0
    """How many it needs, or 0 if nothing says."""


def gangs_in(mirror: Mirror) -> dict[str, Members]:
    """As the API server has them. A pod that is being deleted is no member."""
    gangs: dict[str, Members] = defaultdict(Members)
    for pod in (record.pod for record in mirror.records.values()):
        if pod and pod.gang and not pod.leaving:
            gang = gangs[pod.gang.name]
            (gang.bound if pod.node else gang.waiting).append(pod)
            stated = mirror.objects.gang_sizes.get(pod.gang.name, 0)
            gang.size = max(gang.size, pod.gang.size, stated)
    return gangs


def half_bound(mirror: Mirror, interrupted: Collection[str]) -> dict[str, Members]:
    """Those whose binding stopped halfway: the `interrupted` ones, and what an earlier leader left.

    The sign of the latter is a member that still waits, though it was there when another was bound.
    A gang that ran whole and waits for a replacement has no such member, and is left alone.
    """
    return {
        name: gang
        for name, gang in gangs_in(mirror).items()
        if gang.bound
        and (len(gang.bound) < gang.size if gang.size else gang.waiting)
        and (name in interrupted or _has_one_left_behind(gang, mirror))
    }


def _has_one_left_behind(gang: Members, mirror: Mirror) -> bool:
    def records(pods: Iterable[Pod]) -> Iterator[Record]:
        return (mirror.records[pod.name] for pod in pods)

    last = max(record.scheduled.get("lastTransitionTime") or "" for record in records(gang.bound))
    return any(record.created <= last for record in records(gang.waiting))


def never_complete(mirror: Mirror) -> Iterator[tuple[str, str]]:
    """The waiting pods of gangs that an ordered StatefulSet keeps short, each with the reason."""
    for name, gang in gangs_in(mirror).items():
        for pod in gang.waiting if len(gang.bound) + len(gang.waiting) < gang.size else ():
            kind, owner = pod.controller or ("", "")
            if kind == "StatefulSet" and f"{pod.template.namespace}/{owner}" in mirror.ordered:
                why = (
                    f"its gang {name} can never be complete: it needs {gang.size:,} pods, and the "
                    f"StatefulSet {owner} makes the next only when this one is ready. "
                    "Give the StatefulSet podManagementPolicy: Parallel"
                )
                yield pod.name, why
