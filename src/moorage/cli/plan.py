"""The command `moorage plan`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status, tell

if TYPE_CHECKING:
    from moorage.model.plan import Plan

MaxMoves = Annotated[
    int | None,
    Parameter(
        help="The most running replicas that may move. The default is none, but any number with "
        "`--drain` or `--shrink`."
    ),
]
Drain = Annotated[
    list[str] | None,
    Parameter(
        help="Plan to empty these nodes, as in `n[01-04]`, or this set, as in `rack/r1`. It may be "
        "repeated."
    ),
]
Shrink = Annotated[options.Switch, Parameter(help="Plan to empty as many nodes as possible.")]
Stream = Annotated[
    int | None,
    Parameter(
        help="Simulate a stream of this many copies of the workflow, and compare its throughput "
        "with the bound."
    ),
]
Dot = Annotated[
    options.PathFlag, Parameter(help="Write the planned workflows to this DOT file, for Graphviz.")
]


def plan(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    dot: Dot = None,
    nodes: options.Nodes = None,
    placer: options.Placers = "search",
    planner: options.Planners = "search",
    goal: options.Objective = "makespan",
    stream: Stream = None,
    max_moves: MaxMoves = None,
    drain: Drain = None,
    shrink: Shrink = False,
    search_time: options.SearchTime = "10s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
) -> Status:
    """Plan services, workflows and rings, and find jobs that could never fit. Nothing is run."""
    from moorage.api import plan as planning
    from moorage.cli import inputs
    from moorage.cli.outputs import Outputs, title_of
    from moorage.model.errors import InputError

    outputs, seconds = Outputs(json, report, dot=dot), inputs.search_seconds(search_time)
    compared = "," in placer + planner
    if dot and compared:
        raise InputError.of("--dot draws one plan, not a comparison.", "Name just one planner.")
    workload = inputs.read(files, outputs, nodes)
    if dot and not workload.workflows:
        raise InputError.of("--dot draws workflows, and there are none.", "Leave it out.")
    inputs.note_missing_nodes(workload)
    plan_with = partial(
        planning.plan,
        workload,
        goal=goal,
        stream=stream,
        max_moves=max_moves,
        drain=",".join(drain) if drain else None,
        shrink=shrink,
        search_time=seconds,
        steps=steps,
        seed=seed,
    )
    plans = inputs.with_each(plan_with, placer=inputs.names(placer), planner=inputs.names(planner))
    if dot and plans.first.workflows:
        _write_dot(dot, plans.first)
    elif dot:
        tell(f"warning: no workflow could be planned, so {dot} is not written.")
        outputs = replace(outputs, dot=None)
    if compared:
        outputs.deliver_plans(plans, title_of("Plan", files))
    else:
        outputs.deliver_plan(plans.first, title_of("Plan", files))
    return Status.DONE if any(each.ok for each in plans.scenarios.values()) else Status.WORK_FAILED


def _write_dot(path: Path, planned: "Plan") -> None:
    from moorage.files.output import whole_file
    from moorage.importers.dot import dot_lines

    with whole_file(path) as stream:
        for name, workflow in planned.graphs.items():
            stream.writelines(dot_lines(workflow, planned.workflows[name], planned.cluster))
