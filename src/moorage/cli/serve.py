"""`moorage serve`."""

from typing import Annotated

from cyclopts import Parameter, validators

from moorage.cli import options
from moorage.cli.run import On
from moorage.cli.status import Status, tell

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


def serve(
    *files: File,
    home: options.Home = None,
    system: System = False,
    web: Web = None,
    autopilot: Autopilot = False,
    on: On = "local",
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
    from moorage.server import serving
    from moorage.server.home import for_server

    seconds = io.search_seconds(search_time)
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
