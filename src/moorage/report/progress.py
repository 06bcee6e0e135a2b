"""Shows the progress of a run on standard error."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING

from moorage.engine.loop import Observer
from moorage.model import job_reasons as why
from moorage.model import wording
from moorage.model.attempt import Kind, Record, State
from moorage.model.identity import PartId
from moorage.model.reasons import AnyReason
from moorage.model.workload import Workload
from moorage.report.reasons import describe
from moorage.report.text import plain
from moorage.scheduler.actions import Action, AttemptStarted, RecordAttempt, Start
from moorage.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_TO_TELL = 200
"""In a run with more attempts than this, only those that go wrong get a line."""

SECONDS_TO_FIRST_TALLY = 10.0
WAITING_SHOWN = 5


@contextmanager
def live_progress(workload: Workload, scheduler: Scheduler) -> Iterator[Observer]:
    """Print a line for each event. A terminal also gets a progress bar and why work waits."""
    progress = _Progress(workload, scheduler)
    with _on_a_terminal(progress) if sys.stderr.isatty() else _in_a_file(progress) as observer:
        yield observer


class _Progress:
    """Counts the work of a run, and puts the scheduler's actions into lines of text."""

    def __init__(self, workload: Workload, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.total = sum(len(job.array or [job]) for job in workload.jobs)
        self.total += sum(len(workflow.tasks) for workflow in workload.workflows)
        self.ended = 0
        self.began = time.time()
        replicas = sum(service.size for service in workload.services)
        self._causes: dict[int, AnyReason] = {}
        """Why each attempt was started, from when it gets its nodes until it begins."""
        self._shows_all = self.total + replicas <= MOST_TO_TELL
        self._width = min(28, max(map(len, _names(workload)), default=0))

    def lines(self, now: float, actions: Sequence[Action]) -> Iterator[tuple[str, str]]:
        """Yield the text and the style of a line for each of these actions that deserves one."""
        for action in actions:
            if isinstance(action, Start) and not self.scheduler.engine_queues:
                self._causes[action.attempt.id] = action.cause
            elif isinstance(action, Start | AttemptStarted) and self._shows_all:
                yield self._line(now, action.attempt.name, self._beginning(action)), ""
            elif isinstance(action, RecordAttempt):
                record = action.record
                self._causes.pop(record.attempt.id, None)
                self.ended += record.last and record.attempt.kind is not Kind.SERVICE
                well = record.state is State.SUCCEEDED
                if self._shows_all or record.lost_output or not (well or record.start is None):
                    line = self._line(now, record.attempt.name, _ending(record))
                    yield line, "green" if well else "yellow" if record.start is None else "red"

    def tally(self) -> str:
        counts = self.scheduler.counts()
        parts = [f"{self.ended:,} of {self.total:,} ended, {counts.jobs_running:,} running"]
        parts = parts if self.total else []
        if counts.jobs_handed_over:
            parts.append(f"{counts.jobs_handed_over:,} submitted")
        if counts.services_running or counts.services_starting or counts.services_waiting:
            parts.append(f"{wording.plural(counts.services_running, 'service')} running")
        if counts.services_starting:
            parts.append(f"{counts.services_starting:,} starting")
        if self.scheduler.closing:
            parts.append("stopping (Ctrl-C does not wait)")
        elif not self.total:
            parts.append("Ctrl-C stops them")
        return ", ".join(parts)

    def reasons(self) -> list[str]:
        first = islice(self.scheduler.reasons(), WAITING_SHOWN)
        return [plain(f"{'':10}{name} {describe(reason)}") for name, reason in first]

    def _beginning(self, action: Start | AttemptStarted) -> str:
        nodes = wording.some(node for node, _ in action.attempt.shares)
        if isinstance(action, Start):
            return f"submitted, for {nodes}" if action.attempt.shares else "submitted"
        cause = self._causes.get(action.attempt.id, why.InTurn())
        note = "" if isinstance(cause, why.InTurn) else f" ({describe(cause)})"
        return f"started on {nodes}{note}"

    def _line(self, now: float, name: str, text: str) -> str:
        return plain(f"{now - self.began:7.1f}s  {name:{self._width}}  {text}")


def _names(workload: Workload) -> Iterator[str]:
    """Yield the names of all parts of the work, with the longest index of each."""
    for service in workload.services:
        yield from (str(PartId(service.name, c.name, c.count - 1)) for c in service.containers)
    for job in workload.jobs:
        yield str(PartId(job.name, index=max(job.array) if job.array else None))
    for workflow in workload.workflows:
        yield from (str(PartId(workflow.name, task.name)) for task in workflow.tasks)


def _ending(record: Record) -> str:
    text = record.state.replace("_", " ")
    if record.attempt.kind is Kind.SERVICE and record.state is State.SUCCEEDED:
        text = "stopped" if record.last else "exited"
    if record.start is not None and record.end is not None:
        text += f" after {wording.duration(record.end - record.start)}"
    if record.state is not State.SUCCEEDED and record.reason:
        text += f": {describe(record.reason)}"
    if record.lost_output:
        text += f"; {record.lost_output}"
    return text if record.last else f"{text}; it will be started again"


@contextmanager
def _in_a_file(progress: _Progress) -> Iterator[Observer]:
    last_printed, interval = progress.began, SECONDS_TO_FIRST_TALLY

    def observe(now: float, actions: Sequence[Action]) -> None:
        nonlocal last_printed, interval
        lines = [line for line, _ in progress.lines(now, actions)]
        if not lines and now - last_printed >= interval:
            lines = [f"{now - progress.began:7.1f}s  {progress.tally()}", *progress.reasons()]
            interval = min(2 * interval, 600.0)
        if lines:
            last_printed = now
            with suppress(OSError):  # The work goes on even if nobody reads the output.
                print(*lines, sep="\n", file=sys.stderr)

    yield observe


@contextmanager
def _on_a_terminal(progress: _Progress) -> Iterator[Observer]:
    from rich.console import Console, Group
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    tally, waiting = "", list[str]()

    def footer() -> "RenderableType":
        # This runs in rich's thread, so it must not ask the scheduler anything.
        bar = Table.grid(padding=(0, 2))
        elapsed = f"{time.time() - progress.began:7.1f}s"
        bar.add_row(elapsed, ProgressBar(progress.total or None, progress.ended, width=20), tally)
        reasons = (Text(line, "dim", no_wrap=True, overflow="ellipsis") for line in waiting)
        return Group("", bar, *reasons)

    def observe(now: float, actions: Sequence[Action]) -> None:
        nonlocal tally, waiting
        lines = [Text(line, style) for line, style in progress.lines(now, actions)]
        tally, waiting = progress.tally(), progress.reasons()
        if lines:
            with suppress(OSError):
                live.console.print(Group(*lines), soft_wrap=True)

    live = Live(console=Console(stderr=True), get_renderable=footer, transient=True)
    live.start()
    try:
        yield observe
    finally:
        with suppress(OSError):  # After a hang-up, there is no terminal to restore.
            live.stop()
