"""Shows a run while it is under way, on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING

from moorage.engine.loop import Observer
from moorage.model import wording
from moorage.model.attempt import Kind, Record, State
from moorage.model.workload import Workload
from moorage.report.text import plain
from moorage.scheduler.actions import IN_TURN, Action, AttemptStarted, RecordAttempt, Start
from moorage.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_TO_TELL = 200
"""In a run of more attempts than this, only those that go wrong get a line."""

SECONDS_TO_FIRST_TALLY = 10.0
WAITING_SHOWN = 5


@contextmanager
def live_progress(workload: Workload, scheduler: Scheduler) -> Iterator[Observer]:
    """A line for each event; beneath them, on a terminal, a bar and the reasons for waiting."""
    story = _Story(workload, scheduler)
    with _on_a_terminal(story) if sys.stderr.isatty() else _in_a_file(story) as observer:
        yield observer


class _Story:
    def __init__(self, workload: Workload, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.total = sum(len(job.array or [job]) for job in workload.jobs)
        self.total += sum(len(workflow.tasks) for workflow in workload.workflows)
        self.ended = 0
        self.began = time.time()
        replicas = sum(service.size for service in workload.services)
        self._causes: dict[int, str] = {}
        """Of the attempts that have their nodes, until they begin."""
        self._tells_all = self.total + replicas <= MOST_TO_TELL
        self._width = min(28, max(map(len, _names(workload)), default=0))

    def lines(self, now: float, actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
        """What these actions add, as text and style."""
        for action in actions:
            if isinstance(action, Start) and not self.scheduler.engine_queues:
                self._causes[action.attempt.id] = action.cause
            elif isinstance(action, Start | AttemptStarted) and self._tells_all:
                yield self._line(now, action.attempt.name, self._beginning(action)), ""
            elif isinstance(action, RecordAttempt):
                record = action.record
                self._causes.pop(record.attempt.id, None)
                self.ended += record.last and record.attempt.kind is not Kind.SERVICE
                well = record.state is State.SUCCEEDED
                if self._tells_all or record.lost_output or not (well or record.start is None):
                    line = self._line(now, record.attempt.name, _ending(record))
                    yield line, "green" if well else "yellow" if record.start is None else "red"

    def tally(self) -> str:
        jobs, services = self.scheduler.jobs, self.scheduler.supervisor.running
        queued = len(jobs.handed_over)
        running = jobs.running - len(jobs.handed_over | jobs.delayed)
        parts = [f"{self.ended:,} of {self.total:,} ended, {running:,} running"]
        parts = parts if self.total else []
        if queued:
            parts.append(f"{queued:,} submitted")
        starting = len(self.scheduler.supervisor.starting)
        if services or self.scheduler.services.waiting:
            parts.append(f"{wording.plural(services - starting, 'service')} running")
        if starting:
            parts.append(f"{starting:,} starting")
        if self.scheduler.closing:
            parts.append("stopping (Ctrl-C does not wait)")
        elif not self.total:
            parts.append("Ctrl-C stops them")
        return ", ".join(parts)

    def reasons(self) -> list[str]:
        first = islice(self.scheduler.reasons(), WAITING_SHOWN)
        return [plain(f"{'':10}{name} {why}") for name, why in first]

    def _beginning(self, action: Start | AttemptStarted) -> str:
        nodes = wording.some(node for node, _ in action.attempt.shares)
        if isinstance(action, Start):
            return f"submitted, for {nodes}" if action.attempt.shares else "submitted"
        cause = self._causes.get(action.attempt.id, IN_TURN)
        return f"started on {nodes}" + ("" if cause == IN_TURN else f" ({cause})")

    def _line(self, now: float, name: str, text: str) -> str:
        return plain(f"{now - self.began:7.1f}s  {name:{self._width}}  {text}")


def _names(workload: Workload) -> Iterator[str]:
    """The longest name of each piece of work."""
    for service in workload.services:
        yield from (f"{service.name}/{c.name}/{c.count - 1}" for c in service.containers)
    for job in workload.jobs:
        yield job.name + (f"[{max(job.array)}]" if job.array else "")
    for workflow in workload.workflows:
        yield from (f"{workflow.name}/{task.name}" for task in workflow.tasks)


def _ending(record: Record) -> str:
    text = record.state.replace("_", " ")
    if record.attempt.kind is Kind.SERVICE and record.state is State.SUCCEEDED:
        text = "stopped" if record.last else "exited"
    if record.start is not None and record.end is not None:
        text += f" after {wording.duration(record.end - record.start)}"
    if record.state is not State.SUCCEEDED and record.reason:
        text += f": {record.reason}"
    if record.lost_output:
        text += f"; {record.lost_output}"
    return text if record.last else f"{text}; it will be started again"


@contextmanager
def _in_a_file(story: _Story) -> Iterator[Observer]:
    last_told, patience = story.began, SECONDS_TO_FIRST_TALLY

    def observe(now: float, actions: Sequence[Action]) -> None:
        nonlocal last_told, patience
        lines = [line for line, _ in story.lines(now, actions)]
        if not lines and now - last_told >= patience:
            lines = [f"{now - story.began:7.1f}s  {story.tally()}", *story.reasons()]
            patience = min(2 * patience, 600.0)
        if lines:
            last_told = now
            with suppress(OSError):  # the work goes on when its audience has left
                print(*lines, sep="\n", file=sys.stderr)

    yield observe


@contextmanager
def _on_a_terminal(story: _Story) -> Iterator[Observer]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    tally, waiting = "", list[str]()

    def footer() -> "RenderableType":
        # This runs in rich's thread, so it must not ask the scheduler anything.
        bar = Table.grid(padding=(0, 2))
        elapsed = f"{time.time() - story.began:7.1f}s"
        bar.add_row(elapsed, ProgressBar(story.total or None, story.ended, width=20), tally)
        reasons = (Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in waiting)
        return Group("", bar, *reasons)

    def observe(now: float, actions: Sequence[Action]) -> None:
        nonlocal tally, waiting
        lines = [Text(line, style) for line, style in story.lines(now, actions)]
        tally, waiting = story.tally(), story.reasons()
        if lines:
            with suppress(OSError):
                live.console.print(Group(*lines), soft_wrap=True)

    live = Live(console=Console(stderr=True), get_renderable=footer, transient=True)
    live.start()
    try:
        yield observe
    finally:
        with suppress(OSError):  # after a hang-up there is no terminal to tidy
            live.stop()
