"""The server under a long queue, beside a working solver, and at rest.

    server.py PLACEMENT [--jobs 100000]

It starts servers of its own. The cases take turns, so that a noisy neighbor hits them all.
"""

import argparse
import gzip
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from moorage.server.home import for_server

MOORAGE = str(Path(sys.executable).with_name("moorage"))
ROUNDS, SOLVES, BATCH, REST = 9, 8, 5000, 5


class Server:
    def __init__(self, folder: Path, *arguments: str) -> None:
        self.folder, self.home = folder, for_server(folder / "home")
        self._command = [MOORAGE, "serve", "--home", str(self.home.folder), *arguments]

    def start(self) -> None:
        self.process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        while not self.home.socket.exists():
            assert self.process.poll() is None
            time.sleep(0.01)
        time.sleep(0.01)
        self.ask("/v1/server")

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def ask(self, path: str, body: object = None) -> dict[str, Any]:
        with closing(HTTPConnection("moorage")) as line:
            line.sock = self.home.connect()
            line.request("GET" if body is None else "POST", path, json.dumps(body or {}))
            answer = json.load(line.getresponse())
        assert "error" not in answer, answer
        return answer

    def send(self, **sections: object) -> list[int]:
        file = {"folder": str(self.folder), "text": json.dumps(sections)}
        return self.ask("/v1/work", {"files": [file], "env": dict(os.environ)})["ids"]

    def submit(self, *command: str, **job: object) -> int:
        body = {"command": command, "folder": str(self.folder), "job": job, "env": dict(os.environ)}
        return self.ask("/v1/work", body)["ids"][0]

    def command(self, verb: str, *arguments: str) -> None:
        line = [MOORAGE, verb, "--home", str(self.home.folder), *arguments]
        subprocess.run(line, check=True, capture_output=True)

    @property
    def shim(self) -> int:
        return json.loads((self.home.folder / "keeper" / "lock").read_text())["pid"]

    @property
    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    @property
    def is_solving(self) -> bool:
        pid = self.process.pid
        children = map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        return any(stat(child)[0] == "R" for child in children if child != self.shim)


@contextmanager
def serving(*arguments: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), *arguments)
        server.start()
        try:
            yield server
        finally:
            shim = server.shim
            server.stop()
            with suppress(ProcessLookupError):
                os.kill(shim, signal.SIGTERM)  # It takes the work with it.
            while (server.home.folder / "keeper" / "lock").read_text().strip():
                time.sleep(0.05)


def stat(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(*pids: int) -> float:
    return sum(int(n) for pid in pids for n in stat(pid)[11:13]) / os.sysconf("SC_CLK_TCK")


def milliseconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1e3


def row(case: str, before: list[float], after: list[float]) -> None:
    one, other = statistics.median(before), statistics.median(after)
    print(f"| {case} | {one:.1f} ms | {other:.1f} ms | {other / one:.2f} |")


def long_queue(jobs: int) -> None:
    """Each job is an item of its own, with one of 96 shapes. One job holds the whole cluster."""
    with serving("--nodes", "4x8") as empty, serving("--nodes", "4x8") as full:
        for server in (empty, full):
            server.submit("sleep", "3600", count=4, cpu=8, time_limit="1h")
        for first in range(0, jobs, BATCH):
            numbers = range(first, min(first + BATCH, jobs))
            full.send(jobs=[waiting_job(number) for number in numbers])
        times: dict[tuple[str, Server], list[float]] = defaultdict(list)
        for _ in range(ROUNDS):
            for server in (empty, full):
                for case, action in requests(server).items():
                    times[case, server].append(milliseconds(action))
        print(f"| | Empty queue | {jobs:,} waiting | Ratio |\n| --- | ---: | ---: | ---: |")
        for case in dict.fromkeys(case for case, _ in times):
            row(case, times[case, empty], times[case, full])
        print(f"| Peak memory | {empty.peak_megabytes:.0f} MB | {full.peak_megabytes:.0f} MB | |")
        pids = (full.process.pid, full.shim)
        before = cpu_seconds(*pids)
        time.sleep(REST)
        print(f"\nAt rest: {(cpu_seconds(*pids) - before) / REST:.2%} of a core, with the shim.")
        took = milliseconds(partial(full.ask, "/v1/policy", {"preset": "fair-share"}))
        print(f"A new policy: {took / 1e3:.1f} s, {full.peak_megabytes:.0f} MB.")
        full.stop()
        print(f"A restart: {milliseconds(full.start) / 1e3:.1f} s, {full.peak_megabytes:.0f} MB.\n")


def waiting_job(number: int) -> dict[str, object]:
    needs = {"cpu": 1 + number % 8, "time_limit": f"{1 + number // 8 % 12}h"}
    return {"name": f"job-{number}", "command": ["sleep", str(number)], **needs}


def requests(server: Server) -> dict[str, Callable[[], object]]:
    """`why` is about the last in the queue, just after a change, so that nothing is cached."""
    last: list[int] = []
    return {
        "`POST /v1/work`": lambda: last.append(server.submit("true", time_limit="1h")),
        "`GET /v1/work/ID/why`": lambda: server.ask(f"/v1/work/{last[0]}/why"),
        "`moorage submit`": partial(server.command, "submit", "--time-limit", "1h", "--", "true"),
        "`moorage why`": lambda: server.command("why", str(last[0] + 1)),
    }


def beside_the_solver(placement: Path) -> None:
    """The services come after one that is never ready, so they are placed and never started."""
    content = json.loads(gzip.decompress((placement / "domains-90-large.json.gz").read_bytes()))
    services = content.pop("services")
    for service in services:
        service["after"] = "gate"
        service["containers"] = [each | {"command": "true"} for each in service["containers"]]
    gate = {"name": "main", "cpu": "1m", "command": "sleep 3600", "ready": "sleep 3600"}
    idle, busy, solving = [], [], []
    with tempfile.NamedTemporaryFile("w", suffix=".json") as cluster:
        json.dump(content, cluster)
        cluster.flush()
        with serving(cluster.name) as server:
            os.mkfifo(server.folder / "started")
            server.send(services=[{"name": "gate", "containers": [gate]}])
            while server.ask("/v1/work/gate")["state"] != "running":
                time.sleep(0.05)
            for _ in range(SOLVES):
                idle += [start_of_a_job(server) for _ in range(ROUNDS)]
                with subprocess.Popen(["nice", "sh", "-c", "while :; do :; done"]) as stranger:
                    try:
                        busy += [start_of_a_job(server) for _ in range(ROUNDS)]
                    finally:
                        stranger.kill()
                solving += starts_while_solving(server, services)
    print(f"| A job's start, {len(solving)} times | Baseline | While solving | Ratio |")
    print("| --- | ---: | ---: | ---: |")
    row("Against an idle machine", idle, solving)
    row("Against another program on one core", busy, solving)


def starts_while_solving(server: Server, services: list[object]) -> Iterator[float]:
    ids = server.send(services=services)
    while not server.is_solving:
        time.sleep(0.001)
    while (took := start_of_a_job(server)) and server.is_solving:
        yield took
    for each in ids:
        server.ask(f"/v1/work/{each}/cancel", {})
    while server.is_solving:
        time.sleep(0.1)


def start_of_a_job(server: Server) -> float:
    began = time.perf_counter()
    job = server.submit("sh", "-c", "echo >started", cpu="1m")
    (server.folder / "started").read_text()
    took = (time.perf_counter() - began) * 1e3
    server.ask(f"/v1/work/{job}/wait")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("placement", type=Path)
    parser.add_argument("--jobs", type=int, default=100_000, help="0 leaves the queue out")
    arguments = parser.parse_args()
    if arguments.jobs:
        long_queue(arguments.jobs)
    beside_the_solver(arguments.placement)


if __name__ == "__main__":
    main()
