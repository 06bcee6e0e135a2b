"""Gets the history for `score` and `advise` from files, from the server or from Slurm."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.cli import inputs
from moorage.cli.exit_status import tell
from moorage.files.diagnostics import quoted
from moorage.files.quantities import Bound, bound_of
from moorage.model.advice import Advice
from moorage.model.errors import InputError
from moorage.model.history import History
from moorage.model.wording import duration
from moorage.model.workload import Workload
from moorage.slurm.commands import SlurmError, require
from moorage.slurm.fetch import SiteExport, checked_diff

_DEFAULT_PERIOD = timedelta(days=90)
"""How much of its history Slurm is asked for without --since."""
_SLACK = 60
"""Extra seconds to ask for, since sacct counts back from its call, after the period is fixed."""


@dataclass
class HistorySource:
    """The source of a history, as the files and flags of a command name it."""

    files: Sequence[str]
    home: Path | None
    on: str | None
    since: str | None
    until: str | None
    _export: SiteExport | None = None
    _fetched_at: float | None = None
    _remembered_since: float | None = None
    """The time from which a server that watches Slurm knows every job."""

    @contextmanager
    def paths(self, *, to_replay: bool = False) -> Iterator[Sequence[str]]:
        """Yield the files to read, which may last only as long as the block."""
        since, until = bound_of("--since", self.since), bound_of("--until", self.until)
        if self.home and self.on:
            raise InputError.of("--home and --on slurm each name a history.", "Leave out one.")
        if not self.on:
            with _files_or_history(self.files, self.home, _dates(since, until)) as found:
                sources, self._remembered_since = found
                yield sources
            return

        self._fetched_at = now = time.time()
        latest = max(_seconds_ago(until or timedelta(), now), 0.0)
        earliest = (
            latest + _DEFAULT_PERIOD.total_seconds() if since is None else _seconds_ago(since, now)
        )
        if earliest <= latest:
            which = "is not before --until" if latest else "is no time in the past"
            cause = f"--since is {quoted(self.since or '')}, which {which}."
            raise InputError.of(cause, "Write it as in 30d, or as in 2025-06-01.")
        with _fetch_from_slurm(self.files, earliest, latest, to_replay=to_replay) as fetched:
            self._export, sources = fetched
            yield sources

    def dated(self, workload: Workload) -> Workload:
        """Let Slurm's history end when it was fetched, even if nothing has run of late."""
        if self._fetched_at is None or workload.log is None:
            return workload
        return replace(workload, log=replace(workload.log, exported_at=self._fetched_at))

    def since_for(self, workload: Workload) -> str | datetime | None:
        """Return `--since`, or the time at which the fetch or the server cut Slurm's history."""
        if self._remembered_since is not None and workload.log is not None:
            return self._within_memory(self._remembered_since, workload.log)
        if self.since is not None or self._fetched_at is None or workload.log is None:
            return self.since
        now, until = self._fetched_at, bound_of("--until", self.until) or timedelta()
        began = now - max(_seconds_ago(until, now), 0.0) - _DEFAULT_PERIOD.total_seconds()
        return datetime.fromtimestamp(began, UTC) if (workload.log.start < began).any() else None

    def _within_memory(self, remembered: float, log: History) -> str | datetime | None:
        """Limit the period to what the server knows. Before that, it has only a few long jobs."""
        since, earliest = bound_of("--since", self.since), float(log.start.min(initial=remembered))
        if isinstance(since, datetime):
            earliest = since.timestamp()
        elif since is not None:
            earliest = max(earliest, log.latest - since.total_seconds())
        if earliest >= remembered:
            return self.since
        began = datetime.fromtimestamp(remembered, UTC)
        known = f"The server knows Slurm's jobs only since {began.astimezone():%F %T %Z}."
        remedy = "With --on slurm, the accounting database is asked for earlier ones."
        until = bound_of("--until", self.until) or timedelta()
        if _seconds_ago(until, log.latest) >= log.latest - remembered:
            raise InputError.of(known, remedy)
        tell(f"{known} {remedy}")
        return began

    def completed(self, advice: Advice) -> Advice:
        """Add a diff of slurm.conf to the advice, if the history came from Slurm itself."""
        if not ((export := self._export) and advice.changes and advice.in_slurm_conf):
            return advice
        if export.conf is None:
            cause = "slurm.conf cannot be read here. Set SLURM_CONF to it."
            tell(f"warning: There is no diff, as {cause}")
            return advice
        lines = [edit.new for edit in advice.changes if edit.new]
        try:
            return replace(advice, diff=checked_diff(export.conf, export.name, lines))
        except (SlurmError, InputError, OSError) as error:
            tell(f"warning: There is no diff, and Slurm has not passed the lines. {error}")
            return advice


@contextmanager
def _fetch_from_slurm(
    files: Sequence[str], earliest: float, latest: float, *, to_replay: bool
) -> Iterator[tuple[SiteExport, list[str]]]:
    """Yield files with the cluster's history and settings, followed by the user's own.

    The history is from `earliest` to `latest`, both in seconds ago.
    """
    require("scontrol", "sacct", *(["sacctmgr", "sinfo"] if to_replay else []))
    with TemporaryDirectory(prefix="moorage-") as name:
        folder = Path(name)
        with inputs.busy("Asking Slurm"):
            export = SiteExport.take()
            if not (history := export.history(folder, earliest + _SLACK, latest)):
                when = f"for the last {duration(earliest)}"
                when = f"from {duration(earliest)} to {duration(latest)} ago" if latest else when
                cause = f"Slurm has no job on record {when}."
                raise InputError.of(cause, "Give --since a longer time.")
            paths = [history, *export.site(folder), *(export.shares(folder) if to_replay else ())]
        if to_replay and export.conf:
            # The live settings override it, but only it has weights that priority/basic ignores.
            paths.insert(0, str(export.conf))
        yield export, [*paths, *files]


def _dates(since: Bound | None, until: Bound | None) -> dict[str, str]:
    """Return the bounds that the server can select by. A duration needs the history's true end."""
    bounds = {"since": since, "until": None if isinstance(since, timedelta) else until}
    dates = {key: bound for key, bound in bounds.items() if isinstance(bound, datetime)}
    return {key: f"{max(date.timestamp(), 0):f}" for key, date in dates.items()}


def _seconds_ago(bound: Bound, now: float) -> float:
    """Return how long ago a bound is, but no longer than Slurm can count."""
    ago = bound.total_seconds() if isinstance(bound, timedelta) else now - bound.timestamp()
    return min(ago, now / 2)


@contextmanager
def _files_or_history(
    files: Sequence[str], home: Path | None, dates: dict[str, str]
) -> Iterator[tuple[Sequence[str], float | None]]:
    """Yield the files, or if there are none, files with the server's history and setup.

    With them comes the time from which that history is complete, or None if all of it is.
    """
    if files:
        if home:
            raise InputError.of("--home is for the server's history.", "Leave out it or the files.")
        yield files, None
        return
    from moorage.cli.server_connection import client_for
    from moorage.server.client import NoServerError

    client = client_for(home)
    requests = {"history.csv": ("/v1/history", dates), "setup.yaml": ("/v1/setup", {})}
    with TemporaryDirectory(prefix="moorage-") as folder:
        paths = [Path(folder, name) for name in requests]
        for path in paths:
            try:
                with path.open("wb") as file:
                    file.writelines(client.stream(*requests[path.name]))
            except NoServerError as error:
                cause = str(error).partition("\n")[0]
                raise NoServerError(f"{cause}\nGive a FILE with a job log or a history.") from None
        with paths[0].open("rb") as history:
            if not (history.readline() and history.readline()):
                if dates:
                    raise InputError.of("No work ran on the server in that period.")
                raise InputError.of("The server has no history yet.", "Ask once work has started.")
        yield [str(path) for path in paths], client.get("/v1/server").get("history_since")
