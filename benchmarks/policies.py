"""What each preset does to a log's waits, and how long its replay takes beside EASY's.

    policies.py LOG... [--nodes COUNTxCORES] [--policies NAME,NAME...]

The heavy users are the fewest who together take half of all core time.
"""

import argparse
from pathlib import Path

import numpy as np

import moorage
from moorage.model.history import History
from moorage.model.policy import PRESETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--nodes")
    parser.add_argument("--policies", default=",".join(PRESETS))
    given = parser.parse_args()
    for log in given.logs:
        table(log, given.nodes, given.policies.split(","))


def table(log: Path, nodes: str | None, policies: list[str]) -> None:
    outcomes = {
        name: moorage.simulate(moorage.load(log, nodes=nodes, policy=name))
        for name in dict.fromkeys(["easy", *policies])
    }
    print(
        f"\n| {log.name.split('.swf')[0]} | Heavy users' wait | Others' wait | Longest wait "
        "| Slowdown | Score | Replay | Against `easy` |\n| --- |" + " ---: |" * 7
    )
    for name, outcome in outcomes.items():
        metrics, seconds = outcome.metrics, outcome.timings.solve
        heavy, others = mean_waits(outcome.history)
        print(
            f"| `{name}` | {heavy:,.0f} s | {others:,.0f} s | {metrics.max_wait / 3600:.0f} h "
            f"| {metrics.mean_bounded_slowdown:,.1f} | {outcome.efficiency.score:.3f} "
            f"| {seconds * 1e3:,.0f} ms | {seconds / outcomes['easy'].timings.solve:.1f}x |"
        )


def mean_waits(history: History) -> tuple[float, float]:
    """Of the heavy users' jobs, and of the others'."""
    use = np.bincount(history.user.codes, history.cpu * history.runtime)
    by_use = np.argsort(-use)
    count = np.searchsorted(np.cumsum(use[by_use]), use.sum() / 2) + 1
    heavy, wait = np.isin(history.user.codes, by_use[:count]), history.start - history.eligible
    return wait[heavy].mean(), wait[~heavy].mean()


if __name__ == "__main__":
    main()
