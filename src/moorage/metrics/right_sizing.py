"""Compares what work used with what it requested, and suggests what it should request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import ceil, isnan
from typing import NamedTuple

import numpy as np

from moorage.model.attempt import Kind, State
from moorage.model.history import History
from moorage.model.identity import PartId
from moorage.model.outcome import Request, Sizing
from moorage.model.resources import MILLI

SHORTEST_TELLING = 1.0
"""An attempt of fewer seconds says more about starting a process than about its cores."""

_HEADROOM = 1.25
_NOISE_FACTOR = 0.95
_NOTABLE_THROTTLING = 0.1
_SMALL_STEP, _LARGE_STEP, _LARGE_SIZE = 2**24, 2**28, 2**30
_INFORMATIVE_STATES = (State.SUCCEEDED, State.TIMED_OUT)


class _Row(NamedTuple):
    """One attempt. Amounts are for one member, and NaN if they were not measured."""

    state: str
    members: int
    runtime: float
    cpu: float
    memory: int
    cpu_seconds: float
    peak_memory: float
    throttled_seconds: float


def sizings(history: History, *, real_cores: bool = True) -> dict[str, Sizing]:
    """Return the sizing of each piece of work.

    Use is measured in real cores, so `cpu` is suggested only if requests are in real cores too.
    """
    measured = np.isfinite(history.cpu_seconds) | np.isfinite(history.peak_memory)
    groups = defaultdict(list)
    for name, row in _rows(history.select(measured & np.isfinite(history.runtime))):
        groups[name].append(row)
    found = {name: _sizing(rows, real_cores) for name, rows in groups.items()}
    return dict(sorted(found.items(), key=lambda item: -(item[1].cpu_seconds or 0)))


def _rows(history: History) -> Iterator[tuple[str, _Row]]:
    """Yield each attempt under the name of its entry in the workload file."""
    count = history.count
    rows = zip(
        history.state.tolist(),
        count.tolist(),
        history.runtime.tolist(),
        (history.cpu / count / MILLI).tolist(),
        (history.memory // count).tolist(),
        (history.cpu_seconds / count).tolist(),
        history.peak_memory.tolist(),
        (history.throttled_seconds / count).tolist(),
        strict=True,
    )
    for kind, name, row in zip(history.kind.tolist(), history.name.tolist(), rows, strict=True):
        entry = name if kind == Kind.TASK else str(PartId.parse(name)._replace(index=None))
        yield entry, _Row(*row)


def _sizing(rows: list[_Row], real_cores: bool) -> Sizing:
    # If all attempts are short, only the longest gives a meaningful mean.
    seconds = max(row.runtime for row in rows)
    long_enough = [row for row in rows if row.runtime >= min(seconds, SHORTEST_TELLING)]
    cores = _most(row.cpu_seconds / row.runtime for row in long_enough if row.runtime)
    peak = _most(row.peak_memory for row in rows)
    return Sizing(
        attempts=len(rows),
        seconds=seconds,
        requested=Request(max(row.cpu for row in rows), max(row.memory for row in rows) or None),
        used=Request(cores, None if peak is None else int(peak)),
        suggested=Request(
            max(filter(None, map(_enough_cores, rows)), default=None) if real_cores else None,
            max(filter(None, map(_enough_memory, rows)), default=None),
        ),
        cpu_seconds=_total(row.cpu_seconds * row.members for row in rows),
        throttled_seconds=_total(row.throttled_seconds * row.members for row in rows),
        out_of_memory=any(row.state == State.OUT_OF_MEMORY for row in rows),
    )


def _enough_cores(row: _Row) -> float | None:
    """Return the cores that were used or throttled: in tenths, or above one in whole cores."""
    if (
        row.state not in _INFORMATIVE_STATES
        or row.runtime < SHORTEST_TELLING
        or isnan(row.cpu_seconds)
    ):
        return None
    throttled = 0 if isnan(row.throttled_seconds) else row.throttled_seconds / row.runtime
    wanted = _NOISE_FACTOR * (row.cpu_seconds / row.runtime + throttled)
    enough = float(ceil(wanted)) if wanted > 1 else max(ceil(wanted * 10), 1) / 10
    # A smaller request would throttle the work even more.
    return max(enough, row.cpu) if throttled > _NOTABLE_THROTTLING else enough


def _enough_memory(row: _Row) -> int | None:
    if isnan(row.peak_memory):
        return None
    if row.state == State.OUT_OF_MEMORY:
        # How much more it wanted is unknown.
        return _round_size(2 * max(row.memory, row.peak_memory))
    if row.state not in _INFORMATIVE_STATES:
        return None
    enough = _round_size(_HEADROOM * row.peak_memory)
    # The page cache fills a limit without needing it, so a limit that was enough is not raised.
    return min(enough, row.memory) if row.peak_memory * _NOISE_FACTOR <= row.memory > 0 else enough


def _round_size(size: float) -> int:
    step = _SMALL_STEP if size <= _LARGE_SIZE else _LARGE_STEP
    return max(ceil(size / step), 1) * step


def _most(values: Iterable[float]) -> float | None:
    return max((value for value in values if not isnan(value)), default=None)


def _total(values: Iterable[float]) -> float | None:
    known = [value for value in values if not isnan(value)]
    return sum(known) if known else None
