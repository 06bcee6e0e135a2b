"""What each preset does to a log's waits, and how long its replay takes beside EASY's.

python benchmarks/policies.py LOG [--nodes COUNTxCORES]
"""

import argparse

import moorage
from moorage.model.presets import PRESETS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log")
    parser.add_argument("--nodes")
    given = parser.parse_args()
    outcomes = {
        name: moorage.simulate(moorage.load(given.log, nodes=given.nodes, policy=name))
        for name in PRESETS
    }
    print("| Policy | Mean wait | Longest wait | Slowdown | Score | Replay | Against `easy` |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: |")
    for name, outcome in outcomes.items():
        metrics, seconds = outcome.metrics, outcome.timings.solve
        print(
            f"| `{name}` | {metrics.mean_wait:,.0f} s | {(metrics.max_wait or 0) / 3600:.0f} h "
            f"| {metrics.mean_bounded_slowdown:,.1f} | {outcome.efficiency.score:.3f} "
            f"| {seconds * 1e3:,.0f} ms | {seconds / outcomes['easy'].timings.solve:.1f}x |"
        )


if __name__ == "__main__":
    main()
