"""`moorage simulate`."""

from typing import Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.status import Status
from moorage.model.errors import InputError
from moorage.search.budget import DEFAULT_STEPS

SearchTime = Annotated[
    str, Parameter(help="The most that one placement may take, turned into steps at a fixed rate.")
]

_STEPS_A_SECOND = DEFAULT_STEPS / 10


def simulate(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    history: options.History = None,
    nodes: options.Nodes = None,
    policy: options.Policies = None,
    placer: options.Placers = "search",
    search_time: SearchTime = "10s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
) -> Status:
    """Play a workload or a job log in virtual time, and score it."""
    from moorage.api.comparing import compare
    from moorage.cli import io

    outputs, seconds = io.Outputs(json, report, history), io.search_seconds(search_time)
    several = "," in placer + (policy or "")
    if several and history:
        raise InputError.of("--history holds one simulation.", "Give one scenario with it.")
    workload = io.read(files, outputs, nodes)
    io.note_missing_nodes(workload)
    budget = round(seconds * _STEPS_A_SECOND) if steps is None else steps
    with io.busy("Working"):
        outcomes = compare(workload, policy=policy, placer=placer, steps=budget, seed=seed)
    io.note_refusals(outcomes)
    if several:
        outputs.deliver_outcomes(outcomes, io.title("Simulation", files))
    else:
        outputs.deliver(outcomes.first, io.title("Simulation", files))
    return Status.DONE
