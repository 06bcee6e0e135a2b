"""`moorage plan`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.status import Status

MaxMoves = Annotated[
    int | None,
    Parameter(help="Let so many running containers move: none by default, or any to empty nodes."),
]
Drain = Annotated[
    list[str] | None,
    Parameter(help="Empty these nodes, as in `n[01-04]`, or this set, as in `rack/r1`."),
]
Shrink = Annotated[bool, Parameter(help="Empty as many nodes as possible.", show_default=False)]


def plan(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    nodes: options.Nodes = None,
    policy: options.Policy = None,
    placer: options.Placers = "search",
    max_moves: MaxMoves = None,
    drain: Drain = None,
    shrink: Shrink = False,
    search_time: options.SearchTime = "10s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
) -> Status:
    """Say where services would go and which jobs could never fit. Runs nothing."""
    from moorage.api import planning
    from moorage.cli import io

    outputs, seconds = io.Outputs(json, report), io.search_seconds(search_time)
    workload = io.read(files, outputs, nodes, policy)
    io.note_missing_nodes(workload)
    plan_with = partial(
        planning.plan,
        workload,
        max_moves=max_moves,
        drain=",".join(drain) if drain else None,
        shrink=shrink,
        search_time=seconds,
        steps=steps,
        seed=seed,
    )
    plans = io.with_each(plan_with, placer=io.names(placer))
    if "," in placer:
        outputs.deliver_plans(plans, io.title("Plan", files))
    else:
        outputs.deliver_plan(plans.first)
    return Status.DONE if any(each.ok for each in plans.scenarios.values()) else Status.WORK_FAILED
