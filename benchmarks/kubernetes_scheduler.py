"""moorage beside kube-scheduler, on one API server.

    kubernetes_scheduler.py tight FOLDER JUDGE | speed | race

It needs a control plane's programs, as the tests do. `tight` turns tight-90 and tight-95 into pods,
and has the program JUDGE check each result. `speed` binds 1,000 anti-affine pods on 500 nodes.
`race` lets both schedulers fill the same nodes at once.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

import kube
from control_plane import ControlPlane, control_plane, eventually, programs
from moorage.kubernetes.client import Api, find_credentials
from moorage.kubernetes.watch import Change, Contact, Watch
from second_scheduler import drop_lease, install, serving

Json = dict[str, Any]
OURS, THEIRS = "moorage", "default-scheduler"
ROUNDS, NODES, PODS = 3, 500, 1000
"""The sizes of `speed`."""
SETTLED = 3.0
"""Seconds without a binding, once every pod has a verdict, after which a run is over."""


class Tally:
    """What becomes of the pods, by a watch."""

    def __init__(self) -> None:
        self.nodes: dict[str, str] = {}
        self.judged: set[str] = set()
        self.last = time.monotonic()

    def hear(self, news: Change | Contact) -> None:
        if isinstance(news, Change) and not news.gone:
            name, node = news.raw["metadata"]["name"], news.raw["spec"].get("nodeName")
            if node and name not in self.nodes:
                self.nodes[name], self.last = node, time.monotonic()
            if node or news.raw["status"].get("conditions"):
                self.judged.add(name)

    def settle(self, pods: int) -> None:
        eventually(lambda: len(self.judged) == pods)
        eventually(lambda: len(self.nodes) == pods or time.monotonic() > self.last + SETTLED)


class Bench:
    def __init__(self, plane: ControlPlane) -> None:
        self.plane, self._account = plane, install(plane)

    def create(self, things: Iterable[Json]) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.plane.create, things))

    @contextmanager
    def scheduler(self, name: str, *options: str) -> Iterator[None]:
        """The options are moorage's flags, or kube-scheduler's way of scoring."""
        if name == THEIRS:
            with self.plane.kube_scheduler(*options):
                yield
            return
        drop_lease(self.plane)
        with serving(self._account, log := self.plane.folder / "moorage.log", *options):
            eventually(lambda: "Scheduling the pods" in log.read_text())
            yield

    @contextmanager
    def tally(self) -> Iterator[Tally]:
        """Of one run, whose pods are then deleted."""
        tally, pods = Tally(), "/api/v1/namespaces/default/pods"
        with closing(Api(find_credentials())) as api, Watch(api, pods, tally.hear):
            yield tally
        while self.plane.items(f"{pods}?limit=1"):  # All at once may outlast a request's minute.
            self.plane.request("DELETE", f"{pods}?limit=100", {"gracePeriodSeconds": 0})


def nodes_of(workload: Json) -> Iterator[Json]:
    racks = {node: rack for rack, nodes in workload["groups"]["rack"].items() for node in nodes}
    for node in workload["nodes"]:
        name = node["name"]
        yield kube.node(name, node["cpu"], zone=racks[name], has={"memory": node["memory"]})


def pods_of(services: Sequence[Json], scheduler: str) -> Iterator[Json]:
    for service in services:
        affinity: Json = {}
        for rule in service["constraints"]:
            key = kube.HOST if rule["scope"] == "node" else kube.ZONE
            kind = affinity.setdefault("podAffinity" if "min" in rule else "podAntiAffinity", {})
            kind.setdefault(kube.REQUIRED, []).append(kube.term(key, app=rule["target"][0]))
        (main,), app = service["containers"], service["name"]
        spec = {"asks": {"memory": main["memory"]}, "affinity": affinity, "labels": {"app": app}}
        for number in range(main["count"]):
            yield kube.pod(f"{app}-{number}", main["cpu"], schedulerName=scheduler, **spec)


def verdict(judge: Path, path: Path, nodes: dict[str, str]) -> str:
    placement: Json = {}
    for pod, node in nodes.items():
        placement.setdefault(pod.rpartition("-")[0], {"main": []})["main"].append(node)
    plan = json.dumps({"placement": placement, "unplaced": {}})
    judged = subprocess.run([sys.executable, judge, path], input=plan.encode(), capture_output=True)
    return "no fault" if judged.returncode == 0 else (judged.stdout + judged.stderr).decode()


def tight(bench: Bench, folder: Path, judge: Path) -> None:
    for path in (folder / f"tight-{fill}.json.gz" for fill in (90, 95)):
        workload = json.loads(gzip.decompress(path.read_bytes()))
        given = workload["services"]
        largest = sorted(given, key=lambda service: -service["containers"][0]["cpu"])
        bench.create(nodes_of(workload))
        for name, options, services, seconds in (
            (OURS, [], given, 0),
            (OURS, [], given, 60),
            (THEIRS, [], given, 0),
            (THEIRS, [], largest, 0),
            (THEIRS, ["MostAllocated"], largest, 0),
        ):
            label = " ".join([name, *options]) + (", largest first" if services is largest else "")
            pods = list(pods_of(services, name))
            with bench.tally() as tally, bench.scheduler(name, *options):
                began = time.monotonic()
                for number, pod in enumerate(pods):
                    time.sleep(max(0, began + seconds * number / len(pods) - time.monotonic()))
                    bench.plane.create(pod)
                created = time.monotonic() - began
                tally.settle(len(pods))
            pending = len(pods) - len(tally.nodes)
            judged = "" if pending else f"; {verdict(judge, path, tally.nodes)}"
            took = f"created in {created:.1f} s, last binding after {tally.last - began:.1f} s"
            print(f"{path.name}, {label}: {pending} of {len(pods)} Pending, {took}{judged}")
        bench.plane.clear()


def cpu_seconds() -> float:
    """Of all that runs under this process: etcd, the API server and the scheduler."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(fields[1]) == os.getpid():
                ticks += int(fields[11]) + int(fields[12])
    return ticks / os.sysconf("SC_CLK_TCK")


def speed(bench: Bench) -> None:
    """To the last binding: from the scheduler's being ready, or from the first pod's creation."""
    bench.create(kube.node(f"n{number}", 32) for number in range(NODES))
    for _, backlog, name in product(range(ROUNDS), (True, False), (OURS, THEIRS)):
        apps = (f"app{number // 100}" for number in range(PODS))
        pods = [
            kube.pod(f"p{i}", labels={"app": app}, affinity=kube.apart(app=app), schedulerName=name)
            for i, app in enumerate(apps)
        ]
        with bench.tally() as tally:
            bench.create(pods if backlog else ())
            with bench.scheduler(name):
                began, spent = time.monotonic(), cpu_seconds()
                bench.create(() if backlog else pods)
                eventually(lambda pods=pods: len(tally.nodes) == len(pods))
                spent = cpu_seconds() - spent
        assert len({(int(pod[1:]) // 100, node) for pod, node in tally.nodes.items()}) == len(pods)
        rate, load = len(pods) / (tally.last - began), os.getloadavg()[0]
        label = f"{name}, {'a backlog' if backlog else 'as they come'}"
        print(f"{label}: {rate:.0f} pods a second, {spent:.1f} s of CPU in all, load {load:.1f}")


def race(bench: Bench) -> None:
    """Each sends 300 pods of one core for 50 nodes of 8. Theirs come just as ours are bound."""
    cores, taint = 8, {"key": "pool", "effect": "NoSchedule"}
    for tainted in (False, True) * 3:
        for number in range(50):
            pooled = tainted and number % 2
            labels = {"pool": "ours"} if pooled or not tainted else {}
            node = kube.node(f"n{number}", cores, labels=labels, taints=[taint] * pooled)
            bench.plane.create(node)
        spec = {"nodeSelector": {"pool": "ours"}, "tolerations": [taint], "schedulerName": OURS}
        with bench.tally() as tally, bench.scheduler(OURS), bench.scheduler(THEIRS):
            bench.create(kube.pod(f"ours-{number}", **spec) for number in range(300))
            eventually(lambda: tally.nodes)
            bench.create(kube.pod(f"theirs-{number}") for number in range(300))
            tally.settle(600)
        over = [count - cores for count in Counter(tally.nodes.values()).values() if count > cores]
        where = "a tainted pool" if tainted else "shared nodes"
        print(f"{where}: {sum(over)} pods too many on {len(over)} nodes; {len(tally.nodes)} bound")
        bench.plane.clear()


RUNS = {"tight": tight, "speed": speed, "race": race}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=RUNS)
    parser.add_argument("paths", type=Path, nargs="*", metavar="FOLDER JUDGE")
    arguments = parser.parse_args()
    if (binaries := programs()) is None:
        parser.error("etcd and Kubernetes' servers are not on the PATH, nor in MOORAGE_KUBERNETES")
    with control_plane(binaries) as plane:
        os.environ["KUBECONFIG"] = str(plane.kubeconfig)
        RUNS[arguments.what](Bench(plane), *arguments.paths)


if __name__ == "__main__":
    main()
