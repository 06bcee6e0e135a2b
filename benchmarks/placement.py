"""How good and how quick the placer is, beside placing the same services one at a time.

    placement.py FOLDER [PATTERN] [--seeds N] [--seconds S] [--max-moves N]

Every run has a process of its own, so that its peak memory, reading included, is its own. A cell
with two figures gives the least and the most over the seeds.
"""

import argparse
import resource
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from moorage.cluster.ledger import Ledger
from moorage.loading.readers import load
from moorage.model.errors import InputError
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget

BASELINE_SERVICES = 500
"""With more than these, one search for each service takes minutes."""

COLUMNS = (
    *(
        "File",
        "Containers",
        "Left out",
        "Nodes",
        "Bound",
        "Moves",
        "Seconds",
        "CPU seconds",
        "Peak MB",
    ),
    *("One at a time: left out", "One at a time: nodes"),
)


@dataclass(frozen=True)
class Run:
    containers: int
    left_out: int
    nodes: int
    bound: int
    moves: int
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def read(path: Path) -> PlacementProblem:
    workload = load([path])
    if workload.cluster is None:
        raise InputError.of("it has no nodes")
    ledger, objectives = Ledger(workload.cluster), workload.policy.objectives
    return PlacementProblem(ledger, workload.services, workload.constraints, objectives)


def jointly(path: Path, budget: Budget, max_moves: int) -> Run:
    problem = replace(read(path), max_moves=max_moves)
    began, cpu_began = time.perf_counter(), time.process_time()
    solution = place(problem, budget)
    return Run(
        sum(container.count for service in problem.services for container in service.containers),
        len(solution.unplaced),
        solution.nodes_used,
        solution.nodes_bound,
        len(solution.moves),
        time.perf_counter() - began,
        time.process_time() - cpu_began,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    )


def one_at_a_time(path: Path) -> tuple[str, str]:
    """The services left out and the nodes used, if each is placed for good as it comes."""
    problem = read(path)
    if len(problem.services) > BASELINE_SERVICES or problem.today:
        return "", ""
    left_out = 0
    for service in problem.services:
        solution = place(replace(problem, services=(service,)), Budget(steps=DEFAULT_STEPS))
        left_out += len(solution.unplaced)
        for layout in solution.placement.values():
            for allocation in problem.allocations_of(service, layout):
                problem.ledger.add(allocation)
    return str(left_out), f"{(problem.ledger.residents > 0).sum():,}"


def span(values: Iterable[float], places: int = 0) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(f"{v:,.{places}f}" for v in (ordered[0], ordered[-1])))


def row(pool: ProcessPoolExecutor, path: Path, seeds: int, seconds: float, moves: int) -> list[str]:
    budgets = [Budget(seconds, seed=seed) for seed in range(seeds)]
    runs = [pool.submit(jointly, path, budget, moves).result() for budget in budgets]
    return [
        path.name.split(".")[0],
        span(run.containers for run in runs),
        span(run.left_out for run in runs),
        span(run.nodes for run in runs),
        span(run.bound for run in runs),
        span(run.moves for run in runs),
        span((run.seconds for run in runs), 2),
        span((run.cpu_seconds for run in runs), 2),
        span([max(run.peak_megabytes for run in runs)]),
        *pool.submit(one_at_a_time, path).result(),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="*.json.gz")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=10.0)
    parser.add_argument("--max-moves", type=int, default=100)
    arguments = parser.parse_args()
    print("|", " | ".join(COLUMNS), "|")
    print("|", " | ".join("---" for _ in COLUMNS), "|")
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for path in sorted(arguments.folder.glob(arguments.pattern)):
            try:
                cells = row(pool, path, arguments.seeds, arguments.seconds, arguments.max_moves)
            except InputError as error:
                cells = [path.name, f"not read: {error.diagnostics[0].cause}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
