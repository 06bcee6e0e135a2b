"""How long `heft` takes on the 2,122-task Montage beside SAGA's, and on 48 copies of it.

    heft_speed.py FOLDER [--saga PYTHON]

FOLDER is that of workflows.py. PYTHON is the interpreter of an environment that has anrg-saga,
whose licence keeps it out of moorage's own. Times are CPU seconds, without reading. moorage's
include the bound, the critical path and the plan's objects.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

from moorage.workflow.planners import plan_workflows
from moorage.workflow.problem import Problem
from workflow_data import on_eight_nodes, repeated

SAGA = """
import json, sys, time
from importlib.metadata import version
from saga import Network, TaskGraph
from saga.schedulers.heft import HeftScheduler

nodes, links, tasks, edges = ([tuple(row) for row in part] for part in json.load(sys.stdin))
network, graph = Network.create(nodes, links), TaskGraph.create(tasks, edges)
began = time.process_time()
schedule = HeftScheduler().schedule(network, graph)
print(json.dumps([version("anrg-saga"), time.process_time() - began, schedule.makespan]))
"""


def with_saga(python: Path, problem: Problem) -> tuple[str, float, float]:
    """Its version, its seconds and its makespan."""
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
    return tuple(json.loads(answer.splitlines()[-1]))


def with_moorage(problem: Problem, repeats: int) -> tuple[float, float]:
    """The median of its seconds, and its makespan."""
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        schedule = plan_workflows(problem, "heft")
        seconds.append(time.process_time() - began)
    return sorted(seconds)[repeats // 2], schedule.value


def show(planner: str, problem: Problem, seconds: float, makespan: float) -> None:
    tasks = len(problem.workflows[0].tasks)
    print(f"| {planner} | {tasks:,} | {seconds:.4f} | {makespan:,.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--saga", type=Path, metavar="PYTHON")
    arguments = parser.parse_args()
    montage = on_eight_nodes(arguments.folder, "montage-chameleon-dss-15d", "ideal")
    print("| Planner | Tasks | Seconds | Makespan |\n| --- | --- | --- | --- |")
    ours = with_moorage(montage, 21)
    show("moorage `heft`", montage, *ours)
    large = repeated(montage, 48)
    show("moorage `heft`", large, *with_moorage(large, 3))
    if arguments.saga:
        version, seconds, makespan = with_saga(arguments.saga, montage)
        show(f"SAGA {version} HEFT", montage, seconds, makespan)
        print(f"\nmoorage is {seconds / ours[0]:,.0f} times as fast.")


if __name__ == "__main__":
    main()
