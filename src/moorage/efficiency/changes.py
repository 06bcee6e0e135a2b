"""Who gains and who loses between two schedules of the same jobs."""

from collections.abc import Callable

import numpy as np

from moorage.efficiency.groups import also_ran, sizes
from moorage.efficiency.runs import Runs, only
from moorage.model.breakdown import Change, Changes
from moorage.model.history import History, Labels

_MOST_USERS_EACH_WAY = 20


def changes(before: History, after: History) -> Changes:
    pair = only(before, also_ran(before, after)), only(after, also_ran(after, before))
    sides = [(history, Runs.of(history)) for history in pair]
    largest = max(int(runs.cpu.max(initial=0)) for _, runs in sides)

    def by(labels_of: Callable[[History], Labels]) -> list[Change]:
        old, new = (mean_waits(labels_of(history), runs) for history, runs in sides)
        return [Change(name, *old[name], new[name][1]) for name in old if name in new]

    users = by(lambda history: history.user)
    users.sort(key=lambda each: each.jobs * (each.after - each.before))
    better = [each for each in users if each.after < each.before]
    worse = [each for each in users if each.after > each.before]
    return Changes(
        sizes=tuple(by(lambda history: sizes(history.cpu, largest))),
        users=(*better[:_MOST_USERS_EACH_WAY], *worse[-_MOST_USERS_EACH_WAY:]),
        users_better=len(better),
        users_worse=len(worse),
    )


def mean_waits(labels: Labels, runs: Runs) -> dict[str, tuple[int, float]]:
    """For each label of a history's rows: how many of its runs have it, and their mean wait."""
    codes = labels.codes[runs.row]
    counts, totals = np.bincount(codes).tolist(), np.bincount(codes, runs.wait).tolist()
    return {labels.values[code]: (n, totals[code] / n) for code, n in enumerate(counts) if n}
