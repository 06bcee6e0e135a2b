"""What advice from the first half of a log is worth on the second half.

    advice.py LOGS [--steps N | --clock] [--seed N] [--for GOAL]...

LOGS is a folder of SWF logs. `advise` sees only the earlier half of each log's jobs. Its policy
file, EASY and `shortest-backfill` are then simulated on the later half. With steps no clock is
read, so the figures are the same on every machine. With --clock, `advise` has its usual time.
"""

import argparse
import statistics
import sys
import tempfile
from dataclasses import replace
from json import dumps
from pathlib import Path

import numpy as np

import moorage
from moorage.model.policy import WIDE, with_preset

MARGIN = 0.25
FEWEST_WIDE = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--clock", dest="steps", action="store_const", const=None)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--for", dest="goals", action="append")
    arguments = parser.parse_args()
    paths = sorted(arguments.logs.glob("*.swf*"), key=lambda path: path.stat().st_size)
    logs = {path.name.split(".swf")[0]: halves(moorage.load(path)) for path in paths}
    held = [
        table(logs, goal, arguments.steps, arguments.seed)
        for goal in arguments.goals or ("slowdown", "efficiency")
    ]
    if not all(held):
        sys.exit("A guard is broken.")


def halves(workload: moorage.Workload) -> list[moorage.Workload]:
    by_arrival = np.argsort(workload.log.submit, kind="stable")
    return [replace(workload, log=workload.log.select(r)) for r in np.array_split(by_arrival, 2)]


def table(logs: dict[str, list[moorage.Workload]], goal: str, steps: int | None, seed: int) -> bool:
    """Print it, and say whether every guard held."""
    print(
        f"\n| For {goal} | Verdict | EASY | Advised | Gain | Gain of shortest-backfill "
        "| Longest wait | Wide jobs' wait |\n| --- | --- |" + " ---: |" * 6
    )
    gains, held = [], True
    for name, (earlier, later) in logs.items():
        advice = moorage.advise(earlier, goal=goal, margin=MARGIN, steps=steps, seed=seed)
        policies = (later.policy, loaded(advice), with_preset(later.policy, "shortest-backfill"))
        easy, advised, shortest = (moorage.simulate(replace(later, policy=p)) for p in policies)
        gains.append((gain(goal, easy, advised), gain(goal, easy, shortest)))
        longest, wide = growths(easy, advised)
        held &= max(longest, wide or 0) <= 1 + MARGIN
        print(
            f"| {name} | {advice.verdict} | {figure(goal, easy):.4g} | {figure(goal, advised):.4g} "
            f"| {gains[-1][0]:.1%} | {gains[-1][1]:.1%} | {longest:.2f}x "
            f"| {'too few' if wide is None else f'{wide:.2f}x'} |",
            flush=True,
        )
    ours, theirs = map(statistics.median, zip(*gains, strict=True))
    print(f"| Median | | | | {ours:.1%} | {theirs:.1%} | | |")
    return held


def loaded(advice: moorage.Advice) -> object:
    """The policy as a user would get it: through a file."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "policy.json")
        file.write_text(dumps({"policy": advice.to_dict()["policy"]}))
        return moorage.load(file).policy


def figure(goal: str, outcome: moorage.Outcome) -> float:
    return {
        "efficiency": outcome.efficiency.score,
        "slowdown": outcome.metrics.mean_bounded_slowdown,
        "wait": outcome.metrics.mean_wait,
    }[goal]


def gain(goal: str, easy: moorage.Outcome, other: moorage.Outcome) -> float:
    ratio = figure(goal, other) / figure(goal, easy)
    return ratio - 1 if goal == "efficiency" else 1 - ratio


def growths(easy: moorage.Outcome, other: moorage.Outcome) -> tuple[float, float | None]:
    """Of the longest wait, and of the wide jobs' mean wait if there are enough of them."""
    longest = other.metrics.max_wait / easy.metrics.max_wait
    if WIDE.rows_of(easy.history, easy.history.cluster_cpu).sum() < FEWEST_WIDE:
        return longest, None
    return longest, other.metrics.mean_class_wait / easy.metrics.mean_class_wait


if __name__ == "__main__":
    main()
