"""The members of one attempt, from their start to its outcome, and a replica's readiness probe."""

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
_FIRST_PAUSE, _GROWTH, _LONGEST_PAUSE = 0.02, 1.5, 1.0
_NO_MEMORY_LEFT = "was killed because the machine, or a cgroup around moorage, ran out of memory"
_NO_REQUEST = ", and work that requests no memory is killed first"
_STILL_OPEN = "its log was still being written when it ended"


class Gang:
    """The process trees of one attempt, one for each member. Most attempts have a single member."""

    def __init__(
        self,
        request: LaunchRequest,
        processes: ProcessTable,
        logs: Logs,
        report: Callable[..., None],
        probe_timeout: float,
    ) -> None:
        self._request = request
        self._processes = processes
        self._logs = logs
        self._report = report
        self._probe_timeout = probe_timeout
        self._members: list[ProcessTree] = []
        self._probe: Probe | None = None
        self._began: float | None = None
        self._deadline = self._oom_check = inf
        self._outcome: Outcome | None = None
        """How the attempt ends. The first cause holds, and only a success can be overturned."""
        self.ended = False

    @property
    def due(self) -> float:
        """When `advance` has something to do even if no process has ended."""
        return min(self._deadline, self._oom_check, self._probe.due if self._probe else inf)

    def start(self) -> None:
        request, self._began = self._request, time.time()
        for rank in range(len(request.members)):
            suffix = f".rank{rank}.log" if len(request.members) > 1 else ".log"
            launch = self._launch(request.command, rank, suffix)
            try:
                self._members.append(self._processes.spawn(request.id, launch))
            except StartError as error:
                self._set_outcome(Outcome("failed", error.exit_code, error.reason, error.log))
                return
        self._report("started", request.id, self._began)
        if request.time_limit is not None:
            self._deadline = time.monotonic() + request.time_limit
        cgroup = self._members[0].cgroup
        if cgroup and not cgroup.kills_whole:
            self._oom_check = _next_oom_check(time.monotonic())
        if request.ready:
            self.probe()

    def probe(self) -> None:
        """Run its ready command until that succeeds, and then report that it is ready."""
        request = self._request
        if self._probe or self._outcome:
            return
        if request.ready:
            launch = self._launch(request.ready, 0, ".probing")
            self._probe = Probe(
                self._processes, self._logs, request.id, launch, self._probe_timeout
            )
        else:
            self._report("ready", request.id)

    def is_exclusive(self) -> bool:
        """Return whether it may hold a port or a lock that a second copy would need."""
        listed = map(self._processes.processes, self._members)
        return any(pids is None or holds_exclusive(pids) for pids in listed)

    def stop(self) -> None:
        self._check_exits()
        if self._outcome is None:
            self._set_outcome(Outcome("cancelled", None, "stopped", self._members[0].log))

    def advance(self, now: float) -> None:
        if now >= min(self._oom_check, self._deadline):
            self._oom_check = max(self._oom_check, _next_oom_check(now))
            for tree in self._members:
                tree.check()
        self._check_exits()
        if now >= self._deadline:
            late = next(tree for tree in self._members if tree.status is None)
            self._set_outcome(Outcome("timed_out", None, self._request.time_limit_reason, late.log))
        if self._probe:
            self._probe.advance(now)
            if self._probe.passed:
                self._probe = None
                self._report("ready", self._request.id)
        probing = self._probe and self._probe.running
        if self._outcome and not probing and all(tree.gone for tree in self._members):
            self._finish(self._outcome)

    def _launch(self, command: list[str], rank: int, suffix: str) -> Launch:
        request = self._request
        return Launch(
            command=command,
            workdir=request.workdir,
            env=request.env | request.members[rank],
            log_stem=request.log_stem,
            log_suffix=suffix,
            account=request.account,
            umask=request.umask,
            cgroup=f"attempt{request.id}" + (f".rank{rank}" if len(request.members) > 1 else ""),
            limits=request.limits,
            log_limit=request.log_limit,
        )

    def _check_exits(self) -> None:
        if self._outcome:
            return
        failed = [tree for tree in self._members if tree.killed_for_memory]
        if failed := failed or [tree for tree in self._members if tree.status]:
            self._set_outcome(self._failure(failed[0]))
        elif all(tree.status == 0 for tree in self._members):
            self._set_outcome(Outcome("succeeded", 0, "", self._members[0].log))

    def _failure(self, tree: ProcessTree) -> Outcome:
        limits = self._request.limits
        who = self._who(tree)
        code = None if tree.status is None else exit_code(tree.status)
        if tree.killed_for_memory:
            shortage = _NO_MEMORY_LEFT + ("" if limits.memory else _NO_REQUEST)
            reason = self._request.memory_limit_reason if tree.exceeded_its_memory else shortage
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

    def _set_outcome(self, outcome: Outcome) -> None:
        self._outcome, self._deadline, self._oom_check = outcome, inf, inf
        if self._probe:
            self._probe.cancel()
        for tree in self._members:
            self._processes.end(tree)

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
        self._report("ended", self._request.id, *outcome._replace(began=self._began))


class Probe:
    """Runs a replica's `ready` command again and again, until it succeeds."""

    def __init__(
        self, processes: ProcessTable, logs: Logs, owner: int, launch: Launch, timeout: float
    ) -> None:
        self._processes = processes
        self._logs = logs
        self._owner = owner
        self._launch = launch
        self._timeout = timeout
        self._pause = _FIRST_PAUSE
        self._tree: ProcessTree | None = None
        self._overdue = False
        self._cancelled = False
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
            self._on_exit(tree, now)
        elif tree.status is not None or now >= self.due:
            self._overdue |= tree.status is None
            self.due = inf
            self._processes.end(tree, at_once=True)

    def cancel(self) -> None:
        self._cancelled, self.due = True, inf
        if self._tree:
            self._processes.end(self._tree, at_once=True)

    def _begin(self, now: float) -> None:
        try:
            self._tree = self._processes.spawn(self._owner, self._launch)
        except StartError as error:
            # The service may yet create the command.
            self._failed(error.log, now)
        else:
            self._overdue, self.due = False, now + self._timeout

    def _on_exit(self, tree: ProcessTree, now: float) -> None:
        if self._cancelled or tree.status == 0:
            self.passed, self.due = not self._cancelled, inf
            self._logs.discard(tree.log)
            return
        if self._overdue or tree.status is None:
            self._logs.note(tree.log, f"the ready command took more than {self._timeout:g}s")
        else:
            self._logs.note(tree.log, f"the ready command {describe(tree.status)}")
        self._failed(tree.log, now)

    def _failed(self, log: str | None, now: float) -> None:
        """Keep a failed try's log, and pause. Each try has its own file, so that one is whole."""
        if log:
            with suppress(OSError):
                if self.failure_log is None:
                    stem = self._launch.log_stem
                    self.failure_log, descriptor = self._logs.create(stem, ".ready.log")
                    os.close(descriptor)
                self._logs.replace(log, self.failure_log)
        self.due = now + self._pause
        self._pause = min(self._pause * _GROWTH, _LONGEST_PAUSE)


def holds_exclusive(pids: Iterable[int]) -> bool:
    """Return whether a process has a file lock or a socket other than a TCP connection.

    One that cannot be read counts too. So does a connection over a Unix socket, since it may lead
    to a daemon that holds a port for the process, as Docker's does.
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
    """Return the established TCP connections of its network namespace, as `fd` names them."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"{process}/net/{table}", encoding="ascii") as lines:
            rows = (line.split() for line in lines)
            found |= {f"socket:[{row[9]}]" for row in rows if row[3] == _ESTABLISHED}
    return found


def _next_oom_check(now: float) -> float:
    """Return when to look for an OOM kill, where the kernel lets the other processes run on.

    That is at each whole second, so that the shim wakes once for all its work.
    """
    return floor(now) + 1


def _usage(members: list[ProcessTree]) -> Usage | None:
    """Add up the members' times, and take the largest peak, as memory is limited by member."""
    if not members:
        return None
    cpu, peaks, throttled = (
        [value for value in values if value is not None]
        for values in zip(*(tree.usage for tree in members), strict=True)
    )
    return Usage(
        sum(cpu) if cpu else None, max(peaks, default=None), sum(throttled) if throttled else None
    )
