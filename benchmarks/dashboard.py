"""What the dashboard costs a real server, with a long history and a long queue.

    dashboard.py [--ran N] [--waiting N] [--seconds N]

A viewer asks as the page does: for the present every 2 s, and for the last day every 5 s.
"""

import argparse
import json
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

sys.path.insert(0, str(Path(__file__).parent.parent / "tests/support"))
from servers import Served

BATCH = 5_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ran", type=int, default=5_000)
    parser.add_argument("--waiting", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server = Served(Path(folder), "--nodes", "1x8", "--web", 0).start()
        try:
            fill(server, arguments.ran, arguments.waiting)
            measure(server, arguments.seconds)
        finally:
            server.stop()


def fill(server: Served, ran: int, waiting: int) -> None:
    server.wait(server.submit("true", array=f"1-{ran}"))
    server.post("/v1/nodes/drain", {"nodes": server.get("/v1/nodes")["nodes"][0]["name"]})
    for first in range(0, waiting, BATCH):
        numbers = range(first, min(first + BATCH, waiting))
        jobs = [{"name": f"job{n}", "command": "true", "time_limit": 60} for n in numbers]
        server.send(json.dumps({"jobs": jobs}))


def measure(server: Served, seconds: int) -> None:
    origin, _, token = server.get("/v1/server")["dashboard"].partition("#token=")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path: str) -> bytes:
        headers = {"Authorization": f"Bearer {token}"}
        with direct.open(urllib.request.Request(origin + path, headers=headers)) as answer:
            return answer.read()

    def look(second: int) -> None:
        for path, period in (("present", 2), ("past/day", 5)):
            if second % period == 0:
                fetch(path)

    print(f"Nobody looks: {share(server, seconds, lambda _: None):.1%} of a core")
    for path in ("present", "past/day"):
        fetch(path)  # The first answer also compiles the templates.
    print(f"A viewer: {share(server, 2 * seconds, look):.1%} of a core")
    time.sleep(seconds)  # So that nothing is answered from memory.
    for path in ("present", "past/day", "metrics"):
        began = time.perf_counter()
        size = len(fetch(path))
        print(f"/{path}: {1000 * (time.perf_counter() - began):.0f} ms, {size / 1000:.0f} kB")


def share(server: Served, seconds: int, each_second: Callable[[int], None]) -> float:
    began, spent = time.monotonic(), cpu_seconds(server)
    for second in range(seconds):
        each_second(second)
        time.sleep(max(0, began + second + 1 - time.monotonic()))
    return (cpu_seconds(server) - spent) / (time.monotonic() - began)


def cpu_seconds(server: Served) -> float:
    families = text_string_to_metric_families(server.get("/metrics").decode())
    return next(each.samples[0].value for each in families if each.name == "process_cpu_seconds")


if __name__ == "__main__":
    main()
