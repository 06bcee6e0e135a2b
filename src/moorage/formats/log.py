"""What the reader of a job log or a history gives, and how several become one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from moorage.formats.cluster_size import estimated_cpu
from moorage.formats.complaints import shown
from moorage.formats.overlap import REPEATED, on_one_clock, repeated
from moorage.formats.selection import selected_period
from moorage.model.history import History, Ints, Labels
from moorage.model.period import Calendar
from moorage.model.queueing import DAY
from moorage.model.resources import CPU
from moorage.model.wording import amount, some


@dataclass(frozen=True)
class Log:
    history: History
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows could not be used, by reason."""
    assumptions: tuple[str, ...] = ()
    """Sentences on what the file left open, and how it was read."""
    replay_assumptions: tuple[str, ...] = ()
    """Likewise, those that only a replay rests on."""
    size_estimate: str = ""
    """The sentence that says so, if `join` had to estimate the cluster's size."""
    slurm_cluster: str | None = None
    """None unless this is Slurm's record. Then the cluster's name, or empty if it gives none."""


def join(logs: Sequence[Log]) -> Log:
    """Their rows one after another, on the largest of their machines, or else an estimated one."""
    log = logs[0] if len(logs) == 1 else _without_overlap(_chained(logs), logs)
    if period := selected_period(log.history):
        log = replace(log, history=replace(log.history, selected=period))
    if log.history.cluster_cpu or not (cpu := estimated_cpu(log.history)):
        return log
    sentence = (
        f"The log does not give its cluster's size, so that is estimated as {amount(CPU, cpu)},"
        " the most that it shows in use. Give the nodes, or --nodes, if there were more."
    )
    return replace(log, history=replace(log.history, cluster_cpu=cpu), size_estimate=sentence)


def _chained(logs: Sequence[Log]) -> Log:
    parts = [log.history for log in logs]
    named = any(part.job_name for part in parts)
    columns: dict[str, Any] = {
        "id": _distinct_ids(parts),
        "resources": _resources(parts),
        "job_name": _labels([part.title for part in parts]) if named else None,
        "cluster_cpu": max(part.cluster_cpu for part in parts),
        "calendar": _calendar(parts),
        "excerpt": all(part.excerpt for part in parts),
        "selected": None,
        "exported_at": None,
    }
    for name in {column.name for column in fields(History)} - columns.keys():
        pieces = [getattr(part, name) for part in parts]
        columns[name] = _labels(pieces) if isinstance(pieces[0], Labels) else np.concatenate(pieces)
    dropped = sum((Counter(log.dropped) for log in logs), Counter[str]())
    assumptions = dict.fromkeys(each for log in logs for each in log.assumptions)
    for_replay = dict.fromkeys(each for log in logs for each in log.replay_assumptions)
    return Log(History(**columns), dict(dropped), tuple(assumptions), tuple(for_replay))


def _without_overlap(whole: Log, logs: Sequence[Log]) -> Log:
    """Only Slurm's numbers tell that two rows are one run: any other log may count from 1."""
    of_slurm = np.array([log.slurm_cluster is not None for log in logs])
    if not of_slurm.any():
        return whole
    clusters = sorted({log.slurm_cluster for log in logs if log.slurm_cluster})
    if len(clusters) > 1:
        said = f"The logs of the clusters {some(map(shown, clusters))} are taken as one cluster's."
        return replace(whole, assumptions=(*whole.assumptions, said), slurm_cluster="")
    file = np.repeat(np.arange(len(logs)), [len(log.history) for log in logs])
    history = on_one_clock(whole.history, file, among=of_slurm[file])
    again = repeated(history, among=of_slurm[file])
    dropped = Counter(whole.dropped) + Counter({REPEATED: int(again.sum())})
    history = history.select(~again) if again.any() else history
    return replace(whole, history=history, dropped=dict(dropped), slurm_cluster="".join(clusters))


def _calendar(parts: Sequence[History]) -> Calendar:
    """The first log's, with the changes of the clock that any of them shows."""
    changes = {at // DAY: (at, step) for part in parts for at, step in part.calendar.changes}
    first = parts[0].calendar
    return replace(first, changes=tuple(sorted(changes.values()))) if first.naive else first


def _distinct_ids(parts: Sequence[History]) -> Ints:
    shifted, unused = [], 0
    for part in parts:
        ids = part.id + max(unused - int(part.id.min(initial=unused)), 0)
        unused = int(ids.max(initial=unused - 1)) + 1
        shifted.append(ids)
    return np.concatenate(shifted)


def _resources(parts: Sequence[History]) -> dict[str, Ints]:
    names = sorted({name for part in parts for name in part.resources})
    return {
        name: np.concatenate([part.resources.get(name, np.zeros_like(part.cpu)) for part in parts])
        for name in names
    }


def _labels(pieces: Sequence[Labels]) -> Labels:
    merged = Labels.of(value for piece in pieces for value in piece.values)
    starts = np.cumsum([0, *(len(piece.values) for piece in pieces[:-1])])
    codes = [piece.codes + start for piece, start in zip(pieces, starts, strict=True)]
    return merged[np.concatenate(codes)]
