"""Makes a history of the runs that started, from an export's columns.

sacct prints local times without a zone, so they jump by an hour twice a year. Elapsed does not, so
the jobs that ran through a change of the clocks show when it was, and it is undone.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from moorage.files.diagnostics import shown
from moorage.history.job_log import REPEATED, Log, repeated
from moorage.model.attempt import Kind, State
from moorage.model.errors import InputError
from moorage.model.history import Calendar, Floats, History, Ints, Labels, Mask, unmeasured
from moorage.model.queue_policy import HOUR
from moorage.model.wording import duration, plural, some
from moorage.slurm.accounting import cells
from moorage.slurm.accounting.cells import EXPORT_AGAIN, TIMES
from moorage.slurm.accounting.columns import Columns
from moorage.slurm.accounting.tres import NO_NODES, allocations_of, nodes_of
from moorage.slurm.states import OF_RUN

_HOUR, _DAY = 3_600, 86_400
_SLACK = 60
"""A spreadsheet may have cut off the seconds."""
_LIKELY_HOURS = (2, 3, 1, 0, 4)
_FIRST_SUNDAY = 3
"""The first Sunday's number among the days since 1970."""
_MOST_TRIED = 10

_MOST_NAMED = 5
_CORES_CUT = "AllocTRES cut short"
_GPU_TYPE = re.compile(r"gres/gpu:([^=,\0]+)=")
_NUMBER = re.compile(r"[0-9]{1,18}")
_RUNS_AGAIN = ("REQUEUE", "PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "RESIZING", "SPECIAL_EXIT")
_ENDED_OR_NOT = (State.SUCCEEDED.value, State.RUNNING.value)
_SPOILED_BY_A_CUT = (
    *("User", "Account", "Partition", "QOS", "AllocTRES", "ReqTRES", "ReqMem", "AllocGRES"),
    *("ReqGRES", "NodeList"),
)


def log_of(columns: Columns) -> Log:
    words, codes = columns.parsed(lambda text: cells.state(text or "COMPLETED"), "State")
    states = Labels(codes, words)
    history = _history(columns, states)
    cluster, elsewhere = _main_cluster(columns)
    kept, dropped = np.ones(len(columns), dtype=np.bool_), Counter[str]()
    for reason, faulty in (elsewhere | _unusable_rows(columns, history, states)).items():
        dropped[reason] = int((kept & faulty).sum())
        kept &= ~faulty
    again = repeated(history, among=kept)
    dropped[REPEATED] = int(again.sum())
    rows = np.flatnonzero(kept & ~again)
    if columns.by_end:
        rows = _as_submitted(history, rows)
    if dropped[_CORES_CUT] and not len(rows):
        cause = "sacct has cut AllocTRES short, so no cores are known. With -P it cuts nothing."
        raise InputError.of(cause, EXPORT_AGAIN, columns.source.at())
    _note_gaps(columns)
    _note_never_started(columns, history, kept)
    columns.texts.clear()  # The rows that stay are about to be copied.
    columns.times.clear()
    history = history.select(rows)
    history = _numbered(_in_order(columns, history), states[rows])
    assumed, for_replay = tuple(columns.assumptions), tuple(columns.replay_assumptions)
    return Log(history, dict(+dropped), assumed, for_replay, slurm_cluster=cluster)


def _history(columns: Columns, states: Labels) -> History:
    """Make a history of every row, usable or not."""
    rows, times, held = len(columns), times_of(columns), allocations_of(columns)
    # The rows of an unknown state are dropped.
    known = (OF_RUN.get(word, State.LOST).value for word in states.values)
    state = Labels.of(known)[states.codes]
    if "State" not in columns.texts and "End" in columns.times:
        state = Labels(np.isnan(columns.times["End"]).astype(np.int64), _ENDED_OR_NOT)
    exit_code = columns.numbers(cells.exit_code, "ExitCode")
    # The JSON of 22.05 gives every job that failed the code 0.
    exit_code[(exit_code == 0) & state.equal(State.FAILED)] = np.nan
    return History(
        kind=Labels.repeat(Kind.JOB.value, rows),
        name=columns.text("JobID"),
        job_name=columns.texts.get("JobName"),
        user=columns.text("User", "UID"),
        submit=times.submit,
        eligible=times.eligible,
        start=times.start,
        end=np.where(state.equal(State.RUNNING), np.nan, times.start + times.runtime),
        runtime=times.runtime,
        cpu=held.cpu,
        memory=held.memory,
        resources=held.resources,
        count=held.count,
        nodes=nodes_of(columns.text("NodeList")),
        state=state,
        exit_code=exit_code,
        id=held.count,  # Both are numbered once it is known which rows stay.
        attempt=held.count,
        time_limit=_time_limits(columns, times.runtime),
        critical_path=np.broadcast_to(np.nan, rows),
        **unmeasured(rows),
        partition=columns.text("Partition"),
        account=columns.text("Account"),
        qos=columns.text("QOS"),
        cluster_cpu=0,
        calendar=times.calendar,
        excerpt=True,
    )


def _time_limits(columns: Columns, runtime: Floats) -> Floats:
    if columns.texts.keys() & {"TimelimitRaw", "Timelimit"}:
        return columns.numbers(cells.time_limit, "TimelimitRaw", "Timelimit")
    columns.assume(
        "it has no Timelimit column, so each job's runtime stands in for its limit. Backfilling"
        " then knows when every job will end, which no real scheduler does.",
        for_replay=True,
    )
    return np.maximum(runtime, 1)


def _main_cluster(columns: Columns) -> tuple[str, dict[str, Mask]]:
    """Return the cluster with the most rows, and the rows of others, which had other queues."""
    column = columns.text("Cluster")
    if not len(columns):
        return "", {}
    main = column.values[int(np.bincount(column.codes).argmax())]
    others = [name for name in column.values if name not in (main, "")]
    if others:
        columns.assume(
            f"only cluster {shown(main)} is read, which has the most jobs. Export another by"
            f" itself, with sacct -M: {some(map(shown, others))}."
        )
    return main, {"on another cluster": column.where(set(others).__contains__)}


def _unusable_rows(columns: Columns, history: History, states: Labels) -> dict[str, Mask]:
    """Return the unusable rows by reason. A row is dropped for the first reason that it has."""
    # Old releases, and jobcomp, give a job that never ran a start that is equal to its end.
    unplaced = columns.text("NodeList").where(NO_NODES.__contains__)
    if "NodeList" not in columns.texts:
        unplaced = history.state.equal(State.CANCELLED)
    never_started = np.isnan(history.start) | (unplaced & ~(history.runtime > 0))
    unknown = [word for word in states.values if word not in OF_RUN]
    return {
        **{f"unknown state {shown(word)}": states.equal(word) for word in unknown[:_MOST_NAMED]},
        "unknown state": states.where(set(unknown).__contains__),
        "still waiting": history.state.equal(State.WAITING),
        "never started": never_started,
        "no runtime": ~((history.runtime >= 0) | history.state.equal(State.RUNNING)),
        "no submit time": np.isnan(history.submit),
        _CORES_CUT: (history.cpu <= 0) & _is_cut(columns, "AllocTRES", "ReqTRES"),
        "no processors": history.cpu <= 0,
    }


def _is_cut(columns: Columns, *names: str) -> Mask:
    return columns.text(*names).where(lambda text: text.endswith("+"))


def _note_never_started(columns: Columns, history: History, kept: Mask) -> None:
    """Note the waits of the jobs that never started, if they are a notable part of all waiting."""
    never_started = ~kept & ~(history.runtime > 0) & ~np.isnan(history.eligible)
    if not never_started.any():
        return
    left = np.fmin(columns.times.get("End", history.start)[never_started], history.latest)
    waits = np.maximum(left - history.eligible[never_started], 0.0)
    if waits.max() >= HOUR and 20 * waits.sum() > (history.start - history.eligible).sum(
        where=kept
    ):
        columns.assume(
            f"no figure counts {plural(len(waits), 'job')} that never started, after "
            f"{duration(float(waits.mean()))} in the queue on average."
        )


def _as_submitted(history: History, rows: Ints) -> Ints:
    """Sort rows by submission, or a replay would take one second's jobs in order of their ends."""
    parts = [[*map(int, _NUMBER.findall(name)), 0, 0][:2] for name in history.name.values]
    number, index = np.array(parts, dtype=np.int64).reshape(-1, 2)[history.name.codes[rows]].T
    return rows[np.lexsort((index, number, history.submit[rows]))]


def _note_gaps(columns: Columns) -> None:
    if not columns.texts.keys() & {"User", "UID"}:
        columns.assume("it has no User column, so all jobs count as one user's.")
    if "Eligible" not in columns.times:
        columns.assume("it has no Eligible column, so holds and dependencies count as waiting.")
    texts = ((name, "\0".join([*columns.text(name).values, ""])) for name in _SPOILED_BY_A_CUT)
    if cut := [name for name, text in texts if "+\0" in text]:
        columns.assume(
            f"sacct cut values of {', '.join(cut)} short, and what it cut off is unknown."
            " With -P it cuts nothing."
        )
    if len(types := sorted({*_GPU_TYPE.findall("\0".join(columns.text("AllocTRES").values))})) > 1:
        sentence = f"its types of GPU ({some(map(shown, types))}) count as one in a replay."
        columns.assume(sentence, for_replay=True)


def _in_order(columns: Columns, history: History) -> History:
    if early := int((history.start < history.submit).sum()):
        columns.assume(f"Start is before Submit for {plural(early, 'job')}, taken as no wait.")
    submit = np.minimum(history.submit, history.start)
    held = {name: amounts for name, amounts in history.resources.items() if amounts.any()}
    eligible = np.clip(history.eligible, submit, history.start)
    return replace(history, submit=submit, eligible=eligible, resources=held)


def _numbered(history: History, states: Labels) -> History:
    """Number jobs and attempts. An id repeats after a requeue, but also when ids wrap around."""
    order = np.lexsort((history.start, history.name.codes))
    name, user = history.name.codes[order], history.user.codes[order]
    unfinished = states.where(lambda word: word.startswith(_RUNS_AGAIN))[order]
    first = np.ones(len(order), dtype=np.bool_)
    first[1:] = ~(unfinished[:-1] & (name[1:] == name[:-1]) & (user[1:] == user[:-1]))
    ids, attempts = np.empty_like(order), np.empty_like(order)
    ids[order] = np.cumsum(first)
    attempts[order] = np.arange(len(order)) - np.flatnonzero(first)[ids[order] - 1] + 1
    return replace(history, id=ids, attempt=attempts)


@dataclass(frozen=True)
class Times:
    """When each job waited and ran, on one steady clock."""

    submit: Floats
    eligible: Floats
    start: Floats
    runtime: Floats
    calendar: Calendar = field(default_factory=Calendar)


def times_of(columns: Columns) -> Times:
    absent = np.full(len(columns), np.nan)
    submit, eligible, start, end = (columns.times.get(name, absent).copy() for name in TIMES)
    submit = np.where(np.isnan(submit), eligible, submit)
    eligible = np.where(np.isnan(eligible), submit, eligible)
    elapsed = _elapsed(columns, end - start)
    times = Times(submit, eligible, start, np.where(np.isnan(elapsed), end - start, elapsed))
    _note_lost_seconds(columns, times)
    excess = end - start - elapsed
    # The latest first, so that the readings before it are still as they were printed.
    changes = [] if columns.unix else sorted(_clock_changes(start, end, excess), reverse=True)
    for at, step in changes:
        excess[(abs(excess - step) <= _SLACK) & (start < at) & (end >= at + step)] = np.nan
        _undo_clock_change(times, at, step, steady_past=(abs(excess) <= _SLACK) & (end >= at))
    if changes:
        days = ", ".join(f"{datetime.fromtimestamp(at, UTC):%F}" for at, _ in reversed(changes))
        columns.assume(f"Elapsed shows that the clocks changed on {days}, which is allowed for.")
    if paused := int((abs(excess) > _SLACK).sum()):
        columns.assume(
            f"for {plural(paused, 'job')}, as for one that was suspended, Elapsed is not the time"
            " from Start to End. It is taken as the runtime."
        )
    return replace(times, calendar=Calendar(naive=not columns.unix, changes=tuple(changes[::-1])))


def _elapsed(columns: Columns, spans: Floats) -> Floats:
    """Return Elapsed, or NaN where fixed width or a spreadsheet has spoiled it and End must do."""

    def parse(text: str) -> float:
        return np.nan if text.endswith("+") else cells.seconds(text)

    elapsed = columns.numbers(parse, "ElapsedRaw", "Elapsed")
    column = columns.text("ElapsedRaw", "Elapsed")
    # sacct writes hours, minutes and seconds. Of two parts, we cannot know which one is gone.
    shortened = column.where(lambda text: text.count(":") == 1)
    return np.where(shortened & ~np.isnan(spans), np.nan, elapsed)


def _note_lost_seconds(columns: Columns, times: Times) -> None:
    known = np.concatenate([times.submit, times.start])
    known = known[~np.isnan(known)]
    if len(known) >= 10 and not (known % 60).any():
        columns.assume("its times have no seconds, so each wait may be off by up to a minute.")


def _clock_changes(start: Floats, end: Floats, excess: Floats) -> Iterator[tuple[float, int]]:
    """Yield each change of the clocks: what they read then, and how far they were put forward."""
    steady = abs(excess) <= _SLACK
    for step in (_HOUR, -_HOUR):
        through = abs(excess - step) <= _SLACK
        starts, latest = start[through], end[through] - step
        while starts.size:
            together = starts <= latest.min()
            together[latest.argmin()] = True
            for at in _likely_moments(starts[together].max(), latest.min()):
                # One job may have been suspended for an hour. A change of the clock spares none.
                if not (steady & (start < min(at, at + step)) & (end >= at)).any():
                    yield at, step
                    break
            starts, latest = starts[~together], latest[~together]


def _likely_moments(after: float, until: float) -> list[float]:
    """List likely moments for a change: on the hour, at night, and first those on a Sunday."""
    days = range(int(after // _DAY), int(min(until, after + 366 * _DAY) // _DAY) + 1)
    ordered = sorted(days, key=lambda day: day % 7 != _FIRST_SUNDAY)
    moments = (day * _DAY + hour * _HOUR for day in ordered for hour in _LIKELY_HOURS)
    return [float(moment) for moment in moments if after < moment <= until][:_MOST_TRIED]


def _undo_clock_change(times: Times, at: float, step: int, steady_past: Mask) -> None:
    """Take a change of the clocks out of the times.

    When clocks go back, an hour comes twice, and the order of a job's times tells which is meant.
    """
    moments = (times.start, times.eligible, times.submit)
    start_twice, *others_twice = ((at + step <= column) & (column < at) for column in moments)
    second = start_twice & (steady_past | (times.start < times.eligible))
    for column in moments:
        column[column >= at] -= step
    times.start[second] -= step
    for column, following, twice in zip(moments[1:], moments, others_twice, strict=False):
        column[twice & (column - step <= following)] -= step
