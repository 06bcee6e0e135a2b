"""Whether time and memory grow in step with the input: at the usual size, and at ten times it.

    python benchmarks/growth.py

What the same command takes on a hundredth of the usual size is subtracted from both.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from math import nan
from pathlib import Path

import kubernetes_plan


def jobs(count: int) -> str:
    chance = random.Random(0)
    lines = (
        f"  - {{name: j{n}, cpu: {chance.randint(1, 8)}, runtime: {chance.randint(1, 600)}, "
        f"time_limit: 10m, submit: {n * 6}}}\n"
        for n in range(count)
    )
    return 'nodes: [{name: "n[1-32]", cpu: 8}]\njobs:\n' + "".join(lines)


def services(containers: int) -> str:
    each = [
        {
            "name": f"s{n}",
            "containers": [{"name": "c", "count": 10, "cpu": 1 + n % 4}],
            "constraints": [{"target": f"s{n}", "max": 0}],
        }
        for n in range(containers // 10)
    ]
    nodes = [{"name": f"n[1-{max(containers // 10, 10)}]", "cpu": 32}]
    return json.dumps({"nodes": nodes, "services": each})


def tasks(count: int) -> str:
    chance = random.Random(0)
    edges = (f"t{chance.randrange(max(0, n - 50), n)} -> t{n}\n" for n in range(1, count))
    return "digraph { node [Weight=5] edge [Weight=1]\n" + "".join(edges) + "}"


def accounting(rows: int) -> str:
    chance, lines = random.Random(0), ["JobID|User|Submit|Start|End|NCPUS|Timelimit|State\n"]
    for n in range(rows):
        submit, cores = 1_700_000_000 + 30 * n, chance.choice([1, 2, 8, 32])
        end = submit + chance.randint(1, 1200)
        lines.append(f"{n + 1}|u{n % 40}|{submit}|{submit}|{end}|{cores}|00:30:00|COMPLETED\n")
    return "".join(lines)


def dump(pods: int) -> str:
    items = list(kubernetes_plan.objects(max(pods // 15, 20), pods))
    return json.dumps({"apiVersion": "v1", "items": items})


CASES: dict[str, tuple[Callable[[int], str], int, list[str]]] = {
    "jobs in YAML": (jobs, 3_000, ["simulate"]),
    "containers": (services, 5_000, ["plan", "--steps", "100000"]),
    "tasks in DOT": (tasks, 10_000, ["plan", "--planner", "heft", "--nodes", "16"]),
    "rows of sacct": (accounting, 50_000, ["simulate", "--nodes", "1x256"]),
    "pods in a dump": (dump, 3_000, ["plan", "--steps", "3000"]),
}

SCALE = 1.0
"""The usual sizes are multiplied by this."""


def measure(name: str, size: int) -> tuple[float, float]:
    """Seconds of CPU, and megabytes. A child's peak begins at its parent's, so another writes."""
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([sys.executable, __file__, name, str(size), file.name], check=True)
        command = [sys.executable, "-m", "moorage", *CASES[name][2], file.name, "--json"]
        quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
        child = os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet)
        _, status, usage = os.wait4(child, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), f"{name} failed"
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    for name, (_, size, _) in CASES.items():
        usual = round(size * SCALE)
        sizes = (max(usual // 100, 10), usual, 10 * usual)
        (s0, m0), (s1, m1), (s2, m2) = (measure(name, n) for n in sizes)
        time, memory = (s2 - s0) / (s1 - s0 or nan), (m2 - m0) / (m1 - m0 or nan)
        print(f"{usual:7,} {name:15} {s1:5.1f} s, {time:4.1f}x; {m1:4.0f} MB, {memory:4.1f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        Path(sys.argv[3]).write_text(CASES[sys.argv[1]][0](int(sys.argv[2])))
    else:
        main()
