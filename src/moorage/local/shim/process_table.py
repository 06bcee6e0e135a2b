"""All process trees of one keeper: reaping them, and ending them by SIGTERM and then SIGKILL."""

import os
import time
from contextlib import suppress
from math import inf

from .log_writers import Writers
from .proctrack import ProcessTracker, ProcessTree
from .spawn import CANNOT_RUN, Launch, StartError

PATIENCE = 5.0
"""How long a run that is over waits for the processes that it has killed."""

_UNKILLABLE = 60.0
"""A killed process may take long to give back its memory, but one stuck on a disk never goes."""

_POLL = 0.05


class ProcessTable:
    def __init__(self, reach: ProcessTracker, writers: Writers, grace: float) -> None:
        self._reach = reach
        self._writers = writers
        self._grace = grace
        self._owners: dict[ProcessTree, int] = {}
        self._by_leader: dict[int, ProcessTree] = {}
        self._kill_at: dict[ProcessTree, float] = {}
        """The trees that are ending."""

    def spawn(self, owner: int, launch: Launch) -> ProcessTree:
        try:
            self._writers.make_room()  # here, or a new writer would pass for a part of this tree
        except OSError as error:
            raise StartError(CANNOT_RUN, f"cannot start a log writer: {error.strerror}") from error
        tree = self._reach.spawn(launch)
        self._owners[tree] = owner
        self._by_leader[tree.leader] = tree
        return tree

    def processes(self, tree: ProcessTree) -> list[int] | None:
        """None where they cannot be listed."""
        return [] if tree.gone else self._reach.processes(tree)

    def end(self, tree: ProcessTree, *, at_once: bool = False) -> None:
        if not (tree.empty or tree.gone):
            now = time.monotonic()
            kill_at = now if at_once else now + self._grace
            self._kill_at[tree] = min(kill_at, self._kill_at.get(tree, inf))
            self._press(tree, now)

    def hurry(self) -> None:
        self._grace = 0.0
        for tree in self._kill_at:
            self.end(tree, at_once=True)

    def due(self) -> float:
        """When to call `tend` at the latest. Only a child's death announces itself."""
        return time.monotonic() + _POLL if self._kill_at else inf

    def tend(self) -> list[int]:
        """Reap, and press on with what is ending. Return the owners of the trees that changed."""
        now = time.monotonic()
        changed = []
        for tree in self._reap():
            changed.append(self._owners[tree])
            self._kill_at.setdefault(tree, now + self._grace)
        self._writers.collect()
        for tree, kill_at in list(self._kill_at.items()):
            if not tree.empty and tree.status is not None and not self._reach.remains(tree):
                tree.empty = True
                tree.output.close()
            if (tree.empty and tree.output.lost is not None) or now > kill_at + _UNKILLABLE:
                changed.append(self._owners[tree])
                self._release(tree)
            elif not tree.empty:
                self._press(tree, now)
        return changed

    def clear(self) -> None:
        """Kill everything, and wait for it."""
        self.hurry()
        for tree in self._owners:
            self.end(tree)
        deadline = time.monotonic() + PATIENCE
        self.tend()
        while self._owners and time.monotonic() < deadline:
            time.sleep(0.002)
            self.tend()
        # The writers would be taken for strays, so those come only once the logs are complete.
        self._writers.close()
        while self._reach.kill_strays() and time.monotonic() < deadline:
            time.sleep(0.002)
            self.tend()
        self._reach.close()

    def _press(self, tree: ProcessTree, now: float) -> None:
        if now >= self._kill_at[tree]:
            self._reach.kill(tree)
        else:
            self._reach.terminate(tree)

    def _release(self, tree: ProcessTree) -> None:
        if not tree.empty:
            # We may have been suspended all this while, and not have sent it yet.
            self._reach.kill(tree)
        if tree.status is None:
            del self._by_leader[tree.leader]
        # What outlived the leader may have been killed for memory since.
        tree.check()
        tree.gone = True
        del self._owners[tree], self._kill_at[tree]
        self._reach.release(tree)

    def _reap(self) -> list[ProcessTree]:
        """The trees whose leader has exited."""
        pids, trees = [], []
        with suppress(ChildProcessError):
            while (child := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, used = child
                pids.append(pid)
                if tree := self._by_leader.pop(pid, None):
                    tree.exited(os.waitstatus_to_exitcode(status), used)
                    trees.append(tree)
        self._reach.reaped(pids)
        return trees
