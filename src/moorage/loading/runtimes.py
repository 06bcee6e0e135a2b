"""Takes the runtimes that a workload leaves out from the history of its earlier runs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

import numpy as np

from moorage.model.attempt import Kind, State
from moorage.model.errors import InputError
from moorage.model.history import History, Mask
from moorage.model.wording import plural
from moorage.model.work import TaskSpec, Workflow
from moorage.model.workload import Workload, steps_of

_TWICE = "No runtime is taken from the history, so its run of this work is played beside a new one."


def with_earlier_runtimes(workload: Workload, *, replaying: bool = False) -> Workload:
    """Fill in runtimes from the rows that name the workload's own work, and remove the log.

    For a caller that is `replaying`, other rows stay; and all do, if no runtime was wanted.
    """
    log = workload.log
    if log is None or not workload.work:
        return workload
    own = _own_rows(log, workload)
    if not (own.any() or replaying):
        raise InputError.of(
            "The history names none of this work, so it has no runtimes to give.",
            "Give one that `moorage run --history` wrote for it. "
            "Only `moorage simulate` plays a log beside other work.",
        )
    took = _runtimes(log.select(own), workload)
    known = replace(
        workload,
        jobs=tuple(replace(j, step=_filled(j.step, took.get(j.name))) for j in workload.jobs),
        workflows=tuple(_with_runtimes(workflow, took) for workflow in workload.workflows),
    )
    if learned := _unknown(workload) - _unknown(known):
        known = _assuming(known, f"Took {plural(learned, 'runtime')} from the history.")
    elif replaying:
        return _assuming(workload, _TWICE) if own.any() else workload
    if not replaying or own.all():
        return replace(known, log=None, dropped={})
    dropped = {**workload.dropped, "an earlier run of this work": int(own.sum())}
    return replace(known, log=log.select(~own), dropped=dropped)


def _unknown(workload: Workload) -> int:
    return sum(step.runtime is None for _, step, _ in steps_of(workload))


def _assuming(workload: Workload, sentence: str) -> Workload:
    return replace(workload, assumptions=(*workload.assumptions, sentence))


def _own_rows(log: History, workload: Workload) -> Mask:
    """A task or a replica that has since been removed still belongs to its work."""
    jobs = {job.name for job in workload.jobs}
    workflows = tuple(f"{workflow.name}/" for workflow in workload.workflows)
    services = tuple(f"{service.name}/" for service in workload.services)
    return (
        log.kind.equal(Kind.JOB) & log.name.where(lambda name: _job_of(name) in jobs)
        | log.kind.equal(Kind.TASK) & log.name.where(lambda name: name.startswith(workflows))
        | log.kind.equal(Kind.SERVICE) & log.name.where(lambda name: name.startswith(services))
    )


def _runtimes(history: History, workload: Workload) -> dict[str, float]:
    """The median of the attempts that succeeded; a task's as if on a node of speed 1."""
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


def _with_runtimes(workflow: Workflow, took: Mapping[str, float]) -> Workflow:
    """One with `runtime_on` gets none: that would let it onto nodes that it does not name."""
    tasks = (
        task
        if task.runtime_on
        else replace(task, step=_filled(task.step, took.get(f"{workflow.name}/{task.name}")))
        for task in workflow.tasks
    )
    return replace(workflow, tasks=tuple(tasks))


def _filled(step: TaskSpec, runtime: float | None) -> TaskSpec:
    return replace(step, runtime=runtime) if step.runtime is None else step


def _job_of(name: str) -> str:
    """Without an array's index."""
    return name.rpartition("[")[0] if name.endswith("]") else name
