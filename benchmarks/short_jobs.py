"""What it costs to run many jobs that do nothing, two at a time, beside xargs and HyperQueue.

    short_jobs.py [--jobs 1000] [--rounds 5] [--hyperqueue PYTHON]

CPU time is that of the whole command, from its start-up on, with all its processes and jobs.
HyperQueue is left out unless this Python, or the one given, has the package `hyperqueue`.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from moorage.cli.doctor import examine
from moorage.local.shim.procfs import adopt_orphans

# Like moorage, it writes a file for each job's output.
HYPERQUEUE = """
import sys
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    for _ in range(int(sys.argv[1])):
        job.program(["true"], stderr=None)
    assert client.wait_for_jobs([client.submit(job)])
"""


def children_cpu() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(command: list[str], feed: str) -> tuple[float, float]:
    """CPU seconds and wall seconds."""
    with tempfile.TemporaryDirectory() as folder:
        cpu, wall = children_cpu(), time.perf_counter()
        subprocess.run(command, input=feed, text=True, cwd=folder, check=True, capture_output=True)
        cpu, wall = children_cpu() - cpu, time.perf_counter() - wall
    assert_no_orphan()
    return cpu, wall


def assert_no_orphan() -> None:
    """One that nobody waited for would have used CPU that was not counted."""
    try:
        orphan = os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return
    raise AssertionError(f"a process was left behind: {orphan}")


def has_hyperqueue(python: str) -> bool:
    return not subprocess.run([python, "-c", "import hyperqueue"], capture_output=True).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--hyperqueue", default=sys.executable, metavar="PYTHON")
    options = parser.parse_args()
    adopt_orphans()
    version = examine().enforcement.cgroup_version
    moorage = [str(Path(sys.executable).with_name("moorage")), "run", "--nodes", "1x2", "-"]
    runners = {
        "xargs -P2": (["xargs", "-P2", "-n1", "true"], "job\n" * options.jobs),
        f"moorage, {f'cgroup v{version}' if version else 'no cgroups'}": (
            moorage,
            f"jobs: [{{name: nothing, array: 1-{options.jobs}, memory: 64Mi, command: ['true']}}]",
        ),
    }
    if has_hyperqueue(options.hyperqueue):
        runners["HyperQueue"] = [options.hyperqueue, "-c", HYPERQUEUE, str(options.jobs)], ""
    # The runners take turns, so that a noisy neighbor hits all.
    rounds = [{name: measure(*run) for name, run in runners.items()} for _ in range(options.rounds)]
    print("| Runner | CPU | Against xargs | Wall |")
    print("| --- | ---: | ---: | ---: |")
    for name in runners:
        cpu, wall = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        ratio = statistics.median(each[name][0] / each["xargs -P2"][0] for each in rounds)
        print(f"| {name} | {cpu:.2f} s | {ratio:.1f} | {wall:.2f} s |")


if __name__ == "__main__":
    main()
