"""What two replays of the held-out jobs show: the gain, the guards, and who wins or loses."""

import numpy as np

from moorage.advisor import goals
from moorage.advisor.interval import blocks_of, interval
from moorage.advisor.stretch import Period, Site, waits
from moorage.efficiency.changes import changes
from moorage.model.advice import Evidence, Gain, Goal, Guard, Realism, Replay, Waits
from moorage.model.history import Floats, History

FEWEST_WIDE = 30
"""The mean wait of fewer wide jobs is mostly chance."""


def evidence(
    site: Site, period: Period, goal: Goal, margin: float, current: Replay, tested: Replay
) -> Evidence:
    before, after = waits(current.history), waits(tested.history)
    guarded = {"max_wait": (before.max(), after.max())}
    if period.wide.sum() >= FEWEST_WIDE:
        guarded["mean_wide_wait"] = (before[period.wide].mean(), after[period.wide].mean())
    return Evidence(
        replay=tested,
        gain=_gain(site, goal, current.history, tested.history),
        guards={
            name: Guard(float(old), float(new), bool(new <= (1 + margin) * old))
            for name, (old, new) in guarded.items()
        },
        groups=changes(current.history, tested.history),
    )


def realism(recorded: History, replayed: History) -> Realism | None:
    known = np.isfinite(recorded.start)
    if not known.any():
        return None
    return Realism(_spread(np.maximum(waits(recorded)[known], 0)), _spread(waits(replayed)[known]))


def _spread(wait: Floats) -> Waits:
    return Waits(float(wait.mean()), float(np.median(wait)), float(wait.max()))


def _gain(site: Site, goal: Goal, current: History, tested: History) -> Gain:
    block, run = blocks_of(current.eligible, memory=float(waits(current).max()))
    parts = np.array([goals.contributions(goal, site, each, block) for each in (current, tested)])
    share = float(goals.gain(goal, *parts.mean(axis=1)))
    low, high = interval(parts, run, lambda means: goals.gain(goal, *means))
    return Gain(share, min(low, share), max(high, share))
