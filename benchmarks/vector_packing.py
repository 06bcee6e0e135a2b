"""The nodes that the placer needs for vector packing instances, beside the best that are known.

    vector_packing.py FOLDER [--seeds N] [--seconds S]

FOLDER holds vector-packing.jsonl.gz: on each line a workload, its optimum and the best result of
the published heuristics.
"""

import argparse
import gzip
import json
import tempfile
import time
from pathlib import Path

from moorage.cluster.ledger import Ledger
from moorage.loading.readers import load
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import Budget


def problem_of(content: object) -> PlacementProblem:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "workload.json")
        path.write_text(json.dumps(content))
        workload = load([path])
    assert workload.cluster is not None
    objectives = workload.policy.objectives
    return PlacementProblem(Ledger(workload.cluster), workload.services, objectives=objectives)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    with gzip.open(arguments.folder / "vector-packing.jsonl.gz") as lines:
        instances = [json.loads(line) for line in lines]
    problems = [problem_of(instance["workload"]) for instance in instances]
    optima = [instance["optimum"] for instance in instances]
    published = sum(instance["best_published"] for instance in instances)
    print(
        f"The optimum is {sum(optima):,} nodes, and the published heuristics need {published:,}.\n"
    )
    print("| Seed | Nodes | At the optimum | Left out | CPU seconds |")
    print("| --- | --- | --- | --- | --- |")
    for seed in range(arguments.seeds):
        began = time.process_time()
        solutions = [place(problem, Budget(arguments.seconds, seed=seed)) for problem in problems]
        seconds, nodes = time.process_time() - began, [s.nodes_used for s in solutions]
        optimal = sum(used == optimum for used, optimum in zip(nodes, optima, strict=True))
        left_out = sum(len(solution.unplaced) for solution in solutions)
        cells = f"{sum(nodes):,} | {optimal} of {len(nodes)} | {left_out} | {seconds:.1f}"
        print(f"| {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
