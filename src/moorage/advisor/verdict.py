"""The reasons to keep the current policy. Each function gives one, or nothing."""

import numpy as np

from moorage.model.advice import GUARD_NAMES, Evidence, Replay, Search, Span
from moorage.model.history import Floats
from moorage.model.queueing import DAY
from moorage.model.wording import duration, number, plural

SURVIVED = "The gain and the guards held on later jobs, which the search never saw."
HURRIED = " There was no time to replay most of the log, so a longer search may find more."

_FEWEST_JOBS = 1_000
_SHORTEST_LOG = 3 * DAY
_FEWEST_TURNS = 4
"""The held-out period must last so many mean waits, and windows, or it is a single sample."""
_LEAST_GAIN = 0.005


def too_short(arrivals: Floats) -> str:
    span = float(np.ptp(arrivals))
    if len(arrivals) >= _FEWEST_JOBS and span >= _SHORTEST_LOG:
        return ""
    return (
        f"The log is too short to tell: it has {plural(len(arrivals), 'job')} in {duration(span)}. "
        f"Advice takes {number(_FEWEST_JOBS)} jobs and {duration(_SHORTEST_LOG)} at the least; "
        "months are better."
    )


def nothing_found(search: Search) -> str:
    if not search.longest_wait:
        return "No job waits in the replay of the earlier periods, so there is nothing to gain."
    if not search.policies:
        return "No policy could be tried. Give the search more time or steps."
    return (
        f"No policy of the {number(search.policies)} that were tried gains on the earlier periods "
        "and keeps within the guards."
    )


def objection(
    tested: Evidence, current: Replay, held_out: Span, margin: float, window: float
) -> str:
    """`window` is the time over which the goal is averaged, or 0."""
    for name, guard in tested.guards.items():
        if not guard.holds:
            return (
                f"On later jobs, the best policy found raises the {GUARD_NAMES[name]} from "
                f"{duration(guard.current)} to {duration(guard.tested)}, "
                f"which is more than the margin of {number(100 * margin, 1)}%."
            )
    if tested.gain.share < _LEAST_GAIN:
        gains = "does worse" if tested.gain.share <= -_LEAST_GAIN else "gains next to nothing"
        return f"On later jobs, the best policy found {gains}."
    if tested.gain.low <= 0:
        return "On later jobs, the gain of the best policy found could be chance."
    mean_wait = current.card.metrics.mean_wait or 0.0
    shortest = max(_FEWEST_TURNS * max(mean_wait, window), _SHORTEST_LOG / 5)
    if held_out.seconds < shortest:
        return (
            f"The held-out period is too short to tell: it lasts {duration(held_out.seconds)}, "
            f"and should last {duration(shortest)}."
        )
    return ""
