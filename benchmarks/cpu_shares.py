"""Whether busy loops get the CPU that weights, a strict quota and `percent` promise them.

    cpu_shares.py [--seconds 10]

Each loop reads its own CPU clock over the same stretch of wall time, so the figures do not rest
on moorage's accounting. It needs cgroups, and `percent` needs an otherwise idle machine.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import moorage
from moorage.cli.doctor import examine
from moorage.local.machine import real_cores

SETTLING = 2.0
LOOP = """
import os, sys, time
begin, end = map(float, sys.argv[1:3])
if sys.argv[3:]:
    os.sched_setaffinity(0, [int(sys.argv[3])])
while time.time() < begin: pass
wall, cpu = time.time(), time.process_time()
while time.time() < end: pass
print((time.process_time() - cpu) / (time.time() - wall))
"""


def cores_used(
    requests: list[float], vcores: float, policy: dict[str, object], seconds: float, *pin: str
) -> list[float]:
    """What a loop for each request gets, on a node of these vcores."""
    begin = time.time() + SETTLING
    command = [sys.executable, "-IS", "-c", LOOP, str(begin), str(begin + seconds), *pin]
    workload = {
        "nodes": [{"name": "box", "cpu": vcores}],
        "jobs": [
            {"name": f"loop{n}", "cpu": c, "command": command} for n, c in enumerate(requests)
        ],
        "policy": {"cpu": policy},
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "loops.json").write_text(json.dumps(workload))
        outcome = moorage.run(moorage.load(folder / "loops.json"), logs=folder)
        assert outcome.ok, outcome.failures
        logs = (next(folder.glob(f"loop{n}.*.log")) for n in range(len(requests)))
        return [float(log.read_text()) for log in logs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    seconds = parser.parse_args().seconds
    if warning := examine().enforcement.warning:
        sys.exit(warning)
    cores, one_core = real_cores(), str(min(os.sched_getaffinity(0)))
    light, heavy = cores_used([1, 2], 3, {}, seconds, one_core)
    (quarter,) = cores_used([0.25], cores, {"strict": True}, seconds)
    half = sum(cores_used([1] * round(cores), round(cores), {"percent": 50}, seconds))
    rows = [
        ("`cpu: 2` against `cpu: 1` on one core, as a ratio", 2, heavy / light),
        ("`cpu: 0.25` with `strict`, in cores", 0.25, quarter),
        (f"{round(cores)} loops with `percent: 50`, in cores", cores / 2, half),
    ]
    print("| Case | Promised | Measured | Error |")
    print("| --- | ---: | ---: | ---: |")
    for case, promised, measured in rows:
        print(f"| {case} | {promised:g} | {measured:.3f} | {measured / promised - 1:+.1%} |")


if __name__ == "__main__":
    main()
