"""Several simulations of one workload, side by side."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from moorage.api.scenarios import attempt, names, ways
from moorage.api.simulating import simulate
from moorage.efficiency.changes import changes
from moorage.efficiency.groups import also_ran
from moorage.efficiency.runs import counted
from moorage.formats.flags import preset_of_flag
from moorage.formats.periods import When
from moorage.model.attempt import State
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
    workload: Workload,
    *,
    versus: Mapping[str, Workload] | None = None,
    policy: str | Sequence[str] | None = None,
    placer: str | Sequence[str] = "search",
    planner: str | Sequence[str] = "search",
    goal: str = "makespan",
    steps: int = DEFAULT_STEPS,
    seed: int = 0,
    since: When | None = None,
    until: When | None = None,
) -> Comparison[Outcome]:
    """Simulate a workload under every combination of these choices, and hold all against the first.

    Each of `versus` is one more scenario, under its own policy and the first placer and planner.
    """
    choices = {"placer": names(placer), "planner": names(planner)}
    if policy is not None:
        choices = {"policy": names([preset_of_flag(name) for name in names(policy)]), **choices}
    found, versus = ways(choices), versus or {}
    first = next(iter(found.values()))
    if len(found) == 1 and (versus or policy is None):
        found = {BASE: first}

    def play(chosen: Workload, placer: str, planner: str, policy: str = "") -> Outcome:
        if policy:
            chosen = replace(chosen, policy=with_preset(chosen.policy, policy))
        return simulate(
            chosen,
            placer=placer,
            planner=planner,
            goal=goal,
            steps=steps,
            seed=seed,
            since=since,
            until=until,
        )

    trials = {name: partial(play, workload, **chosen) for name, chosen in found.items()}
    for name, other in versus.items():
        unique = f"versus {name}" if name in trials else name
        trials[unique] = partial(play, other, **first | {"policy": ""})
    return _against_first(attempt(trials, _threads([workload, *versus.values()])))


def _threads(workloads: Sequence[Workload]) -> int:
    """Only the replay of a log alone runs without the GIL."""
    logs_alone = not any(each.work or each.outages for each in workloads)
    return min(_MOST_THREADS, os.cpu_count() or 1) if logs_alone else 1


def _against_first(comparison: Comparison[Outcome]) -> Comparison[Outcome]:
    (first, base), *others = comparison.scenarios.items()
    notes, other_jobs = [], []
    for name, other in others:
        fewer, more = _only_in(base.history, other.history), _only_in(other.history, base.history)
        if fewer or more:
            other_jobs.append(name)
            notes.append(_unlike(name, first, fewer, more))
        elif cut := _cut_off(other) - _cut_off(base):
            other_jobs.append(name)
            notes.append(_cuts_off(name, first, cut) if cut > 0 else _cuts_off(first, name, -cut))
        elif _same(base.history, other.history) and base.placement == other.placement:
            notes.append(f"{name} gives the same schedule as {first}.")
        if other.scoring != base.scoring:
            notes.append(f"{name} is scored by other settings than {first}.")
    moved = {name: changes(base.history, other.history) for name, other in others}
    return replace(comparison, changes=moved, other_jobs=tuple(other_jobs), notes=tuple(notes))


def _only_in(history: History, other: History) -> int:
    return int((counted(history) & ~also_ran(history, other)).sum())


def _unlike(name: str, first: str, fewer: int, more: int) -> str:
    parts = [f"leaves out {plural(fewer, 'job')} that {first} runs"] if fewer else []
    parts += [f"runs {plural(more, 'job')} that {first} leaves out"] if more else []
    return f"{name} {', and '.join(parts)}, so their figures are not of the same work."


def _cut_off(outcome: Outcome) -> int:
    return outcome.states.get(State.TIMED_OUT, 0)


def _cuts_off(name: str, other: str, more: int) -> str:
    return (
        f"{name} cuts off {plural(more, 'job')} more than {other} at a time limit, "
        "so their figures are not of the same work."
    )


def _same(one: History, other: History) -> bool:
    times = ((one.start, other.start), (one.end, other.end))
    return all(np.array_equal(*pair, equal_nan=True) for pair in times)
