"""The members of one attempt, from their start to the attempt's outcome. Most gangs have one.

A replica's `ready` command, run again and again until it succeeds.

Tells whether processes hold something that a second copy of them may need: a port or a lock.
"""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import floor, inf

from .logs import Logs
from .process_table import ProcessTable
from .proctrack import ProcessTree
from .protocol import LaunchRequest, Outcome, Usage
from .spawn import Launch, StartError, describe, exit_code

_ESTABLISHED = "01"


def holds_exclusive(pids: Iterable[int]) -> bool:
    """True if any has a file lock, or a socket that is not a TCP connection, or cannot be read.

    A connection over a Unix socket counts, since it may lead to a daemon that holds a port for
    the process, as Docker's does.
    """
    for pid in pids:
        try:
            if _holds_exclusive(f"/proc/{pid}"):
                return True
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:
            return True
    return False


def _holds_exclusive(process: str) -> bool:
    sockets = set()
    for descriptor in os.listdir(f"{process}/fd"):
        with suppress(FileNotFoundError):  # It has been closed since.
            if (target := os.readlink(f"{process}/fd/{descriptor}")).startswith("socket:"):
                sockets.add(target)
            with open(f"{process}/fdinfo/{descriptor}", "rb") as lines:
                if any(line.startswith(b"lock:") for line in lines):
                    return True
    return bool(sockets and sockets - _connections(process))


def _connections(process: str) -> set[str]:
    """The established TCP connections of its network namespace, as links in `fd` name them."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"{process}/net/{table}", encoding="ascii") as lines:
            rows = (line.split() for line in lines)
            found |= {f"socket:[{row[9]}]" for row in rows if row[3] == _ESTABLISHED}
    return found


_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 0.02, 1.5, 1.0


class Probe:
    def __init__(
        self, forest: ProcessTable, logs: Logs, owner: int, launch: Launch, timeout: float
    ) -> None:
        self._forest = forest
        self._logs = logs
        self._owner = owner
        self._launch = launch
        self._timeout = timeout
        self._pause = _FIRST_PAUSE
        self._tree: ProcessTree | None = None
        self._overdue = False
        self._over = False
        self.due = time.monotonic()
        """When the next try starts, or the one that runs has taken too long."""
        self.passed = False
        self.failure_log: str | None = None

    @property
    def running(self) -> bool:
        return self._tree is not None

    def advance(self, now: float) -> None:
        tree = self._tree
        if tree is None:
            if now >= self.due:
                self._begin(now)
        elif tree.gone:
            self._tree = None
            self._judge(tree, now)
        elif tree.status is not None or now >= self.due:
            self._overdue |= tree.status is None
            self.due = inf
            self._forest.end(tree, at_once=True)

    def cancel(self) -> None:
        self._over, self.due = True, inf
        if self._tree:
            self._forest.end(self._tree, at_once=True)

    def _begin(self, now: float) -> None:
        try:
            self._tree = self._forest.spawn(self._owner, self._launch)
        except StartError as error:
            # The service may yet create the command.
            self._failed(error.log, now)
        else:
            self._overdue, self.due = False, now + self._timeout

    def _judge(self, tree: ProcessTree, now: float) -> None:
        if self._over or tree.status == 0:
            self.passed, self.due = not self._over, inf
            self._logs.discard(tree.log)
            return
        if self._overdue or tree.status is None:
            self._logs.note(tree.log, f"the ready command took more than {self._timeout:g}s")
        else:
            self._logs.note(tree.log, f"the ready command {describe(tree.status)}")
        self._failed(tree.log, now)

    def _failed(self, log: str | None, now: float) -> None:
        """Each try writes a file of its own, so the last failure can be read at any moment."""
        if log:
            with suppress(OSError):
                if self.failure_log is None:
                    stem = self._launch.log_stem
                    self.failure_log, descriptor = self._logs.create(stem, ".ready.log")
                    os.close(descriptor)
                self._logs.replace(log, self.failure_log)
        self.due = now + self._pause
        self._pause = min(self._pause * _GROWTH, _LONGEST_PAUSE)


_NO_MEMORY_LEFT = "was killed because the machine, or a cgroup around moorage, ran out of memory"
_NO_REQUEST = ", and work that requests no memory is killed first"
_STILL_OPEN = "its log was still being written when it ended"


class Gang:
    def __init__(
        self,
        order: LaunchRequest,
        forest: ProcessTable,
        logs: Logs,
        report: Callable[..., None],
        probe_timeout: float,
    ) -> None:
        self._order = order
        self._forest = forest
        self._logs = logs
        self._report = report
        self._probe_timeout = probe_timeout
        self._members: list[ProcessTree] = []
        self._probe: Probe | None = None
        self._began: float | None = None
        self._limit = self._watch = inf
        self._outcome: Outcome | None = None
        """Set by the first cause of the end. Only a success can still be overturned."""
        self.ended = False

    @property
    def due(self) -> float:
        """When `advance` has something to do even if no process has ended."""
        return min(self._limit, self._watch, self._probe.due if self._probe else inf)

    def start(self) -> None:
        order, self._began = self._order, time.time()
        for rank in range(len(order.members)):
            suffix = f".rank{rank}.log" if len(order.members) > 1 else ".log"
            try:
                tree = self._forest.spawn(order.id, self._launch(order.command, rank, suffix))
            except StartError as error:
                self._decide(Outcome("failed", error.exit_code, error.reason, error.log))
                return
            self._members.append(tree)
        self._report("started", order.id, self._began)
        if order.time_limit is not None:
            self._limit = time.monotonic() + order.time_limit
        cgroup = self._members[0].cgroup
        if cgroup and not cgroup.kills_whole:
            self._watch = _next_look(time.monotonic())
        if order.ready:
            self.probe()

    def probe(self) -> None:
        """Run its ready command until that succeeds, and then report that it is ready."""
        order = self._order
        if self._probe or self._outcome:
            return
        if order.ready:
            launch = self._launch(order.ready, 0, ".probing")
            self._probe = Probe(self._forest, self._logs, order.id, launch, self._probe_timeout)
        else:
            self._report("ready", order.id)

    def is_exclusive(self) -> bool:
        """True if it may hold something that a second copy would need."""
        listed = map(self._forest.processes, self._members)
        return any(pids is None or holds_exclusive(pids) for pids in listed)

    def stop(self) -> None:
        self._judge_exits()
        if self._outcome is None:
            self._decide(Outcome("cancelled", None, "stopped", self._members[0].log))

    def advance(self, now: float) -> None:
        if now >= min(self._watch, self._limit):
            self._watch = max(self._watch, _next_look(now))
            for tree in self._members:
                tree.check()
        self._judge_exits()
        if now >= self._limit:
            late = next(tree for tree in self._members if tree.status is None)
            self._decide(Outcome("timed_out", None, self._order.overtime, late.log))
        if self._probe:
            self._probe.advance(now)
            if self._probe.passed:
                self._probe = None
                self._report("ready", self._order.id)
        probing = self._probe and self._probe.running
        if self._outcome and not probing and all(tree.gone for tree in self._members):
            self._finish(self._outcome)

    def _launch(self, command: list[str], rank: int, suffix: str) -> Launch:
        order = self._order
        return Launch(
            command=command,
            workdir=order.workdir,
            env=order.env | order.members[rank],
            log_stem=order.log_stem,
            log_suffix=suffix,
            account=order.account,
            umask=order.umask,
            cgroup=f"attempt{order.id}" + (f".rank{rank}" if len(order.members) > 1 else ""),
            limits=order.limits,
            log_limit=order.log_limit,
        )

    def _judge_exits(self) -> None:
        if self._outcome:
            return
        failed = [tree for tree in self._members if tree.killed_for_memory]
        if failed := failed or [tree for tree in self._members if tree.status]:
            self._decide(self._failure(failed[0]))
        elif all(tree.status == 0 for tree in self._members):
            self._decide(Outcome("succeeded", 0, "", self._members[0].log))

    def _failure(self, tree: ProcessTree) -> Outcome:
        limits = self._order.limits
        who = self._who(tree)
        code = None if tree.status is None else exit_code(tree.status)
        if tree.killed_for_memory:
            shortage = _NO_MEMORY_LEFT + ("" if limits.memory else _NO_REQUEST)
            reason = self._order.overweight if tree.exceeded_its_memory else shortage
            return Outcome("out_of_memory", code, who + reason, tree.log)
        reason = who + describe(tree.status or 0)
        if tree.refused_a_process and limits.processes:
            reason += f" after reaching its limit on processes, {limits.processes}"
        return Outcome("failed", code, reason, tree.log)

    def _who(self, tree: ProcessTree, then: str = " ") -> str:
        return f"rank {self._members.index(tree)}{then}" if len(self._members) > 1 else ""

    def _lost_output(self) -> str:
        losses = [
            self._who(tree, ": ") + (tree.output.lost or _STILL_OPEN)
            for tree in self._members
            if tree.output.lost != ""
        ]
        others = f"; other ranks that lost output: {len(losses) - 1}" if len(losses) > 1 else ""
        return losses[0] + others if losses else ""

    def _decide(self, outcome: Outcome) -> None:
        self._outcome, self._limit, self._watch = outcome, inf, inf
        if self._probe:
            self._probe.cancel()
        for tree in self._members:
            self._forest.end(tree)

    def _finish(self, outcome: Outcome) -> None:
        killed = [tree for tree in self._members if tree.killed_for_memory]
        if killed and outcome.state == "succeeded":
            outcome = self._failure(killed[0])
        statuses = [tree.status for tree in self._members]
        if None in statuses:
            outcome = outcome._replace(reason=f"{outcome.reason}; a process outlived SIGKILL")
        elif outcome.exit_code is None:
            outcome = outcome._replace(exit_code=exit_code(next(filter(None, statuses), 0)))
        if outcome.log and outcome.state in ("timed_out", "out_of_memory"):
            self._logs.note(outcome.log, outcome.reason)
        if outcome.log and self._probe and self._probe.failure_log:
            self._logs.note(outcome.log, f"never became ready; see {self._probe.failure_log}")
        self.ended = True
        outcome = outcome._replace(usage=_usage(self._members), lost_output=self._lost_output())
        self._report("ended", self._order.id, *outcome._replace(began=self._began))


def _next_look(now: float) -> float:
    """When to look for a process killed for memory, where the kernel lets the others run on.

    It is at each whole second, so that the keeper wakes once for all its work.
    """
    return floor(now) + 1


def _usage(members: list[ProcessTree]) -> Usage | None:
    """Times add up. Memory is limited member by member, so the largest peak counts."""
    if not members:
        return None
    cpu, peaks, throttled = (
        [value for value in values if value is not None]
        for values in zip(*(tree.usage for tree in members), strict=True)
    )
    return Usage(
        sum(cpu) if cpu else None, max(peaks, default=None), sum(throttled) if throttled else None
    )
