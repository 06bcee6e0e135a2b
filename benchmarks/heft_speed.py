"""How long `heft` takes on the 2,122-task Montage beside SAGA's, and on 48 copies of it.

    heft_speed.py FOLDER [--saga PYTHON]

FOLDER is that of workflows.py. PYTHON is the interpreter of an environment that has anrg-saga,
whose licence keeps it out of moorage's own; SAGA 2.1 needs Python 3.12. Times are the median of
wall seconds, without reading. The algorithm starts from each program's own graph, and in moorage
is `timings.solve`. The whole call also builds that graph, and in moorage adds the bound, the replay
and the plan. The command's `timings.solve` is that of a first call, which finds all caches cold.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from moorage.workflow.planners import plan_workflows
from moorage.workflow.problem import WorkflowProblem
from workflow_data import files_of, problem_of, repeated

SAGA = """
import json, sys, time
from importlib.metadata import version
from saga import Network, TaskGraph
from saga.schedulers.heft import HeftScheduler

nodes, links, tasks, edges = ([tuple(row) for row in part] for part in json.load(sys.stdin))
runs = []
for _ in range(3):
    began = time.perf_counter()
    network, graph = Network.create(nodes, links), TaskGraph.create(tasks, edges)
    built = time.perf_counter()
    schedule = HeftScheduler().schedule(network, graph)
    runs.append((time.perf_counter() - built, time.perf_counter() - began, schedule.makespan))
print(json.dumps([version("anrg-saga"), runs]))
"""


class Timing(NamedTuple):
    algorithm: float
    whole: float
    makespan: float


def with_saga(python: Path, problem: WorkflowProblem) -> tuple[str, Timing]:
    """Also gives its version."""
    cluster, (flow,) = problem.cluster, problem.workflows
    assert cluster.network is not None
    names, bandwidth = list(cluster.index), cluster.network.bandwidth
    question = (
        [(node.name, node.speed) for node in cluster.nodes],
        [(one, other, bandwidth) for one in names for other in names if one < other],
        [(task.name, task.step.runtime) for task in flow.tasks],
        [(p, task.name, size) for task in flow.tasks for p, size in task.parents.items()],
    )
    answer = subprocess.check_output([python, "-c", SAGA], input=json.dumps(question), text=True)
    version, runs = json.loads(answer.splitlines()[-1])
    return version, Timing(*map(median, zip(*runs, strict=True)))


def with_moorage(problem: WorkflowProblem, repeats: int) -> Timing:
    algorithm, whole = [], []
    for _ in range(repeats):
        began = time.perf_counter()
        schedule = plan_workflows(problem, "heft")
        whole.append(time.perf_counter() - began)
        algorithm.append(schedule.seconds)
    return Timing(median(algorithm), median(whole), schedule.value)


def with_the_command(files: tuple[Path, ...]) -> float:
    command = [
        Path(sys.executable).with_name("moorage"),
        "plan",
        *files,
        "--planner=heft",
        "--json",
    ]
    answers = (json.loads(subprocess.check_output(command)) for _ in range(5))
    return median(float(answer["timings"]["solve"]) for answer in answers)


def show(planner: str, problem: WorkflowProblem, timing: Timing) -> None:
    times = f"{1e3 * timing.algorithm:,.2f} ms | {1e3 * timing.whole:,.1f} ms"
    tasks = len(problem.workflows[0].tasks)
    print(f"| {planner} | {tasks:,} | {times} | {timing.makespan:,.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--saga", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    files = files_of(arguments.folder, "montage-chameleon-dss-15d", "ideal")
    montage = problem_of(*files)
    print("| Planner | Tasks | Algorithm | Whole call | Makespan |")
    print("| --- | --- | --- | --- | --- |")
    ours = with_moorage(montage, 51)
    show("moorage `heft`", montage, ours)
    cold = with_the_command(files)
    print(f"| The same, by `moorage plan` | | {1e3 * cold:,.2f} ms | | |")
    if arguments.saga:
        version, theirs = with_saga(arguments.saga, montage)
        show(f"SAGA {version} HEFT", montage, theirs)
        algorithm, whole = theirs.algorithm / ours.algorithm, theirs.whole / ours.whole
        print(f"| Times as fast | | {algorithm:,.0f} | {whole:,.0f} | |")
        print(f"| The same, by `moorage plan` | | {theirs.algorithm / cold:,.0f} | | |")
    large = repeated(montage, 48)
    show("moorage `heft`", large, with_moorage(large, 3))


if __name__ == "__main__":
    main()
