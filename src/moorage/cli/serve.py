"""`moorage serve`."""

from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from moorage.cli import options
from moorage.cli.exit_status import Status, tell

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
AcceptLoss = Annotated[
    bool,
    Parameter(help="Start although the store has lost work that was accepted.", show_default=False),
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
Policy = Annotated[
    options.Policy,
    Parameter(
        help="The queue's preset: `fcfs`, `easy`, `conservative`, `shortest-backfill`, "
        "`fair-share`, `efficiency` or `slurm`. The default is `fair-share` if it serves several "
        "users, `easy` if one, and `slurm` with a slurm.conf."
    ),
]
Gather = Annotated[
    str, Parameter(help="On Kubernetes: how long pods are gathered, to be placed as one.")
]
DryRun = Annotated[
    bool, Parameter(help="On Kubernetes: say where pods would go, and no more.", show_default=False)
]

_OF_A_QUEUE = ("FILE", "--home", "--system", "--web", "--autopilot", "--policy", "--accept-loss")
_OF_A_SEARCH = ("--search-time", "--steps", "--seed")
_FLAGS = {
    "local": (*_OF_A_QUEUE, *_OF_A_SEARCH, "--nodes", "--placer", "--planner", "--for"),
    "kubernetes": (*_OF_A_SEARCH, "--context", "--listen", "--gather", "--dry-run"),
    "slurm": (*_OF_A_QUEUE, "--steer"),
}


def serve(
    *files: File,
    home: options.Home = None,
    system: System = False,
    web: Web = None,
    autopilot: Autopilot = False,
    accept_loss: AcceptLoss = False,
    on: On = "local",
    steer: Steer = False,
    context: options.Context = None,
    listen: Listen = None,
    gather: Gather = "10s",
    dry_run: DryRun = False,
    nodes: options.Nodes = None,
    policy: Policy = None,
    placer: options.Placer = "search",
    planner: options.WorkflowPlanner = "search",
    objective: options.Objective = "makespan",
    search_time: options.SearchTime = "5s",
    steps: options.Steps = None,
    seed: options.Seed = 0,
) -> Status:
    """Keep a queue, in the foreground. Work comes by `submit`.

    When the server stops, work goes on, and the next server in the same home finds it again.
    """
    from moorage.api.options import budget_of
    from moorage.cli import inputs
    from moorage.cli.outputs import Outputs
    from moorage.files.diagnostics import check_engine

    given = {
        "FILE": files,
        "--home": home,
        "--system": system,
        "--web": web is not None,
        "--autopilot": autopilot,
        "--accept-loss": accept_loss,
        "--steer": steer,
        "--context": context,
        "--listen": listen,
        "--gather": gather != "10s",
        "--dry-run": dry_run,
        "--nodes": nodes,
        "--policy": policy,
        "--placer": placer != "search",
        "--planner": planner != "search",
        "--for": objective != "makespan",
        "--search-time": search_time != "5s",
        "--steps": steps is not None,
        "--seed": seed,
    }
    check_engine("serve", on, (flag for flag, value in given.items() if value), _FLAGS)
    seconds = inputs.search_seconds(search_time)
    if on == "kubernetes":
        return _on_kubernetes(context, listen, gather, dry_run, budget_of(seconds, steps, seed))

    from moorage.server.home import for_server

    if on == "slurm":
        from moorage.cli.history_source import to_serve
        from moorage.server.slurm.serve import serve as watch

        at = for_server(home, system=system)
        watch(
            *to_serve(files, policy),
            at,
            steer=steer,
            web=web,
            autopilot=autopilot,
            accept_loss=accept_loss,
            say=tell,
        )
        return Status.DONE

    from moorage.server import serve as serving

    serving.serve(
        inputs.read(files, Outputs(), nodes, policy),
        for_server(home, system=system),
        web=web,
        autopilot=autopilot,
        placer=placer,
        planner=planner,
        objective=objective,
        search_time=seconds,
        steps=steps,
        seed=seed,
        accept_loss=accept_loss,
        say=tell,
    )
    return Status.DONE


def _on_kubernetes(
    context: str | None, listen: str | None, gather: str, dry_run: bool, budget: "Budget"
) -> Status:
    from moorage.kubernetes.scheduler import serve as serving
    from moorage.kubernetes.scheduler.settings import Pace, Settings
    from moorage.spec.flags import seconds_of_flag

    pace = Pace.gathering_for(seconds_of_flag("--gather", gather))
    serving.serve(context, listen or "0", Settings(budget, tell, pace, dry_run))
    return Status.DONE
