"""What a steering cycle costs on a real Slurm in which 5,000 jobs wait.

python benchmarks/slurm_cycle.py [--jobs N]

It needs root and the packages in tests/slurm-packages.
"""

import argparse
import asyncio
import os
import random
import sys
import time
from collections.abc import Awaitable
from contextlib import closing
from pathlib import Path
from typing import Any

from moorage.cli.history_commands import to_serve
from moorage.model.queue_policy import WEEK
from moorage.server.slurm.steering import Steering
from moorage.server.slurm.watcher import Watcher
from moorage.server.store.store import Store
from moorage.slurm.jobs import FinishedJobs

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
from servers import eventually
from slurm_cluster import slurm_cluster

USERS = ("daemon", "bin", "sys", "games", "man", "lp", "mail", "news", "uucp", "proxy")
BATCH = 50

Lab = Any


def fill(lab: Lab, jobs: int) -> None:
    """With single jobs, as an array would be steered as one."""
    chance = random.Random(0)
    lab.submit("--ntasks=16", "--time=600", script="sleep 36000")
    for _ in range(jobs // BATCH):
        sizes = (f"-n{chance.randint(1, 16)} -t{chance.randint(5, 600)}" for _ in range(BATCH))
        script = "".join(f"sbatch {size} --wrap=true\n" for size in sizes)
        lab.run("sh", stdin=script, user=chance.choices(USERS, range(1, len(USERS) + 1))[0])


def factors(lab: Lab) -> dict[str, str]:
    return dict(map(str.split, lab.run("sprio", "--noheader", "--format=%i %S").splitlines()))


def measure(lab: Lab, name: str, step: Awaitable[object]) -> None:
    before, calls = factors(lab), len(lab.calls())
    began, cpu = time.perf_counter(), time.process_time()
    asyncio.run(step)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    changed = sum(factor != before.get(job, "0") for job, factor in factors(lab).items())
    print(f"{name:24}{len(lab.calls()) - calls:6}{changed:14,}{seconds:9.2f}s{cpu:9.2f}s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5000)
    jobs = parser.parse_args().jobs
    with slurm_cluster(SchedulerParameters="defer") as lab:
        fill(lab, jobs)
        os.environ |= lab.env
        survey, site, wanted = to_serve([], "efficiency")
        with closing(Store(lab.folder / "store")) as store:
            helm = Steering(store, "lab")
            watch = Watcher(
                site.cluster,
                lambda: wanted.policy,
                FinishedJobs(survey, WEEK),
                helm,
                steers=True,
                say=print,
            )
            print(f"{len(factors(lab)):,} jobs wait")
            print(f"{'':24}{'Calls':>6}{'Jobs changed':>14}{'Time':>10}{'Our CPU':>10}")
            measure(lab, "The first cycle", watch.cycle())
            measure(lab, "Nothing has happened", watch.cycle())
            newcomer = lab.submit("--ntasks=16", "--time=5", user="backup")
            eventually(lambda: newcomer in factors(lab), "the newcomer")
            measure(lab, "A newcomer has come", watch.cycle())
            lab.run("scancel", *[place.job.id for place in watch.snapshot.ranking.front[:10]])
            measure(lab, "The first ten have gone", watch.cycle())
            measure(lab, "A clean stop", helm.release())


if __name__ == "__main__":
    main()
