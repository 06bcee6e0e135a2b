"""`moorage serve`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from moorage.cli import options
from moorage.cli.status import Status, tell
from moorage.model.errors import InputError

if TYPE_CHECKING:
    from moorage.search.budget import Budget

File = Annotated[
    options.File,
    Parameter(required=False, help="The cluster and the policy. By default, this machine."),
]
System = Annotated[
    bool, Parameter(help="Serve all users of this machine. Needs root.", show_default=False)
]
Web = Annotated[
    int | None,
    Parameter(
        help="Serve a read-only dashboard on this port of 127.0.0.1; 0 picks one.",
        validator=validators.Number(gte=0, lte=65535),
    ),
]
Autopilot = Annotated[
    bool, Parameter(help="Tune the queue's policy from the server's history.", show_default=False)
]
On = Annotated[
    Literal["local", "kubernetes", "slurm"],
    Parameter(
        help="The engine. On Kubernetes it binds the pods with `schedulerName: moorage`. "
        "On Slurm it watches the whole queue."
    ),
]
Steer = Annotated[
    bool, Parameter(help="On Slurm: order the waiting jobs by the policy.", show_default=False)
]
Listen = Annotated[
    str | None,
    Parameter(
        help="On Kubernetes: [ADDRESS:]PORT of health and metrics; by default any of 127.0.0.1."
    ),
]
Gather = Annotated[
    str, Parameter(help="On Kubernetes: the most time that pods are gathered, to be placed as one.")
]
DryRun = Annotated[
    bool, Parameter(help="On Kubernetes: say where pods would go, and no more.", show_default=False)
]


def serve(
    *files: File,
    home: options.Home = None,
    system: System = False,
    web: Web = None,
    autopilot: Autopilot = False,
    on: On = "local",
    steer: Steer = False,
    context: options.Context = None,
    listen: Listen = None,
    gather: Gather = "10s",
    dry_run: DryRun = False,
    nodes: options.Nodes = None,
    policy: options.Policy = None,
    placer: options.Placer = "search",
    planner: options.Planner = "search",
    objective: options.Objective = "makespan",
    search_time: options.SearchTime = "5s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
) -> Status:
    """Keep a queue, in the foreground. Work comes by `submit`.

    When the server stops, work goes on, and the next server in the same home finds it again.
    """
    from moorage.cli import io

    seconds = io.search_seconds(search_time)
    placing = {
        "--nodes": nodes,
        "--placer": placer != "search",
        "--planner": planner != "search",
        "--for": objective != "makespan",
    }
    if on == "kubernetes":
        of_a_server = {
            "FILE": files,
            "--home": home,
            "--system": system,
            "--web": web is not None,
            "--autopilot": autopilot,
            "--policy": policy,
            "--steer": steer,
        }
        _refuse(on, of_a_server | placing)
        from moorage.api.inputs import budget_of

        return _on_kubernetes(context, listen, gather, dry_run, budget_of(seconds, steps, seed))
    binding = {"--listen": listen, "--gather": gather != "10s", "--dry-run": dry_run}
    _refuse(on, {"--context": context} | binding)

    from moorage.server.home import for_server

    if on == "slurm":
        from moorage.cli.slurm_site import to_serve
        from moorage.server.slurm.serving import serve as watch

        searching = {"--search-time": search_time != "5s", "--steps": steps, "--seed": seed}
        _refuse(on, placing | searching)
        at = for_server(home, system=system)
        watch(*to_serve(files, policy), at, steer=steer, web=web, autopilot=autopilot, say=tell)
        return Status.DONE
    _refuse(on, {"--steer": steer})

    from moorage.server import serving

    serving.serve(
        io.read(files, io.Outputs(as_json=False, report=None), nodes, policy),
        for_server(home, system=system),
        web=web,
        autopilot=autopilot,
        placer=placer,
        planner=planner,
        objective=objective,
        search_time=seconds,
        steps=steps,
        seed=seed,
        say=tell,
    )
    return Status.DONE


def _on_kubernetes(
    context: str | None, listen: str | None, gather: str, dry_run: bool, budget: "Budget"
) -> Status:
    from moorage.engines.kubernetes.scheduler import serving
    from moorage.engines.kubernetes.scheduler.settings import Pace, Settings
    from moorage.formats.flags import seconds_of_flag

    pace = Pace.gathering_for(seconds_of_flag("--gather", gather))
    serving.serve(context, listen or "0", Settings(budget, tell, pace, dry_run))
    return Status.DONE


def _refuse(on: str, given: Mapping[str, object]) -> None:
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError.of(f"`serve --on {on}` takes no {' and no '.join(flags)}.")
