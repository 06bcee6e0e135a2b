"""How often each planner finds the optimum of small task graphs, and how far it can be above.

    workflow_optima.py FOLDER [--seconds S] [--seed N]

FOLDER holds workflows/known-optima.jsonl.gz: on each line a DOT graph from Oliver Sinnen's set,
its number of processors and its optimal makespan.
"""

import argparse
import gzip
import json
import tempfile
from pathlib import Path
from statistics import mean

import moorage
from moorage.search.budget import Budget
from moorage.workflow.planners import PLANNERS, plan_workflows
from moorage.workflow.problem import WorkflowProblem


def problem_of(dot: str, processors: int) -> WorkflowProblem:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.dot")
        path.write_text(dot)
        workload = moorage.load(path, nodes=str(processors))
    assert workload.cluster is not None
    return WorkflowProblem(workload.workflows, workload.cluster)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with gzip.open(arguments.folder / "workflows/known-optima.jsonl.gz") as lines:
        graphs = [json.loads(line) for line in lines]
    cases = [(problem_of(g["dot"], g["processors"]), g["optimum"]) for g in graphs]
    budget = Budget(arguments.seconds, seed=arguments.seed)
    print(f"| Planner | Optimal, of {len(cases)} | Mean excess | Worst excess |")
    print("| --- | --- | --- | --- |")
    for planner in PLANNERS:
        excess = [plan_workflows(each, planner, budget).value / best - 1 for each, best in cases]
        assert min(excess) > -1e-9, "a plan is shorter than the optimum"
        optimal = sum(each < 1e-9 for each in excess)
        print(f"| `{planner}` | {optimal} | {mean(excess):.2%} | {max(excess):.1%} |", flush=True)
    gaps = [1 - plan_workflows(each, "heft").bound / best for each, best in cases]
    assert min(gaps) > -1e-9, "a bound is above the optimum"
    tight = sum(gap < 1e-9 for gap in gaps)
    print(f"\nThe bound is the optimum for {tight}, and {mean(gaps):.1%} below it in the mean.")


if __name__ == "__main__":
    main()
