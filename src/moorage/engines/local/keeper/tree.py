"""A process that the keeper spawned, with all its descendants, and what they have used."""

import os
import resource

from .cgroups.group import Cgroup
from .messages import Usage
from .writers import Output

_RSS_UNIT = 1 if os.uname().sysname == "Darwin" else 1024


class Tree:
    def __init__(self, leader: int, output: Output, mark: int = 0) -> None:
        self.leader = leader
        self.output = output
        self.log = output.name
        self.mark = mark
        self.cgroup: Cgroup | None = None
        """Its own, while that exists. A probe is only a guest in its replica's."""
        self.status: int | None = None
        """The leader's, once reaped. Until then nobody else can be given its PID."""
        self.warned: set[int] = set()
        """Who has had SIGTERM. Many programs take a second one as an order to drop everything."""
        self.empty = False
        """True once no process is left. It is `gone` when its log is complete too."""
        self.gone = False
        self.usage = Usage()
        self.killed_for_memory = False
        self.exceeded_its_memory = False
        """True if it was its own limit that had it killed, and not a shortage around it."""
        self.refused_a_process = False

    def exited(self, status: int, used: resource.struct_rusage) -> None:
        """A wait tells the CPU time of all that were waited for, and the size of the largest."""
        self.status = status
        self.usage = Usage(round(used.ru_utime + used.ru_stime, 6), used.ru_maxrss * _RSS_UNIT)
        self.check()
        if status and self.cgroup:
            self.refused_a_process = self.cgroup.was_refused_a_process()

    def check(self) -> None:
        if not self.cgroup or self.killed_for_memory:
            return
        at_limit = self.cgroup.ran_into_memory_limit()
        if self.cgroup.was_killed_for_memory():
            self.killed_for_memory = True
            self.exceeded_its_memory = at_limit or self.cgroup.ran_into_memory_limit()
            self.measure()

    def measure(self) -> None:
        """A cgroup knows better than a wait, for what it counts."""
        if self.cgroup:
            counted = self.cgroup.usage()._asdict()
            self.usage = self.usage._replace(**{k: v for k, v in counted.items() if v is not None})
