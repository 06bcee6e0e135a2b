"""The latest stretch of a server's history, for those who judge or draw it."""

from dataclasses import replace

import numpy as np

from moorage.efficiency.scorecard import Scorer
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.resources import UNLIMITED
from moorage.model.scorecard import Scorecard
from moorage.model.scoring import Scoring
from moorage.server.view import View


def recent(view: View, now: float, seconds: float, most: int) -> tuple[History, float]:
    """What ran in the last seconds, and when that stretch begins: later, if too much ran.

    It reads the store, so it is not for the event loop.
    """
    since = now - seconds
    history = view.history(since, running=True, most=most)
    if np.isfinite(history.end).sum() >= most:
        since = max(since, float(np.nanmin(history.end)))
    return _cut_to(history.select(np.isfinite(history.start)), since, now), since


def card_of(history: History, cluster: Cluster, scoring: Scoring, seconds: float) -> Scorecard:
    """Utilization is over all these seconds, with the idle time since the last end."""
    totals = {name: cluster.total(name) for name in cluster.resources}
    capacity = {name: total for name, total in totals.items() if total < UNLIMITED}
    return replace(Scorer.of(history, capacity, scoring), span=seconds).card()


def _cut_to(history: History, since: float, now: float) -> History:
    """What runs ends now. What began earlier still takes its room, but has no wait to judge."""
    earlier = history.start < since
    start = np.maximum(history.start, since)
    end = np.where(np.isnan(history.end), np.maximum(start, now), history.end)
    return replace(
        history,
        submit=np.where(earlier, np.nan, history.submit),
        eligible=np.where(earlier, since, history.eligible),
        start=start,
        end=end,
        runtime=np.maximum(end - start, 0.0),
    )
