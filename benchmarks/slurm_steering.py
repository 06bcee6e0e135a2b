"""One saturating workload on three real Slurm clusters at once: stock, advised and steered.

python benchmarks/slurm_steering.py [--seed N] [--keep FOLDER]

It needs root and the packages in tests/slurm-packages, and takes about seven minutes.
"""

import argparse
import math
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import moorage
from moorage.model.policy import for_efficiency
from moorage.slurm.accounting.cells import COLUMNS
from moorage.slurm.fetch import ConfFiles

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
from command import MOORAGE
from servers import eventually
from slurm_cluster import slurm_cluster

NODES, CPUS, WIDE = 8, 8, 20
ARRIVALS, LOAD = 120, 1.8
"""Jobs come for so many seconds, with so many times the work that fits into them."""
HEAVY, LIGHT = "daemon", ("bin", "sys", "games", "man", "lp")
WARM_UP = 60
EPISODES, APART = 120, 2400
STOCK = {"PriorityCalcPeriod": "1"} | {
    f"PriorityWeight{factor}": "0" for factor in ("Age", "Fairshare", "JobSize")
}
MARGIN = 1.0
"""In a burst, any order lengthens the longest wait of first come, first served."""
SCORING = "policy: {score: {window: 1m, patience: 30s}}\n"

Lab = Any


class Planned(NamedTuple):
    at: int
    user: str
    cores: int
    runtime: int
    minutes: int


def episode(seed: int) -> list[Planned]:
    """A heavy user sends batches of long jobs, and five others single ones of all sizes."""
    chance = random.Random(seed)
    jobs: list[Planned] = []

    def add(at: int, user: str, cores: int, runtime: int) -> None:
        jobs.append(Planned(at, user, cores, runtime, math.ceil(runtime / 20)))

    def work() -> float:
        return sum(job.cores * job.runtime for job in jobs) / (LOAD * ARRIVALS * NODES * CPUS)

    while work() < 0.6:
        at, cores = chance.randrange(ARRIVALS // 2), chance.choice((2, 4))
        for _ in range(8):
            add(at, HEAVY, cores, chance.randint(20, 45))
    while work() < 1:
        cores = chance.choices((1, 2, 4, WIDE), (16, 10, 6, 1))[0]
        add(chance.randrange(ARRIVALS), chance.choice(LIGHT), cores, chance.randint(8, 25))
    # Slurm works out fair share once a minute, and must know the heavy user by the first arrival.
    past = [Planned(0, HEAVY, CPUS, WARM_UP // 3, 1)] * NODES
    return past + sorted(job._replace(at=job.at + WARM_UP) for job in jobs)


def as_log(jobs: list[Planned], path: Path) -> Path:
    """As sacct would list them, had none waited."""
    rows = ["JobID|User|Account|Partition|Submit|Eligible|Start|End|TimelimitRaw|AllocTRES|State"]
    for number, job in enumerate(jobs, 1):
        at = 1_700_000_000 + job.at
        times = f"{at}|{at}|{at}|{at + job.runtime}|{job.minutes}"
        rows.append(f"{number}|{job.user}|lab|batch|{times}|cpu={job.cores}|COMPLETED")
    path.write_text("\n".join(rows) + "\n")
    return path


def enroll(lab: Lab, folder: Path) -> None:
    lab.run("sacctmgr", "-i", "add", "account", "lab")
    lab.run("sacctmgr", "-i", "add", "user", ",".join([HEAVY, *LIGHT]), "account=lab")
    (folder / "assoc.txt").write_text(lab.run("sacctmgr", "-P", "show", "assoc", "tree"))


def advised_lines(lab: Lab, folder: Path, seed: int) -> list[str]:
    """From over three days of other episodes, as the model of the stock settings ran them."""
    jobs = [
        job._replace(at=job.at + APART * number)
        for number in range(EPISODES)
        for job in episode(1000 * (seed + 1) + number)
    ]
    site = load(as_log(jobs, folder / "episodes.txt"), lab.conf)
    history = replace(site, log=moorage.simulate(site).history)
    advice = moorage.advise(history, margin=MARGIN, steps=100)
    print(f"Advice from {len(jobs):,} jobs: {advice.reason}")
    if not advice.changes:
        sys.exit("There are no lines to try.")
    return [edit.new for edit in advice.changes if edit.new]


def load(log: Path, conf: Path, *, steered: bool = False) -> moorage.Workload:
    site = moorage.load(log, conf, log.with_name("assoc.txt"), log.with_name("scoring.yaml"))
    if not steered:
        return site
    own = for_efficiency(site.policy.scoring)
    queue = replace(site.policy.queue, order=own.order, starvation=own.starvation)
    return replace(site, policy=replace(site.policy, queue=queue))


def play(lab: Lab, jobs: list[Planned], export: Path) -> None:
    began = math.ceil(time.time())
    for job in jobs:
        time.sleep(max(0.0, began + job.at - time.time()))
        options = (f"--ntasks={job.cores}", f"--time={job.minutes}", "--output=/dev/null")
        lab.submit(*options, script=f"exec sleep {job.runtime}", user=job.user)
    while lab.queue():
        time.sleep(5)
    asking = ("sacct", "-a", "-X", "-D", "-P", "-S", "now-1days", "-E", "now", "-o", COLUMNS)
    eventually(lambda: lab.run(*asking).count("COMPLETED") == len(jobs), "the accounts")
    export.write_text(lab.run(*asking))


def steer(lab: Lab, folder: Path, stack: ExitStack) -> subprocess.Popen[bytes]:
    home = folder / "home"
    command = [MOORAGE, "serve", "--on", "slurm", "--steer", "--home", str(home)]
    server = stack.enter_context(subprocess.Popen(command, env=os.environ | lab.env))
    stack.callback(server.terminate)
    eventually((home / "slurm.db").exists, "the server")
    return server


def measure(folder: Path, seed: int) -> None:
    (folder / "scoring.yaml").write_text(SCORING)
    jobs = episode(seed)
    as_log(jobs, folder / "plan.txt")
    with ExitStack() as stack:
        labs = {
            name: stack.enter_context(slurm_cluster(NODES, CPUS, 16_000, **STOCK))
            for name in ("stock", "advised", "steered")
        }
        for lab in labs.values():
            enroll(lab, folder)
        lines = advised_lines(labs["stock"], folder, seed)
        print(*lines, sep="\n", flush=True)
        for name, lab in labs.items():
            with lab.controller_down():
                files = ConfFiles.read(lab.conf, "lab")
                lab.conf.write_text(files.with_lines(lines if name == "advised" else ()).as_one())
            shutil.copy(lab.conf, folder / f"{name}.conf")
        server = steer(labs["steered"], folder, stack)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: play(labs[name], jobs, folder / f"{name}.txt"), labs))
        if server.poll() is not None:
            sys.exit("The server has ended early.")


def report(folder: Path) -> None:
    """`replayed` is the run's own export, and `foretold` the plan, from before any job ran."""
    kinds = ("real", "replayed", "foretold")
    print(f"\n{'':8}{'Mean wait':>40}{'Efficiency':>30}{'Longest wait':>14}")
    print(f"{'':8}" + "".join(f"{word:>10}" for word in (*kinds, "gap", *kinds)))
    for name in ("stock", "advised", "steered"):
        conf, steered = folder / f"{name}.conf", name == "steered"
        recorded = load(folder / f"{name}.txt", conf, steered=steered)
        planned = load(folder / "plan.txt", conf, steered=steered)
        outcomes = (moorage.score(recorded), moorage.simulate(recorded), moorage.simulate(planned))
        waits = [each.metrics.mean_wait or 0.0 for each in outcomes]
        cells = [*(f"{wait:.1f}s" for wait in waits), f"{waits[1] / waits[0] - 1:+.0%}"]
        cells += [f"{each.efficiency.score:.3f}" for each in outcomes]
        row = "".join(f"{cell:>10}" for cell in cells)
        print(f"{name:8}{row}{outcomes[0].metrics.max_wait:13.0f}s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="for the exports; if it has them, only report")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "steered.txt").exists():
            measure(folder, given.seed)
        print(f"{len(episode(given.seed))} jobs on {NODES * CPUS} cores")
        report(folder)


if __name__ == "__main__":
    main()
