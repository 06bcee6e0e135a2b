"""What scoring a log costs, beside reading it.

    scoring.py LOG...

`sacct.py` leaves an export of a million rows in its folder.
"""

import argparse
import json
from pathlib import Path
from time import process_time

import moorage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, nargs="+")
    print("| Log | Jobs | Read | Score | Breakdown | Both, over reading | JSON |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for log in parser.parse_args().logs:
        print(measured(log))


def measured(log: Path) -> str:
    load, score = moorage.load, moorage.score  # Their imports are not to be timed.
    began = process_time()
    workload = load(log)
    read = process_time()
    outcome = score(workload)
    scored = process_time()
    text = json.dumps(outcome.to_dict())
    ended = process_time()
    times = " | ".join(f"{each:.2f} s" for each in (read - began, scored - read, ended - scored))
    ratio = (ended - read) / (read - began)
    return f"| {log.name} | {outcome.jobs:,} | {times} | {ratio:.2f} | {len(text) // 1000} kB |"


if __name__ == "__main__":
    main()
