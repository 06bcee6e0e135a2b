"""Scores the parts of a history: periods, groups of jobs, and the availability of services.

It also compares the waits in two schedules. Every result stays small however long the history is.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, pairwise

import numpy as np

from moorage.metrics.runs import Runs, grouped_order, only, ran
from moorage.metrics.scorecard import Scorer
from moorage.metrics.windows import Spans, Windows
from moorage.model.attempt import Kind, State
from moorage.model.history import Floats, History, Interval, Ints, Labels, Mask
from moorage.model.identity import PartId
from moorage.model.outcome import Availability, Breakdown, Group, Period, WaitChange, WaitChanges
from moorage.model.policy import Scoring
from moorage.model.resources import CPU, GPU, MILLI
from moorage.model.wording import number

MOST_PERIODS = 100
MOST_LISTED = 50
"""This many groups are listed for their core time, and as many for GPU time and for waits."""
_MOST_SIZES = 8
_ROUND_COUNTS = (1, 2, 3, 7, 14, 30)
_MOST_USERS_EACH_WAY = 20


def breakdown(
    history: History,
    capacity: Mapping[str, int],
    scoring: Scoring,
    partitions: Mapping[str, Mapping[str, int]],
    period: Interval | None = None,
) -> Breakdown:
    """Score a history's parts. `partitions` has the capacity of those whose nodes are known."""
    whole = Scorer.over(history, capacity, scoring, period)
    accounts = replace(whole, charges_services=True)
    work = whole.holdings.work
    bands = sizes(history.cpu, int(history.cpu[work].max(initial=0)))
    by_size = zip(bands.values, _rows_by_code(bands.codes, len(bands.values)), strict=True)
    by_class = [(term, np.flatnonzero(members)) for term, members in whole.classes.items()]

    def scored(name: str, rows: Ints) -> Iterator[Group]:
        if work[rows].any():
            yield _group(whole.part(rows[work[rows]]), name)

    return Breakdown(
        over_time=tuple(_periods(whole, period or history.selected)),
        by_user=tuple(_groups(accounts, history.user, {})),
        by_account=tuple(_groups(accounts, history.account, {})),
        by_partition=tuple(_groups(accounts, history.partition, partitions)),
        by_size=tuple(group for each in by_size for group in scored(*each)),
        by_class=tuple(group for each in by_class for group in scored(*each)),
    )


def _group(part: Scorer, name: str | None, members: int = 1) -> Group:
    card = part.card(busy_counts=False)
    return Group(card.jobs, card.metrics, card.efficiency, name, members)


def _groups(
    whole: Scorer, labels: Labels, capacities: Mapping[str, Mapping[str, int]]
) -> Iterator[Group]:
    """Score each label's jobs, most core time first. There are no groups if no job has a label."""
    held, work = whole.holdings, np.flatnonzero(whole.charged)
    codes, kinds = labels.codes[work], len(labels.values)
    present = np.flatnonzero(np.bincount(codes))
    if not any(labels.values[code] for code in present.tolist()):
        return
    used = [
        np.bincount(codes, (held.amounts[name] * held.seconds)[work], kinds).astype(np.float64)
        for name in (CPU, GPU)
        if name in held.amounts
    ]
    waited = np.bincount(labels.codes[whole.runs.row], whole.runs.wait, kinds).astype(np.float64)
    listed = _leading(present, [*used, waited])
    place = np.full(kinds, len(listed))
    place[listed] = np.arange(len(listed))
    *own, others = _rows_by_code(place[codes], len(listed) + 1)
    for code, rows in zip(listed.tolist(), own, strict=True):
        name = labels.values[code]
        part = replace(whole.part(work[rows]), capacity=capacities.get(name, whole.capacity))
        yield _group(part, name)
    if len(others):
        yield _group(whole.part(work[others]), None, len(present) - len(listed))


def _leading(codes: Ints, measures: Sequence[Floats]) -> Ints:
    """Return the codes that lead by any of the measures, in the order of the first measure."""
    by_use, *others = (codes[np.argsort(-each[codes], kind="stable")] for each in measures)
    if len(codes) <= 2 * MOST_LISTED:
        return by_use
    return by_use[np.isin(by_use, [each[:MOST_LISTED] for each in (by_use, *others)])]


def _periods(whole: Scorer, scored: Interval | None) -> Iterator[Period]:
    if not len(whole.runs):
        return
    history = whole.history
    cuts, edges = _cuts(whole, scored)
    tallies = whole.tallies(Windows(whole.runs, whole.scoring, whole.origin, cuts))
    work = np.flatnonzero(whole.holdings.work)
    period = np.searchsorted(edges[1:-1], np.fmin(history.submit, history.start)[work], "right")
    rows_of, busy = _rows_by_code(period, len(cuts) - 1), _busy(whole, edges)
    for index, (since, until) in enumerate(pairwise(cuts.tolist())):
        part = whole.part(work[rows_of[index]])
        used = {name: shares[index] for name, shares in busy.items()}
        figures = part.metrics(used)
        waits = {term: tally.mean(since, until) for term, tally in tallies.items()}
        efficiency = part.efficiency(figures.utilization, waits)
        yield Period(part.jobs, figures, efficiency, float(edges[index]), float(edges[index + 1]))


def _cuts(whole: Scorer, scored: Interval | None) -> tuple[Floats, Floats]:
    """Return the edges of the periods, both in windows and on the history's clock."""
    window, first, held = whole.scoring.window, whole.first_window, whole.holdings
    if scored is None:
        last = float(np.nanmax((held.start + held.seconds)[~held.services]))
        scored = Interval(float(np.nanmin(held.start)) if first else whole.origin, last)
    last_start = math.floor((whole.runs.start.max() - whole.origin) / window)
    windows = max(math.ceil((scored.until - whole.origin) / window), last_start + 1)
    windows = int(min(windows, whole.last_window)) - first
    longer = (_ROUND_COUNTS[-1] * 2**power for power in count(1))
    step = next(n for ns in (_ROUND_COUNTS, longer) for n in ns if n * MOST_PERIODS >= windows)
    cuts = first + np.arange(math.ceil(windows / step) + 1.0) * step
    return cuts, np.clip(whole.origin + cuts * window, scored.since, scored.until)


def _busy(whole: Scorer, edges: Floats) -> dict[str, list[float | None]]:
    """Return each resource's utilization in each period. The last periods may have no length."""
    held, distinct = whole.holdings, np.unique(edges)
    unknown: list[float | None] = [None] * len(edges)
    busy = dict.fromkeys(held.resources(whole.capacity), unknown)
    if len(distinct) > 1:
        start = np.nan_to_num(held.start)
        spans = Spans(distinct, start, start + held.seconds)
        for name in filter(whole.capacity.get, busy):
            # Whole numbers add up exactly, so an idle period comes to 0 and not to nearly that.
            amounts = held.amounts.get(name, np.zeros(len(start))).astype(np.float64)
            busy[name] = [*(spans.level(amounts) / whole.capacity[name]).tolist(), *unknown]
    return busy


def changes(before: History, after: History) -> WaitChanges:
    """Return who waits less and who waits more in the second of two schedules."""
    pair = only(before, also_ran(before, after)), only(after, also_ran(after, before))
    sides = [(history, Runs.of(history)) for history in pair]
    largest = max(int(runs.cpu.max(initial=0)) for _, runs in sides)

    def by(labels_of: Callable[[History], Labels]) -> list[WaitChange]:
        old, new = (mean_waits(labels_of(history), runs) for history, runs in sides)
        return [WaitChange(name, *old[name], new[name][1]) for name in old if name in new]

    users = by(lambda history: history.user)
    users.sort(key=lambda each: each.jobs * (each.after - each.before))
    better = [each for each in users if each.after < each.before]
    worse = [each for each in users if each.after > each.before]
    return WaitChanges(
        sizes=tuple(by(lambda history: sizes(history.cpu, largest))),
        users=(*better[:_MOST_USERS_EACH_WAY], *worse[-_MOST_USERS_EACH_WAY:]),
        users_better=len(better),
        users_worse=len(worse),
    )


def mean_waits(labels: Labels, runs: Runs) -> dict[str, tuple[int, float]]:
    """Return the number of attempts and their mean wait, for each label of a history's rows."""
    codes = labels.codes[runs.row]
    counts, totals = np.bincount(codes).tolist(), np.bincount(codes, runs.wait).tolist()
    return {labels.values[code]: (n, totals[code] / n) for code, n in enumerate(counts) if n}


def sizes(cpu: Ints, largest: int) -> Labels:
    """Label jobs by bands of cores, as in `5-16`. Bands grow just fast enough to stay few."""
    factor = next(f for f in (2, 4, 16, 2**10) if f ** (_MOST_SIZES - 1) * MILLI >= largest)
    tops = [1]
    while tops[-1] * MILLI < largest:
        tops.append(min(tops[-1] * factor, -(-largest // MILLI)))
    codes = np.searchsorted(np.array(tops[:-1], dtype=np.float64) * MILLI, cpu)
    names = [number(b) if b == a + 1 else f"{number(a + 1)}-{number(b)}" for a, b in pairwise(tops)]
    return Labels(codes, ["1", *names])


def _rows_by_code(codes: Ints, count: int) -> list[Ints]:
    """Return, for each code below `count`, the rows that have it, in order."""
    return np.split(grouped_order(codes), np.cumsum(np.bincount(codes, minlength=count))[:-1])


def also_ran(history: History, other: History) -> Mask:
    """Select the rows that ran, of the jobs that also ran in the other history."""
    found = np.zeros(len(other.name.values), dtype=np.bool_)
    found[other.name.codes[ran(other)]] = True
    if history.name.values is other.name.values:
        return ran(history) & found[history.name.codes]
    names = {other.name.values[code] for code in np.flatnonzero(found).tolist()}
    return ran(history) & history.name.where(names.__contains__)


def availability(history: History, end: float) -> dict[str, Availability]:
    """Return the availability of each service that was due before the run ended."""
    attempts = history.select(history.kind.equal(Kind.SERVICE) & ~np.isnan(history.eligible))
    rows: dict[str, list[int]] = defaultdict(list)
    for row, name in enumerate(attempts.name.tolist()):
        rows[PartId.parse(name).work].append(row)
    services = ((name, attempts.select(np.array(own))) for name, own in rows.items())
    return {
        name: _service_availability(own, end) for name, own in services if own.eligible.min() < end
    }


def _service_availability(attempts: History, end: float) -> Availability:
    due, replicas = attempts.eligible.min(), len(np.unique(attempts.name.codes))
    ran = attempts.select(~np.isnan(attempts.start))
    times = np.unique([due, *ran.start, *ran.end, end])
    begun = np.searchsorted(np.sort(ran.start), times[:-1], side="right")
    ended = np.searchsorted(np.sort(ran.end), times[:-1], side="right")
    share, lengths = (begun - ended) / replicas, np.diff(times)
    return Availability(
        mean=float(np.average(share, weights=lengths)),
        lowest=float(share.min()),
        down_seconds=float(lengths[share == 0].sum()),
        at_end=int(ran.state.equal(State.SUCCEEDED).sum()) / replicas,
    )
