"""What the reader of a job log or a history gives, and how several become one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from moorage.model.history import History, Ints, Labels


@dataclass(frozen=True)
class Log:
    history: History
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many rows could not be used, by reason."""
    assumptions: tuple[str, ...] = ()
    """Sentences on what the file left open, and how it was read."""
    size_estimate: str = ""
    """The sentence that says so, if `join` had to estimate the cluster's size."""
    slurm_cluster: str | None = None
    """None unless this is Slurm's record. Then the cluster's name, or empty if it gives none."""


def join(logs: Sequence[Log]) -> Log:
    """Their rows one after another, on the largest of their machines."""
    if len(logs) == 1:
        return logs[0]
    parts = [log.history for log in logs]
    columns: dict[str, Any] = {
        "id": _distinct_ids(parts),
        "resources": _resources(parts),
        "job_name": _labels([part.title for part in parts]),
        "cluster_cpu": max(part.cluster_cpu for part in parts),
    }
    for name in {column.name for column in fields(History)} - columns.keys():
        pieces = [getattr(part, name) for part in parts]
        columns[name] = _labels(pieces) if isinstance(pieces[0], Labels) else np.concatenate(pieces)
    dropped = sum((Counter(log.dropped) for log in logs), Counter[str]())
    assumptions = dict.fromkeys(each for log in logs for each in log.assumptions)
    return Log(History(**columns), dict(dropped), tuple(assumptions))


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
