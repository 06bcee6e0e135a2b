"""The heat equation on two MPI ranks, of which a cgroup holds one to a third of a core.

    heat.py [--size 3000] [--iterations 400] [--repeats 1]

It times examples/heat.py against examples/heat_balanced.py, and needs two idle cores, Open MPI
and the right to make cgroups.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from mpi_programs import EXAMPLES, Ranks, heat_moves, heat_result


def solve(script: str, arguments: list[int], slow: bool, swap_at: float | None = None) -> str:
    with Ranks.in_cgroups(2) as ranks:
        ranks.hold(1 if slow else None)
        process = ranks.start(EXAMPLES / script, *arguments)
        if swap_at is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(swap_at)
            ranks.hold(0)
        return str(ranks.output())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=3000)
    parser.add_argument("--iterations", type=int, default=400)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    arguments = [options.size, options.iterations]
    with Ranks.in_cgroups(1) as alone:
        alone.start(EXAMPLES / "heat.py", *arguments)
        checksum, serial = heat_result(alone.output())
    print(f"One rank: {serial:.1f} s\n")
    print("| Case | Equal shares | Balanced | Ratio | Rows of rank 0 after each move |")
    print("| --- | ---: | ---: | ---: | --- |")
    cases = [
        ("Neither rank is held", False, None),
        ("Rank 1 has a third of a core", True, None),
        ("Midway, rank 0 takes its place", True, serial / 2),
    ]
    for case, slow, swap_at in cases:
        medians = []
        for script in ("heat.py", "heat_balanced.py"):
            outputs = [solve(script, arguments, slow, swap_at) for _ in range(options.repeats)]
            checksums, seconds = zip(*map(heat_result, outputs), strict=True)
            assert set(checksums) == {checksum}, "the numbers differ from the serial solver's"
            medians.append(statistics.median(seconds))
        moves = "; ".join(
            ", ".join(f"{rows[0] / options.size:.0%}" for rows in heat_moves(output)) or "no move"
            for output in outputs
        )
        equal, balanced = medians
        print(f"| {case} | {equal:.1f} s | {balanced:.1f} s | {equal / balanced:.2f} | {moves} |")


if __name__ == "__main__":
    main()
