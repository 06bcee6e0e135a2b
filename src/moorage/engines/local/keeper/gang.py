"""The members of one attempt, from their start to the attempt's outcome. Most gangs have one."""

import time
from collections.abc import Callable
from math import inf

from .forest import Forest
from .logs import Logs
from .messages import Order, Outcome, Usage
from .probe import Probe
from .spawn import Launch, StartError, describe, exit_code
from .tree import Tree

_WATCH = 1.0
"""How often to look for a process killed for memory, where the kernel lets the others run on."""

_NEAR = 0.5
"""Work that was killed below this share of its memory limit was not killed by that limit."""
_NO_MEMORY_LEFT = "was killed because the machine, or a cgroup around moorage, ran out of memory"


class Gang:
    def __init__(
        self, order: Order, forest: Forest, logs: Logs, report: Callable[..., None]
    ) -> None:
        self._order = order
        self._forest = forest
        self._logs = logs
        self._report = report
        self._members: list[Tree] = []
        self._probe: Probe | None = None
        self._limit = self._watch = inf
        self._outcome: Outcome | None = None
        """Set by the first cause of the end. Only a success can still be overturned."""
        self.ended = False

    @property
    def due(self) -> float:
        """When `advance` has something to do even if no process has ended."""
        return min(self._limit, self._watch, self._probe.due if self._probe else inf)

    def start(self, probe_timeout: float) -> None:
        order = self._order
        for rank in range(len(order.members)):
            suffix = f".rank{rank}.log" if len(order.members) > 1 else ".log"
            try:
                tree = self._forest.spawn(order.id, self._launch(order.command, rank, suffix))
            except StartError as error:
                self._decide(Outcome("failed", error.exit_code, error.reason, error.log))
                return
            self._members.append(tree)
        self._report("started", order.id)
        if order.time_limit is not None:
            self._limit = time.monotonic() + order.time_limit
        cgroup = self._members[0].cgroup
        if order.limits.memory and cgroup and not cgroup.kills_whole:
            self._watch = time.monotonic() + _WATCH
        if order.ready:
            launch = self._launch(order.ready, 0, ".probing")
            self._probe = Probe(self._forest, self._logs, order.id, launch, probe_timeout)

    def stop(self) -> None:
        self._judge_exits()
        if self._outcome is None:
            self._decide(Outcome("cancelled", None, "stopped", self._members[0].log))

    def advance(self, now: float) -> None:
        if now >= min(self._watch, self._limit):
            self._watch = max(self._watch, now + _WATCH)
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
        )

    def _judge_exits(self) -> None:
        if self._outcome:
            return
        failed = [tree for tree in self._members if tree.killed_for_memory]
        if failed := failed or [tree for tree in self._members if tree.status]:
            self._decide(self._failure(failed[0]))
        elif all(tree.status == 0 for tree in self._members):
            self._decide(Outcome("succeeded", 0, "", self._members[0].log))

    def _failure(self, tree: Tree) -> Outcome:
        limits = self._order.limits
        who = f"rank {self._members.index(tree)} " if len(self._members) > 1 else ""
        code = None if tree.status is None else exit_code(tree.status)
        if tree.killed_for_memory:
            own_fault = limits.memory and (tree.usage.peak_memory or inf) >= _NEAR * limits.memory
            reason = self._order.overweight if own_fault else _NO_MEMORY_LEFT
            return Outcome("out_of_memory", code, who + reason, tree.log)
        reason = who + describe(tree.status or 0)
        if tree.refused_a_process and limits.processes:
            reason += f" after reaching its limit on processes, {limits.processes}"
        return Outcome("failed", code, reason, tree.log)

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
        self._report("ended", self._order.id, *outcome._replace(usage=_usage(self._members)))


def _usage(members: list[Tree]) -> Usage | None:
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
