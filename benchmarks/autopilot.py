"""What the autopilot is worth over a whole log, against the policy that it began with.

    autopilot.py LOG... [--policy NAME] [--steps N] [--verbose]

The log is played through the queue in virtual time. The autopilot sees only what has run so far,
and its changes take effect at once. No clock is read, so the figures are the same on every machine.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import moorage
from moorage.server.autopilot import queue_changes, rejected_queues

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
from replayed_server import ReplayedServer, fly


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--policy", default="easy")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--verbose", action="store_true", help="print each change and its reason")
    arguments = parser.parse_args()
    print("| Log | Changes | Undone | Score | Mean wait | Longest wait |")
    print("| --- | ---: | ---: | --- | ---: | ---: |")
    for path in arguments.logs:
        workload = moorage.load(path, policy=arguments.policy)
        server = ReplayedServer(workload)
        flown = moorage.score(replace(workload, log=fly(server, arguments.steps)))
        fixed = moorage.simulate(workload)
        changes = queue_changes(server.policies())
        undone = len(rejected_queues(changes))
        print(
            f"| {path.name.split('.swf')[0]} | {len(changes) - undone} | {undone} "
            f"| {fixed.efficiency.score:.3f} to {flown.efficiency.score:.3f} "
            f"| {flown.metrics.mean_wait / fixed.metrics.mean_wait:.2f}x "
            f"| {flown.metrics.max_wait / fixed.metrics.max_wait:.2f}x |",
            flush=True,
        )
        for version in server.policies()[1:] if arguments.verbose else ():
            day = (version.time - server.policies()[0].time) / 86_400
            print(f"Day {day:.0f}: {version.reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
