"""One piece of submitted work: a job, an array, a workflow or a service."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from moorage.model.attempt import State
from moorage.model.resources import CPU, MEMORY, Resources
from moorage.model.work import Container, Job, Service, Step, Work, Workflow

KINDS: Mapping[str, type[Work]] = {"job": Job, "workflow": Workflow, "service": Service}
_KIND_NAMES = {kind: name for name, kind in KINDS.items()}


def label(item: int, name: str) -> str:
    """What the scheduler calls it, so that names never clash."""
    return f"{item}:{name}"


def id_in(labelled: str) -> int:
    return int(labelled.partition(":")[0])


def name_in(labelled: str) -> str:
    return labelled.partition(":")[2]


def size_of(work: Work) -> int:
    """Its indices, tasks or replicas."""
    if isinstance(work, Service):
        return work.size
    if isinstance(work, Workflow):
        return len(work.tasks)
    assert isinstance(work, Job)
    return len(work.array) if work.array else 1


def members_of(work: Work) -> Sequence[Step | Container]:
    """All in it that has a `request` and a `count`."""
    if isinstance(work, Service):
        return work.containers
    if isinstance(work, Workflow):
        return [task.step for task in work.tasks]
    assert isinstance(work, Job)
    return [work.step]


def request_of(work: Work) -> Resources | None:
    """Of one job over all its members, or of a whole service."""
    if isinstance(work, Workflow):
        return None
    total: Counter[str] = Counter()
    for each in members_of(work):
        total.update({name: amount * each.count for name, amount in each.request.items()})
    cpu, memory = total.pop(CPU), total.pop(MEMORY)
    return Resources(cpu, memory, tuple(sorted((+total).items())))


@dataclass(frozen=True, slots=True)
class Environment:
    """What work inherits from the process that submitted it."""

    variables: Mapping[str, str]
    umask: int = 0o022


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """How an item stands, or how it ended."""

    id: int
    name: str
    kind: str
    user: str
    state: State
    priority: int
    submit: float
    request: Resources | None = None
    time_limit: float | None = None
    nodes: tuple[str, ...] = ()
    exit_code: int | None = None
    start: float | None = None
    end: float | None = None
    reason: str = ""
    parts: Mapping[str, int] = field(default_factory=dict)
    lost_output: str = ""
    """What is missing from the logs of the last attempt that lost any, and why."""


@dataclass(slots=True, eq=False)
class Item:
    id: int
    uid: int
    work: Work
    """Its name and its `after` are labels."""
    submit: float
    environment: int | None = None
    """Its row in the store. None before it is stored, and after it has been erased."""
    stored_bytes: int = 0
    held_by: int | None = None
    released: float | None = None
    cancelled: str | None = None
    outcome: Summary | None = None
    max_priority: int = 0
    """The highest that its owner may give it: what the operator last gave it, or else 0."""

    @property
    def name(self) -> str:
        return name_in(self.work.name)

    @property
    def kind(self) -> str:
        return _KIND_NAMES[type(self.work)]
