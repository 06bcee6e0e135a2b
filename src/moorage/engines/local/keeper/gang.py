"""The members of one attempt, from their start to the attempt's outcome. Most gangs have one."""

import time
from collections.abc import Callable
from math import floor, inf

from .exclusive import holds_exclusive
from .forest import Forest
from .logs import Logs
from .messages import Order, Outcome, Usage
from .probe import Probe
from .spawn import Launch, StartError, describe, exit_code
from .tree import Tree

_NO_MEMORY_LEFT = "was killed because the machine, or a cgroup around moorage, ran out of memory"
_NO_REQUEST = ", and work that requests no memory is killed first"
_STILL_OPEN = "its log was still being written when it ended"


class Gang:
    def __init__(
        self,
        order: Order,
        forest: Forest,
        logs: Logs,
        report: Callable[..., None],
        probe_timeout: float,
    ) -> None:
        self._order = order
        self._forest = forest
        self._logs = logs
        self._report = report
        self._probe_timeout = probe_timeout
        self._members: list[Tree] = []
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

    def _failure(self, tree: Tree) -> Outcome:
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

    def _who(self, tree: Tree, then: str = " ") -> str:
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
