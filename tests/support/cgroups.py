"""Reads real cgroups back, with code that shares nothing with the shim's."""

import os
import sys
from pathlib import Path

from needs import need

ROOT = Path("/sys/fs/cgroup")
V2 = (ROOT / "cgroup.controllers").exists()
CONTROLLERS = ("cpu", "cpuacct", "memory", "pids")

INNER_RUN = """
import sys
from pathlib import Path
from moorage.local.engine import LocalEngine
from moorage.local.machine import this_machine
from moorage.model.attempt import Attempt, Kind
from moorage.model.resources import Resources
from moorage.model.work import Process
from moorage.scheduler.events import Ended

process, request = Process(("sh", "-c", sys.argv[1]), Path()), Resources(memory=2**25)
with LocalEngine(this_machine(), Path("inner-logs"), grace=0.1) as engine:
    engine.start(
        Attempt(id=1, work_id=1, kind=Kind.JOB, name="inner", request=request, process=process)
    )
    while not isinstance(event := engine.wait(None)[-1], Ended):
        pass
print(event.state, engine.enforcement.warning or "", end="")
"""
HOG = "dd if=/dev/zero of=/dev/null bs=200M count=1"


def inner_run(command):
    """A moorage of its own, which runs one job in 32Mi and prints its state and any warning."""
    return [sys.executable, "-c", INNER_RUN, command]


def in_the_guest():
    """For what only a machine of the tests' own may be put through; see `make test-cgroup2`."""
    return bool(os.environ.get("MOORAGE_TEST_GUEST"))


class Group:
    """A cgroup, as a folder for each controller."""

    def __init__(self, folders):
        self.folders = folders

    @classmethod
    def of(cls, pid):
        lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        paths = {c: line.split(":")[2] for line in lines for c in line.split(":")[1].split(",")}
        return cls({c: ROOT / (f".{paths['']}" if V2 else f"{c}{paths[c]}") for c in CONTROLLERS})

    @property
    def parent(self):
        return Group({name: folder.parent for name, folder in self.folders.items()})

    @property
    def paths(self):
        return set(self.folders.values())

    def exists(self):
        return any(folder.exists() for folder in self.paths)

    def read(self, name):
        return (self.folders[name.partition(".")[0]] / name).read_text().strip()

    def write(self, name, value):
        (self.folders[name.partition(".")[0]] / name).write_text(str(value))

    def weight(self):
        """In cores."""
        return int(self.read("cpu.weight")) / 100 if V2 else int(self.read("cpu.shares")) / 1024

    def bandwidth(self):
        """The quota, or None, and the period."""
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        quota, period = self.read("cpu.max").split() if V2 else map(self.read, names)
        return int(quota) if quota.isdigit() else None, int(period)

    def memory_limit(self):
        limit = self.read("memory.max" if V2 else "memory.limit_in_bytes")
        return int(limit) if limit != "max" and int(limit) < 2**62 else None

    def limit(self, cores, memory):
        self.write("cpu.max" if V2 else "cpu.cfs_quota_us", round(cores * 100_000))
        self.write("memory.max" if V2 else "memory.limit_in_bytes", memory)

    def make(self, name):
        child = Group({key: folder / name for key, folder in self.folders.items()})
        for folder in child.paths:
            need(os.access(folder.parent, os.W_OK), "the right to make cgroups")
            folder.mkdir()
        return child

    def children(self):
        return {each for folder in self.paths for each in folder.iterdir() if each.is_dir()}

    def around(self, command):
        """A command that joins this cgroup, and then becomes the given one."""
        joins = "".join(f"echo 0 >'{folder}/cgroup.procs'; " for folder in self.paths)
        return ["sh", "-ec", f'{joins}exec "$@"', "sh", *command]
