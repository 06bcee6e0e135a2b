"""The command `moorage simulate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status
from moorage.model.errors import InputError
from moorage.search.budget import DEFAULT_STEPS

_STEPS_A_SECOND = DEFAULT_STEPS / 10

SearchTime = Annotated[
    str,
    Parameter(
        help="The budget of one search. A simulation reads no clock, and takes 100,000 steps for "
        "each second."
    ),
]
Versus = Annotated[
    list[str] | None,
    Parameter(
        help="Compare with one more scenario, in which this file overrides the other files and the "
        "flags. It may be repeated."
    ),
]


def simulate(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    history: options.History = None,
    nodes: options.Nodes = None,
    columns: options.Columns = None,
    policy: options.Policies = None,
    versus: Versus = None,
    placer: options.Placers = "search",
    planner: options.Planners = "search",
    goal: options.Objective = "makespan",
    window: options.Window = None,
    patience: options.Patience = None,
    search_time: SearchTime = "10s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
    since: options.Since = None,
    until: options.Until = None,
) -> Status:
    """Simulate a workload or replay a job log in virtual time, and score the result."""
    from moorage.api.compare import compare
    from moorage.api.score import with_scoring
    from moorage.cli import inputs
    from moorage.cli.outputs import Outputs, title_of

    outputs, seconds = Outputs(json, report, history), inputs.search_seconds(search_time)
    settings = inputs.seconds("--window", window), inputs.seconds("--patience", patience)
    others, several = _named(versus or []), "," in placer + planner + (policy or "")
    if history and (others or several):
        raise InputError.of("--history holds one simulation.", "Give one scenario with it.")
    first_policy = policy and inputs.names(policy)[0]
    read = inputs.read_scenarios(
        files, list(others.values()), outputs, nodes, first_policy, columns
    )
    base, *changed = (with_scoring(workload, *settings) for workload in read)
    inputs.note_missing_nodes(base)
    with inputs.busy("Working"):
        outcomes = compare(
            base,
            versus=dict(zip(others, changed, strict=True)),
            policy=policy,
            placer=placer,
            planner=planner,
            goal=goal,
            steps=round(seconds * _STEPS_A_SECOND) if steps is None else steps,
            seed=seed,
            since=since,
            until=until,
        )
    inputs.note_refusals(outcomes)
    if others or several:
        outputs.deliver_outcomes(outcomes, title_of("Simulation", files))
    else:
        outputs.deliver(outcomes.first, title_of("Simulation", files))
    return Status.DONE


def _named(paths: Sequence[str]) -> dict[str, str]:
    """Name each scenario after its file, with the folders if two files have the same name."""
    paths = ["-" if path == options.DASH else options.at_home(path) for path in paths]
    short = {Path(path).name: path for path in paths}
    return short if len(short) == len(set(paths)) else {path: path for path in paths}
