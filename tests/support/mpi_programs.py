"""Python programs under a real `mpirun`, on shared memory, and in cgroups if asked."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from cgroups import V2, Group
from needs import need

EXAMPLES = Path(__file__).parents[2] / "examples"
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    # Containers often forbid reading another process's memory.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OPENBLAS_NUM_THREADS": "1",
}
PERIOD = 6_000
"""Microseconds. A quota only makes a core slow if its period is far shorter than an iteration."""


def need_mpi():
    need(shutil.which("mpirun"), "mpirun, from Debian's openmpi-bin")
    need(importlib.util.find_spec("mpi4py"), "mpi4py")


class Ranks:
    def __init__(self, count):
        need_mpi()
        self.count, self.groups, self.process = count, [], None

    @classmethod
    def in_cgroups(cls, count):
        ranks = cls(count)
        home = Group({"cpu": Group.of(os.getpid()).folders["cpu"]})
        knob = home.folders["cpu"] / ("cgroup.subtree_control" if V2 else "cpu.cfs_quota_us")
        need(knob.exists() and (not V2 or "cpu" in knob.read_text().split()), "CPU quotas")
        ranks.groups = [home.make(f"rank-{os.getpid()}-{rank}") for rank in range(count)]
        for group in ranks.groups:
            # So that the quota alone sets their pace, whatever else the machine does.
            group.write(*(("cpu.weight", 10_000) if V2 else ("cpu.shares", 100_000)))
        return ranks

    def hold(self, slow):
        """This rank gets a third of a core, and the others no limit."""
        for rank, group in enumerate(self.groups):
            if V2:
                group.write("cpu.max", f"{PERIOD // 3 if rank == slow else 'max'} {PERIOD}")
            else:
                group.write("cpu.cfs_period_us", PERIOD)
                group.write("cpu.cfs_quota_us", PERIOD // 3 if rank == slow else -1)

    def start(self, script, *arguments):
        command = [sys.executable, "-m", "mpi4py", str(script), *map(str, arguments)]
        each = [group.around(command) for group in self.groups] or [command] * self.count
        line = [word for rank in each for word in (":", "-n", "1", *rank)][1:]
        self.process = subprocess.Popen(
            ["mpirun", "--timeout", "200", *line],
            env=os.environ | SETTINGS,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self.process

    def output(self):
        text, _ = self.process.communicate(timeout=300)
        assert self.process.returncode == 0, text
        return text

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            with self.process:
                self.process.terminate()
        deadline = time.monotonic() + 60
        for group in self.groups:
            (folder,) = group.paths
            while (folder / "cgroup.procs").read_text() and time.monotonic() < deadline:
                time.sleep(0.02)
            folder.rmdir()


def heat_result(output):
    """The checksum of the plate, and the seconds."""
    checksum, seconds = re.search(r"checksum (\w+), ([\d.]+) s", output).groups()
    return checksum, float(seconds)


def heat_moves(output):
    return [list(map(int, rows.split())) for rows in re.findall(r"rows ([\d ]+)", output)]
