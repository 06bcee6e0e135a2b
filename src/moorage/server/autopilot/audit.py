"""Whether a change has paid, on the jobs that have come since.

The recorded score cannot tell: it falls in a busy week under any policy. So the same jobs are
replayed under the old queue and the new.
"""

from dataclasses import dataclass

import numpy as np

from moorage.advisor.evidence import evidence
from moorage.advisor.stretch import Site, Stretch
from moorage.model.advice import Gain, Goal, Replay
from moorage.model.queueing import QueuePolicy

_FEWEST_JOBS = 300
_FEWEST_WINDOWS = 4


@dataclass(frozen=True)
class Audit:
    jobs: int
    old: float
    new: float
    """With `old`, the score of a replay."""
    gain: Gain


def audit(site: Site, old: QueuePolicy, since: float) -> Audit | None:
    """The site's queue against the old one. None while too little has run to tell."""
    arrivals = site.jobs.rows.eligible
    first, last = int(np.searchsorted(arrivals, since)), len(arrivals)
    if last - first < _FEWEST_JOBS:
        return None
    if arrivals[-1] - since < _FEWEST_WINDOWS * site.policy.scoring.window:
        return None
    stretch = Stretch(site, first, last)
    before, after = (_replay(stretch, queue) for queue in (old, site.policy.queue))
    gain = evidence(site, stretch.periods[0], Goal.EFFICIENCY, 0.0, before, after).gain
    return Audit(last - first, score_of(before), score_of(after), gain)


def score_of(replay: Replay) -> float:
    return replay.card.efficiency.score or 0.0


def _replay(stretch: Stretch, queue: QueuePolicy) -> Replay:
    (history,) = stretch.replay(queue, lambda: None)
    return Replay(queue, stretch.site.card(history), history)
