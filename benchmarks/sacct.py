"""How fast a large sacct export is read, beside a plain reader built on the csv module.

    sacct.py FOLDER [--rows 1000000]

The export is generated into FOLDER, once: 26 columns, a year of local times, arrays, GPUs, jobs
that never ran, and names that are mostly different, with some pipes and emoji in them. Each reader
runs in a process of its own, and both must count the same jobs and core-seconds.
"""

import argparse
import csv
import json
import random
import resource
import subprocess
import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

HEADER = (
    "JobID|JobIDRaw|Cluster|Partition|QOS|Account|Group|GID|User|UID|Submit|Eligible|Start|End|"
    "Elapsed|ExitCode|State|NNodes|NCPUS|ReqCPUS|ReqMem|ReqTRES|AllocTRES|Timelimit|NodeList|"
    "JobName"
)
YEAR = 365 * 86_400
NEW_YEAR = datetime(2025, 1, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--reader", choices=READERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    export = arguments.folder / f"sacct-{arguments.rows}.txt"
    if arguments.reader:
        totals = READERS[arguments.reader](export)
        usage = resource.getrusage(resource.RUSAGE_SELF)
        print(json.dumps([totals, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024]))
        return
    if not export.exists():
        generate(export, arguments.rows)
    compare(export, arguments.rows)


def compare(export: Path, rows: int) -> None:
    command = [sys.executable, __file__, str(export.parent), f"--rows={rows}", "--reader"]
    results = {name: json.loads(subprocess.check_output([*command, name])) for name in READERS}
    expected, baseline, _ = results["csv"]
    print(f"{rows:,} rows, {export.stat().st_size / 1e6:,.0f} MB\n")
    print("| Reader | Jobs | CPU | Peak memory | Against baseline |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for name, (totals, seconds, peak) in results.items():
        if totals != expected:
            sys.exit(f"{name} counts {totals} jobs and core-seconds, not {expected}")
        print(
            f"| {name} | {totals[0]:,} | {seconds:.1f} s | {peak / 1e6:,.0f} MB "
            f"| {baseline / seconds:.1f}x |"
        )


def with_moorage(export: Path) -> tuple[int, int]:
    import moorage

    log = moorage.load(export).log
    assert log is not None
    return len(log), int((log.cpu // 1000 * log.runtime).sum())


def with_csv(export: Path) -> tuple[int, int]:
    """The script that one would write: it keeps the same facts, and checks and mends nothing."""
    jobs = []
    texts = ("JobID", "JobName", "User", "Account", "Partition", "QOS", "State", "NodeList")
    with export.open(encoding="utf-8", newline="") as stream:
        for row in csv.DictReader(stream, delimiter="|", quoting=csv.QUOTE_NONE):
            if row["Start"] == "None":
                continue
            times = (row[name] for name in ("Submit", "Eligible", "Start", "End"))
            submit, eligible, start, end = map(datetime.fromisoformat, times)
            tres = dict(pair.split("=") for pair in row["AllocTRES"].split(","))
            held = (int(tres["mem"][:-1]), int(tres["node"]), int(tres.get("gres/gpu", 0)))
            days, _, clock = row["Timelimit"].rpartition("-")
            limit = (int(days or 0) * 24 + int(clock[:2])) * 3600 + int(clock[3:5]) * 60
            rest = (submit, eligible, start, limit, *held, *(row[name] for name in texts))
            jobs.append((int(tres["cpu"]), int((end - start).total_seconds()), rest))
    return len(jobs), sum(cores * runtime for cores, runtime, _ in jobs)


def generate(export: Path, rows: int) -> None:
    export.parent.mkdir(parents=True, exist_ok=True)
    partial = export.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as stream:
        stream.writelines(line + "\n" for line in lines(rows, random.Random(1)))
    partial.rename(export)


def lines(rows: int, chance: random.Random) -> Iterator[str]:
    yield HEADER
    for row in range(rows):
        number, user = 4_000_000 + row, int(chance.paretovariate(0.6)) % 900
        job = f"{number - row % 100}_{row % 100}" if row // 100 % 4 == 0 else number
        partition = chance.choice(("batch", "batch", "short", "gpu"))
        owner = f"proj{user % 120}|grp{user % 120}|{5000 + user % 120}|user{user}|{20_000 + user}"
        name = f"{chance.choice(('relax', 'train', 'align', 'md'))}_{chance.getrandbits(20):x}.sh"
        name += chance.choices(("", " a|b", " \N{ROCKET}"), (998, 1, 1))[0]
        run = ran(row * YEAR // rows, partition, chance)
        yield f"{job}|{number}|main|{partition}|normal|{owner}|{run}|{name}"


def ran(submit: int, partition: str, chance: random.Random) -> str:
    """The columns from Submit to NodeList."""
    nodes = chance.choices((1, 2, 4, 16, 64), (80, 8, 7, 4, 1))[0]
    cores = nodes * chance.choice((1, 1, 2, 4, 8, 16, 32, 64))
    memory = f"{cores * chance.randrange(500, 8000, 100)}M"
    gpus = f"gres/gpu:a100={nodes},gres/gpu={nodes}," if partition == "gpu" else ""
    tres = f"billing={cores},cpu={cores},{gpus}mem={memory},node={nodes}"
    limit = chance.choice((30, 60, 240, 720, 1440, 2880, 10_080)) * 60
    start, runtime = submit + int(chance.expovariate(1 / 3000)), int(limit * chance.random() ** 3)
    request = f"{nodes}|{cores}|{cores}|{memory}|{tres}"
    waited = f"{stamp(submit)}|{stamp(submit)}"
    if chance.random() < 0.03:
        ended = f"None|{stamp(start)}|00:00:00|0:0|CANCELLED by 0"
        return f"{waited}|{ended}|{request}||{clock(limit)}|None assigned"
    state = chance.choices(("0:0|COMPLETED", "1:0|FAILED", "0:15|CANCELLED by 0"), (85, 10, 5))[0]
    hosts = ",".join(f"{n:04}" for n in sorted(chance.sample(range(2000), min(nodes, 4))))
    if nodes > 4:
        first = chance.randrange(2000, 4000)
        hosts += f",{first}-{first + nodes - 5}"
    times = f"{waited}|{stamp(start)}|{stamp(start + runtime)}|{clock(runtime)}"
    listed = f"cn[{hosts}]" if nodes > 1 else f"cn{hosts}"
    return f"{times}|{state}|{request}|{tres}|{clock(limit)}|{listed}"


def stamp(seconds: int) -> str:
    return (NEW_YEAR + timedelta(seconds=seconds)).isoformat()


def clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86_400)
    return (f"{days}-" if days else "") + f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


READERS = {"csv": with_csv, "moorage": with_moorage}

if __name__ == "__main__":
    main()
