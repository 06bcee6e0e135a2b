"""The command `moorage serve`, which starts one of three servers, as `--on` says."""

from collections.abc import Callable
from functools import wraps
from typing import Annotated, Literal, ParamSpec

from cyclopts import Parameter, validators

from moorage.cli import options
from moorage.cli.exit_status import tell

_Arguments = ParamSpec("_Arguments")
_QUEUE_FLAGS = ("FILE", "--home", "--system", "--web", "--autopilot", "--policy", "--accept-loss")
_SEARCH_FLAGS = ("--search-time", "--steps", "--seed")
_FLAGS_BY_ENGINE = {
    "local": (*_QUEUE_FLAGS, *_SEARCH_FLAGS, "--nodes", "--placer", "--planner", "--for"),
    "kubernetes": (*_SEARCH_FLAGS, "--context", "--listen", "--gather", "--dry-run"),
    "slurm": (*_QUEUE_FLAGS, "--steer"),
}

File = Annotated[
    options.File,
    Parameter(
        required=False,
        help="Files with the nodes and the policy. With no nodes, this machine is the one node.",
    ),
]
Home = Annotated[
    options.Home,
    Parameter(
        help="The folder for the server's store, socket and logs. The default is `MOORAGE_HOME`, "
        "or else /var/lib/moorage with `--system`, or else your personal home."
    ),
]
System = Annotated[
    options.Switch, Parameter(help="Serve all users of this machine. Only root may do this.")
]
Web = Annotated[
    int | None,
    Parameter(
        help="Serve a read-only dashboard on this port of 127.0.0.1. Give 0 for any free port.",
        validator=validators.Number(gte=0, lte=65535),
    ),
]
Autopilot = Annotated[
    options.Switch,
    Parameter(help="Tune the queue's policy automatically from the server's history."),
]
AcceptLoss = Annotated[
    options.Switch, Parameter(help="Start even though the store has lost work that was accepted.")
]
On = Annotated[
    Literal["local", "kubernetes", "slurm"],
    Parameter(
        help="What to serve: `local` runs a queue on this machine, `kubernetes` binds the pods "
        "that have `schedulerName: moorage`, and `slurm` watches a Slurm cluster's queue.",
        show_choices=False,
    ),
]
Steer = Annotated[
    options.Switch,
    Parameter(help="On Slurm: order the waiting jobs by the policy, by setting site factors."),
]
Listen = Annotated[
    str | None,
    Parameter(
        help="On Kubernetes: where to serve health checks and metrics, as `[ADDRESS:]PORT`. The "
        "default is any free port of 127.0.0.1."
    ),
]
Policy = Annotated[
    options.Policy,
    Parameter(
        help=f"{options.PRESETS} The default is the files' policy, or `slurm` with a slurm.conf, "
        "or else `fair-share` for several users and `easy` for one. On Slurm it is `efficiency`."
    ),
]
Gather = Annotated[
    str,
    Parameter(help="On Kubernetes: how long pods are collected into a batch if they keep coming."),
]
DryRun = Annotated[
    options.Switch, Parameter(help="On Kubernetes: say where pods would go, and bind none.")
]


def _refusing_unused_flags(command: Callable[_Arguments, None]) -> Callable[_Arguments, None]:
    """Refuse the flags that the chosen server would ignore. cyclopts passes only those given."""

    @wraps(command)
    def checked(*files: _Arguments.args, **flags: _Arguments.kwargs) -> None:
        from moorage.files.diagnostics import check_engine

        given = ["FILE"] if files else []
        names = ("for" if name == "goal" else name for name in flags if name != "on")
        given += [f"--{name.replace('_', '-')}" for name in names]
        check_engine("serve", str(flags.get("on", "local")), given, _FLAGS_BY_ENGINE)
        command(*files, **flags)

    return checked


@_refusing_unused_flags
def serve(
    *files: File,
    home: Home = None,
    system: System = False,
    web: Web = None,
    autopilot: Autopilot = False,
    accept_loss: AcceptLoss = False,
    nodes: options.Nodes = None,
    policy: Policy = None,
    goal: options.Objective = "makespan",
    search_time: options.SearchTime = "5s",
    on: On = "local",
    steer: Steer = False,
    context: options.Context = None,
    listen: Listen = None,
    gather: Gather = "10s",
    dry_run: DryRun = False,
    placer: Annotated[options.Placer, options.ADVANCED] = "search",
    planner: Annotated[options.WorkflowPlanner, options.ADVANCED] = "search",
    steps: Annotated[options.Steps, options.ADVANCED] = None,
    seed: Annotated[options.Seed, options.ADVANCED] = 0,
) -> None:
    """Run a server in the foreground, which keeps a queue and takes work from `submit`.

    When the server stops, its work goes on running, and the next server in the same home adopts it.
    """
    from moorage.cli import inputs
    from moorage.cli.outputs import Outputs
    from moorage.planning.search_options import budget_of
    from moorage.server.home import for_server

    budget = budget_of(inputs.search_seconds(search_time), steps, seed)
    if on == "kubernetes":
        from moorage.kubernetes.scheduler.leader_election import serve as serve_kubernetes
        from moorage.kubernetes.scheduler.settings import Settings, Timings
        from moorage.spec.flags import seconds_of_flag

        pace = Timings.for_batch_window(seconds_of_flag("--gather", gather))
        serve_kubernetes(context, listen or "0", Settings(budget, tell, pace, dry_run))
    elif on == "slurm":
        from moorage.cli.history_commands import to_serve
        from moorage.server.slurm.serve import serve as serve_slurm

        serve_slurm(
            *to_serve(files, policy),
            for_server(home, system=system),
            steer=steer,
            web=web,
            autopilot=autopilot,
            accept_loss=accept_loss,
            say=tell,
        )
    else:
        from moorage.engine.solvers import Searches
        from moorage.server.serve import serve as serve_locally

        serve_locally(
            inputs.read(files, Outputs(), nodes, policy),
            for_server(home, system=system),
            Searches(placer, planner, budget),
            goal=goal,
            web=web,
            autopilot=autopilot,
            accept_loss=accept_loss,
            say=tell,
        )
