"""How large the cluster was, when a log does not say."""

import numpy as np

from moorage.model.history import History
from moorage.model.resources import MILLI

_BRIEF_SHARE, _BRIEF_SECONDS = 0.001, 2 * 3_600


def estimated_cpu(history: History) -> int:
    """The most cores in use at once, but for brief peaks. 0 if no start is recorded.

    Rounded times, suspended jobs and a change of the clock all make runs seem to overlap.
    """
    end = history.end
    if (running := history.running).any():
        end = np.where(running, np.fmin(history.start + history.runtime, history.latest), end)
    ran = end >= history.start
    if not ran.any():
        return 0
    cpu = history.cpu[ran]
    moments = np.concatenate([end[ran], history.start[ran]])
    order = np.argsort(moments, kind="stable")
    in_use = np.cumsum(np.concatenate([-cpu, cpu])[order])[:-1]
    levels, level = np.unique(in_use, return_inverse=True)
    seconds = np.bincount(level, weights=np.diff(moments[order]))
    at_or_above = np.cumsum(seconds[::-1])[::-1]
    brief = min(_BRIEF_SHARE * seconds[levels > 0].sum(), _BRIEF_SECONDS)
    peak = max(int(levels[at_or_above > brief].max(initial=0)), int(cpu.max()))
    return -(-peak // MILLI) * MILLI
