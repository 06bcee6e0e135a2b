"""Takes the runtimes that a workload leaves out from the history of its earlier runs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

import numpy as np

from moorage.model.attempt import Kind, State
from moorage.model.errors import InputError
from moorage.model.history import History, Mask
from moorage.model.identity import PartId
from moorage.model.wording import plural
from moorage.model.work import TaskSpec, Workflow
from moorage.model.workload import Workload, task_specs_of

_REPLAYED_TWICE = (
    "No runtime is taken from the history, so its run of this work is replayed beside a new one."
)


def with_earlier_runtimes(workload: Workload, *, replaying: bool = False) -> Workload:
    """Fill in runtimes from the rows that name the workload's own work, and remove the log.

    If the caller is `replaying`, the other rows stay. If no runtime was missing, all rows stay.
    """
    log = workload.log
    if log is None or not workload.work:
        return workload
    own = _own_rows(log, workload)
    if not (own.any() or replaying):
        raise InputError.of(
            "The history names none of this work, so it has no runtimes to give.",
            "Give one that `moorage run --history` wrote for it. "
            "Only `moorage simulate` replays a log beside other work.",
        )
    runtimes = _runtimes(log.select(own), workload)
    known = replace(
        workload,
        jobs=tuple(replace(j, step=_filled(j.step, runtimes.get(j.name))) for j in workload.jobs),
        workflows=tuple(_with_runtimes(workflow, runtimes) for workflow in workload.workflows),
    )
    if learned := _unknown(workload) - _unknown(known):
        known = _assuming(known, f"Took {plural(learned, 'runtime')} from the history.")
    elif replaying:
        return _assuming(workload, _REPLAYED_TWICE) if own.any() else workload
    if not replaying or own.all():
        return replace(known, log=None, dropped={})
    dropped = {**workload.dropped, "an earlier run of this work": int(own.sum())}
    return replace(known, log=log.select(~own), dropped=dropped)


def _unknown(workload: Workload) -> int:
    return sum(step.runtime is None for _, step, _ in task_specs_of(workload))


def _assuming(workload: Workload, sentence: str) -> Workload:
    return replace(workload, assumptions=(*workload.assumptions, sentence))


def _own_rows(log: History, workload: Workload) -> Mask:
    """Select the rows of this work, including tasks and replicas that were since removed."""
    jobs = {job.name for job in workload.jobs}
    # An imported workflow's name may contain a slash, so these names are matched, not parsed.
    workflows = tuple(f"{workflow.name}/" for workflow in workload.workflows)
    services = tuple(f"{service.name}/" for service in workload.services)
    return (
        log.kind.equal(Kind.JOB) & log.name.where(lambda name: _job_of(name) in jobs)
        | log.kind.equal(Kind.TASK) & log.name.where(lambda name: name.startswith(workflows))
        | log.kind.equal(Kind.SERVICE) & log.name.where(lambda name: name.startswith(services))
    )


def _runtimes(history: History, workload: Workload) -> dict[str, float]:
    """Return the median runtime of the successful attempts. A task's is scaled to speed 1."""
    speeds = {node.name: node.speed for node in workload.cluster.nodes} if workload.cluster else {}
    rows = history.select(history.state.equal(State.SUCCEEDED) & ~np.isnan(history.runtime))
    samples = defaultdict(list)
    columns = (rows.kind.tolist(), rows.name.tolist(), rows.nodes.tolist(), rows.runtime.tolist())
    for kind, name, node, seconds in zip(*columns, strict=True):
        if kind == Kind.TASK:
            samples[name].append(seconds * speeds.get(node, 1.0))
        else:
            samples[_job_of(name)].append(seconds)
    return {name: median(seconds) for name, seconds in samples.items()}


def _with_runtimes(workflow: Workflow, runtimes: Mapping[str, float]) -> Workflow:
    """Fill in a workflow, except tasks with `runtime_on`: that would let them run on any node."""
    tasks = []
    for task in workflow.tasks:
        runtime = None if task.runtime_on else runtimes.get(str(PartId(workflow.name, task.name)))
        tasks.append(replace(task, step=_filled(task.step, runtime)))
    return replace(workflow, tasks=tuple(tasks))


def _filled(step: TaskSpec, runtime: float | None) -> TaskSpec:
    return replace(step, runtime=runtime) if step.runtime is None else step


def _job_of(name: str) -> str:
    """Return a name without its array index."""
    part = PartId.parse(name)
    return name if part.part else part.work
