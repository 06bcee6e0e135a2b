"""Everything that a set of files describes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from moorage.model.cluster import Cluster, Outage, Slowdown
from moorage.model.constraint import Constraint
from moorage.model.errors import Diagnostic, Origin
from moorage.model.history import History
from moorage.model.policy import Policy
from moorage.model.queue_policy import Multifactor
from moorage.model.ring import Ring
from moorage.model.work import Container, Job, Service, TaskSpec, Work, Workflow


@dataclass(frozen=True)
class Rollout:
    """A Deployment's rolling update, in which new pods must start while old ones still run."""

    name: str
    """Of the service that has the new pods."""
    old: Service
    """The pods that it replaces. They are not among the workload's services."""
    max_unavailable: int
    certain: bool
    """False if the manifest seems only to scale the Deployment, which replaces no pod."""


@dataclass(frozen=True)
class PodRemarks:
    """What there is to say of Kubernetes' pods beside the services that stand for them."""

    refused: Mapping[str, str]
    """The waiting pods that no node would help, each with the reason."""
    cautions: Mapping[str, str]
    """By pod, what to know before it is moved."""
    notes: tuple[str, ...]
    uncounted: Mapping[str, str] = field(default_factory=dict)
    """The objects that may make pods which could not be worked out, each with the reason."""
    rollouts: tuple[Rollout, ...] = ()
    unsupported: tuple[str, ...] = ()
    """The waiting pods that are refused for a field that moorage cannot judge. They may fit."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A cluster, the work for it and a policy. Names are unique, and `after` has no cycle."""

    cluster: Cluster | None = None
    """None when no nodes were given: then a log brings its own, or this machine is the one."""
    live: bool = False
    """Whether the nodes were read from the engine that is to run the work."""
    services: tuple[Service, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    """The operator's, over the containers of every service."""
    jobs: tuple[Job, ...] = ()
    workflows: tuple[Workflow, ...] = ()
    rings: tuple[Ring, ...] = ()
    outages: tuple[Outage, ...] = ()
    slowdowns: tuple[Slowdown, ...] = ()
    policy: Policy = field(default_factory=Policy)
    chooses_queue: bool = field(default=False, compare=False)
    """True if a file or a flag has chosen the policy's queue, and it is not merely the default."""
    defaults: Mapping[str, float] = field(default_factory=dict, compare=False)
    """What `policy.defaults` gives. Loading has applied it to the work."""
    log: History | None = None
    """The rows of all job logs and histories."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows of the logs could not be used, by reason."""
    pods: PodRemarks | None = None
    """None unless the files had objects of Kubernetes."""
    assumptions: tuple[str, ...] = ()
    """Sentences on what the files left open, and what was taken in its place."""
    replay_only: frozenset[str] = frozenset()
    """Those of the assumptions that have no bearing on the log as it was recorded."""
    slurm_only: frozenset[str] = frozenset()
    """Those that have none on a replay in another order than Slurm's."""
    warnings: tuple[Diagnostic, ...] = ()
    read_seconds: float = field(default=0.0, compare=False)

    def assumed(self, *, as_recorded: bool = False) -> tuple[str, ...]:
        """The assumptions that bear on playing it under its policy, or on its log as it is."""
        idle = self.replay_only if as_recorded else frozenset()
        if not isinstance(self.policy.queue.order, Multifactor):
            idle |= self.slurm_only
        return tuple(each for each in self.assumptions if each not in idle)

    @property
    def work(self) -> tuple[Work, ...]:
        return (*self.services, *self.jobs, *self.workflows, *self.rings)


def steps_of(workload: Workload) -> Iterator[tuple[str, TaskSpec, Origin | None]]:
    """Every job and task, with what to call it in a message."""
    for job in workload.jobs:
        yield f'job "{job.name}"', job.step, job.origin
    for workflow in workload.workflows:
        for task in workflow.tasks:
            yield f'workflow "{workflow.name}", task "{task.name}"', task.step, task.origin


def with_steps(workload: Workload, change: Callable[[TaskSpec], TaskSpec]) -> Workload:
    jobs = (replace(job, step=change(job.step)) for job in workload.jobs)
    workflows = (
        replace(flow, tasks=tuple(replace(task, step=change(task.step)) for task in flow.tasks))
        for flow in workload.workflows
    )
    return replace(workload, jobs=tuple(jobs), workflows=tuple(workflows))


def runnables_of(workload: Workload) -> Iterator[tuple[str, TaskSpec | Container, Origin | None]]:
    """Each with what to call it in a message."""
    for service in workload.services:
        for each in service.containers:
            yield f'service "{service.name}", container "{each.name}"', each, each.origin
    yield from steps_of(workload)
    for ring in workload.rings:
        yield f'ring "{ring.name}"', ring.step, ring.origin


def stray_images(workload: Workload) -> Iterator[Diagnostic]:
    """For an engine that would run the command outside its image."""
    for what, runnable, origin in runnables_of(workload):
        if runnable.process and runnable.process.image:
            remedy = "Leave it out, or use `moorage run --on kubernetes`."
            yield Diagnostic(origin, f"{what} has an image, which this engine cannot run.", remedy)
