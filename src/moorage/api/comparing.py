"""`moorage.compare`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from moorage.api.scenarios import each_way, names
from moorage.api.simulating import simulate
from moorage.efficiency.changes import changes
from moorage.efficiency.groups import also_ran
from moorage.efficiency.metrics import counted
from moorage.formats.flags import preset_of_flag
from moorage.model.comparison import Comparison
from moorage.model.history import History
from moorage.model.presets import with_preset
from moorage.model.results import Outcome
from moorage.model.wording import plural
from moorage.model.workload import Workload
from moorage.search.budget import DEFAULT_STEPS

BASE = "base"

_MOST_THREADS = 4
"""Each holds the working memory of a replay."""


def compare(
    workloads: Workload | Mapping[str, Workload],
    *,
    policy: str | Sequence[str] | None = None,
    placer: str | Sequence[str] = "search",
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
) -> Comparison[Outcome]:
    """Simulate one workload, or several by name, under every combination of these choices.

    A scenario is named by what varies, and is held against the first.
    """
    named = {BASE: workloads} if isinstance(workloads, Workload) else workloads
    choices = {"workload": list(named), "placer": names(placer)}
    if policy is not None:
        choices["policy"] = names([preset_of_flag(name) for name in names(policy)])

    def play(workload: str, placer: str, policy: str | None = None) -> Outcome:
        chosen = named[workload]
        if policy:
            chosen = replace(chosen, policy=with_preset(chosen.policy, policy))
        return simulate(chosen, placer=placer, steps=steps, seed=seed)

    # Only the replay of a log alone runs without the GIL.
    logs_alone = not any(each.work or each.outages for each in named.values())
    threads = min(_MOST_THREADS, os.cpu_count() or 1) if logs_alone else 1
    return _against_first(each_way(play, choices, threads))


def _against_first(comparison: Comparison[Outcome]) -> Comparison[Outcome]:
    (first, base), *others = ((name, each.history) for name, each in comparison.scenarios.items())
    apart = {name: (_only_in(base, other), _only_in(other, base)) for name, other in others}
    unlike = [_unlike(name, first, *counts) for name, counts in apart.items() if any(counts)]
    alike = [f"{name} gives the same schedule as {first}." for name, h in others if _same(base, h)]
    return replace(
        comparison,
        changes={name: changes(base, other) for name, other in others},
        other_jobs=tuple(name for name, counts in apart.items() if any(counts)),
        notes=(*unlike, *alike),
    )


def _only_in(history: History, other: History) -> int:
    return int((counted(history) & ~also_ran(history, other)).sum())


def _unlike(name: str, first: str, fewer: int, more: int) -> str:
    parts = [f"leaves out {plural(fewer, 'job')} that {first} runs"] if fewer else []
    parts += [f"runs {plural(more, 'job')} that {first} leaves out"] if more else []
    return f"{name} {', and '.join(parts)}, so their figures are not of the same work."


def _same(one: History, other: History) -> bool:
    times = ((one.start, other.start), (one.end, other.end))
    return all(np.array_equal(*pair, equal_nan=True) for pair in times)
