"""How long `moorage status` takes, against importing the command-line libraries alone.

    status.py [--jobs 50] [--rounds 21]

It starts a server of its own. The cases take turns, so that a noisy neighbor hits them all.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

MOORAGE = str(Path(sys.executable).with_name("moorage"))
BASELINE = "import cyclopts, rich.console"


def run(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@contextmanager
def busy_server(home: str, jobs: int) -> Iterator[None]:
    """Four jobs run, and the others wait, each with an estimated start."""
    serve = [MOORAGE, "serve", "--home", home, "--nodes", "2x2"]
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not Path(home, "socket").exists():
                time.sleep(0.05)
            work = [
                {"name": f"job-{n}", "time_limit": "1h", "command": "sleep 600"}
                for n in range(jobs)
            ]
            answer = run(
                MOORAGE, "submit", "-", "--json", "--home", home, text=json.dumps({"jobs": work})
            )
            ids = [str(number) for number in reversed(json.loads(answer)["ids"])]
            try:
                yield
            finally:
                run(MOORAGE, "cancel", *ids, "--home", home)
                subprocess.run([MOORAGE, "wait", *ids, "--home", home], capture_output=True)
        finally:
            server.terminate()


def seconds(command: list[str]) -> float:
    began = time.perf_counter()
    run(*command)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home, busy_server(home, arguments.jobs):
        cases = {
            BASELINE: [sys.executable, "-c", BASELINE],
            "import cyclopts": [sys.executable, "-c", "import cyclopts"],
            "moorage status": [MOORAGE, "status", "--home", home],
            "moorage status --json": [MOORAGE, "status", "--json", "--home", home],
        }
        rounds = [
            {case: seconds(command) for case, command in cases.items()}
            for _ in range(arguments.rounds)
        ]
    print("| Command | Median | Against the libraries |")
    print("| --- | ---: | ---: |")
    for case in cases:
        median = statistics.median(each[case] for each in rounds)
        ratio = statistics.median(each[case] / each[BASELINE] for each in rounds)
        print(f"| `{case}` | {median * 1e3:.0f} ms | {ratio:.2f} |")


if __name__ == "__main__":
    main()
