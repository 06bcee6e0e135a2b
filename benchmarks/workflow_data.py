"""What the workflow benchmarks share."""

from dataclasses import replace
from pathlib import Path

import moorage
from moorage.workflow.problem import WorkflowProblem


def problem_of(*paths: Path) -> WorkflowProblem:
    workload = moorage.load(*paths)
    assert workload.cluster is not None
    return WorkflowProblem(workload.workflows, workload.cluster)


def files_of(folder: Path, workflow: str, model: str) -> tuple[Path, Path]:
    """The run whose file begins with this name, in its newest schema, and eight nodes."""
    run = max((folder / "workflows/wfformat").glob(f"{workflow}*"))
    return run, folder / f"platforms/eight-{model}.json"


def on_eight_nodes(folder: Path, workflow: str, model: str) -> WorkflowProblem:
    return problem_of(*files_of(folder, workflow, model))


def repeated(problem: WorkflowProblem, copies: int) -> WorkflowProblem:
    """One workflow that holds so many copies of this one, side by side."""
    (flow,) = problem.workflows
    tasks = tuple(
        replace(t, name=f"{t.name}.{at}", parents={f"{p}.{at}": n for p, n in t.parents.items()})
        for at in range(copies)
        for t in flow.tasks
    )
    return replace(problem, workflows=[replace(flow, tasks=tasks)])
