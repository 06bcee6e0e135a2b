"""All metrics of a history, and its efficiency score."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from moorage.efficiency.holdings import Holdings, Shares
from moorage.efficiency.metrics import metrics
from moorage.efficiency.runs import Runs, ran
from moorage.efficiency.site_terms import site_terms
from moorage.efficiency.windows import Tally, Windows
from moorage.model.history import History, Ints, Mask
from moorage.model.period import Interval
from moorage.model.resources import CPU
from moorage.model.scorecard import Efficiency, Metrics, Scorecard
from moorage.model.scoring import CLASS_WAIT, Scoring


def scorecard(
    history: History, capacity: Mapping[str, int], scoring: Scoring, period: Interval | None = None
) -> Scorecard:
    """Score a history on a cluster with these totals. A total that is absent or 0 is unknown."""
    return Scorer.over(history, capacity, scoring, period).card()


@dataclass(frozen=True, eq=False)
class Scorer:
    """A history, or some of its rows in the windows and over the span of the whole."""

    history: History
    """The whole, as are the masks of `classes`."""
    rows: Ints | None
    holdings: Holdings
    runs: Runs
    capacity: Mapping[str, int]
    scoring: Scoring
    classes: Mapping[str, Mask]
    """For each term that is a class's wait, the rows of the class."""
    origin: float
    """Where the windows are counted from. No run was submitted earlier."""
    span: float | None
    """The seconds over which utilization is taken."""
    first_window: int = 0
    last_window: float = math.inf
    """Windows count from the first to before the last. The history lacks jobs of the others."""
    charges_services: bool = False
    """True if core and resource time include services, as they do for a user or an account."""

    @classmethod
    def over(
        cls,
        history: History,
        capacity: Mapping[str, int],
        scoring: Scoring,
        period: Interval | None = None,
    ) -> Self:
        """Over the period, or that of an excerpt, or else from the first start to the last end."""
        whole = cls.of(history, capacity, scoring, period)
        scored = period or history.selected or whole.holdings.extent()
        whole = replace(whole, span=scored.seconds if scored else None)
        if scored is None or not len(whole.runs):
            return whole
        before = (scored.since - whole.origin) / scoring.window
        if not (period or history.selected):
            return replace(whole, first_window=max(math.floor(before), 0) if history.excerpt else 0)
        first = max(math.ceil(before), 0)
        whole = replace(whole, origin=scored.since - first * scoring.window, first_window=first)
        if period:
            return whole
        last = first + math.ceil(scored.seconds / scoring.window)
        return replace(whole, holdings=whole.holdings.busy_within(scored), last_window=last)

    @classmethod
    def of(
        cls,
        history: History,
        capacity: Mapping[str, int],
        scoring: Scoring,
        period: Interval | None = None,
    ) -> Self:
        """From the first submission to the last end, of what lies in the period."""
        runs = Runs.of(history, period.since) if period else Runs.of(history)
        holdings, cores = Holdings.of(history, period), capacity.get(CPU, 0)
        named = {CLASS_WAIT: scoring.job_class, **scoring.classes}
        classes = {term: each.rows_of(history, cores) for term, each in named.items()}
        origin, span = float(runs.submit.min(initial=np.inf)), holdings.span(ran(history))
        return cls(history, None, holdings, runs, capacity, scoring, classes, origin, span)

    def part(self, rows: Ints) -> Self:
        """Of the whole. It takes time in proportion to its own rows."""
        places = np.sort(self._places[rows], kind="stable")
        runs = self.runs[places[places >= 0]]
        return replace(self, rows=rows, holdings=self.holdings[rows], runs=runs)

    @cached_property
    def _places(self) -> Ints:
        """Of each row among the runs, or -1."""
        places = np.full(len(self.history), -1)
        places[self.runs.row] = np.arange(len(self.runs))
        return places

    def card(self, *, busy_counts: bool = True) -> Scorecard:
        """Without `busy_counts` utilization is no term: nobody can blame a user for idle cores."""
        figures = self.metrics(self.holdings.utilizations(self.capacity, self.span))
        counted = self.first_window, self.last_window
        cuts = np.array([each for each in counted if each < math.inf], dtype=np.float64)
        tallies = self.tallies(Windows(self.runs, self.scoring, self.origin, cuts))
        waits = {term: tally.mean(*counted) for term, tally in tallies.items()}
        efficiency = self.efficiency(figures.utilization if busy_counts else None, waits)
        return Scorecard(self.jobs, figures, efficiency)

    @property
    def jobs(self) -> int:
        return int(np.count_nonzero(self.holdings.work))

    def metrics(self, used: Shares) -> Metrics:
        in_class = self.classes[CLASS_WAIT][self.runs.row]
        return metrics(self.holdings, self.runs, in_class, used, self.charged)

    @property
    def charged(self) -> Mask:
        held = self.holdings
        return held.work | held.services if self.charges_services else held.work

    def tallies(self, windows: Windows) -> dict[str, Tally]:
        classes = {t: windows.class_wait(rows[self.runs.row]) for t, rows in self.classes.items()}
        return {
            "first_job": windows.first_job(),
            CLASS_WAIT: classes.pop(CLASS_WAIT),
            "started_jobs": windows.started_jobs(),
            "started_users": windows.started_users(),
            **classes,
        }

    def efficiency(
        self, utilization: float | None, waits: Mapping[str, float | None]
    ) -> Efficiency:
        terms = {
            # A recorded log can show more cores busy than its header admits to.
            "utilization": utilization and min(1.0, utilization),
            **waits,
            **site_terms(self.history, self.rows, self.scoring.functions),
        }
        return Efficiency(_weighted_mean(terms, self.scoring.weights), terms)


def _weighted_mean(terms: Mapping[str, float | None], weights: Mapping[str, float]) -> float | None:
    defined = {name: value for name, value in terms.items() if value is not None}
    weight = sum(weights.get(name, 0.0) for name in defined)
    return (
        sum(weights.get(name, 0.0) * value for name, value in defined.items()) / weight
        if weight
        else None
    )
