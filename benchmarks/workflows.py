"""The makespans of eight real workflows on eight unequal nodes, by planner.

    workflows.py FOLDER [--network ideal|shared] [--seconds S] [--seeds N]

FOLDER holds workflows/wfformat/, with runs from WfCommons, and platforms/eight-*.json.
"""

import argparse
from pathlib import Path
from statistics import geometric_mean, median

from moorage.search.budget import Budget
from moorage.workflow.planners import PLANNERS, plan_workflows
from workflow_data import on_eight_nodes

SAGA = {
    "montage-chameleon-2mass-01d": 36.6,
    "epigenomics-chameleon-hep-3seq": 384.4,
    "srasearch-chameleon-50a": 4409.9,
    "rnaseq": 206.4,
    "chipseq": 490.1,
    "1000genome-chameleon-8ch": 1108.2,
    "soykb": 2898.2,
    "cycles": 325.2,
}
"""The best of the 57 schedulers of SAGA 2.1, which knows only the ideal network."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--network", choices=("ideal", "shared"), default="ideal")
    parser.add_argument("--seconds", type=float, help="2 for ideal and 5 for shared")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    ideal = arguments.network == "ideal"
    seconds = arguments.seconds or (2 if ideal else 5)
    peer = "SAGA's best" if ideal else "`heft` without contention"
    print(f"| Workflow | {peer} | `heft` | Best classic | `search` | Its worst seed | Bound |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    ratios = []
    for name, best_of_saga in SAGA.items():
        problem = on_eight_nodes(arguments.folder, name, arguments.network)
        classics = {each: plan_workflows(problem, each) for each in PLANNERS if each != "search"}
        (heft,) = classics["heft"].workflows.values()
        best = min(schedule.value for schedule in classics.values())
        budgets = (Budget(seconds, seed=seed) for seed in range(arguments.seeds))
        found = [plan_workflows(problem, "search", budget).value for budget in budgets]
        ratios.append(median(found) / (best_of_saga if ideal else best))
        first = best_of_saga if ideal else heft.uncontended
        cells = (first, heft.makespan, best, median(found), max(found), heft.bound)
        print(f"| {name} | {' | '.join(f'{cell:,.1f}' for cell in cells)} |", flush=True)
    rival = "SAGA's best" if ideal else "the best classic"
    print(f"\n`search` is {1 - geometric_mean(ratios):.1%} below {rival} in the geometric mean.")


if __name__ == "__main__":
    main()
