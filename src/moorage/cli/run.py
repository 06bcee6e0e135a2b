"""The command `moorage run`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status

On = Annotated[
    Literal["local", "kubernetes", "slurm"],
    Parameter(
        help="Where the work runs: `local` for this machine, `kubernetes` or `slurm`.",
        show_choices=False,
    ),
]
Namespace = Annotated[
    str | None,
    Parameter(
        alias="-n", help="On Kubernetes: the namespace of the pods. The default is the context's."
    ),
]
Partition = Annotated[
    str | None, Parameter(help="On Slurm: the partition for work that names none.")
]
Account = Annotated[str | None, Parameter(help="On Slurm: the account for work that names none.")]
Qos = Annotated[str | None, Parameter(help="On Slurm: the QOS for all the work.")]
Logs = Annotated[
    options.PathFlag,
    Parameter(help="The folder for the work's logs. The default is a new one in `moorage-logs`."),
]
Resume = Annotated[
    options.Switch,
    Parameter(help="Skip the work that succeeded in an earlier run and has not changed."),
]


def run(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    history: options.History = None,
    logs: Logs = None,
    resume: Resume = False,
    on: On = "local",
    context: options.Context = None,
    namespace: Namespace = None,
    partition: Partition = None,
    account: Account = None,
    qos: Qos = None,
    nodes: options.Nodes = None,
    policy: options.Policy = None,
    placer: Annotated[options.Placer, options.ADVANCED] = "search",
    planner: Annotated[options.Planner, options.ADVANCED] = "search",
    goal: options.Objective = "makespan",
    search_time: options.SearchTime = "5s",
    steps: Annotated[options.Steps, options.ADVANCED] = None,
    seed: Annotated[options.Seed, options.ADVANCED] = 0,
) -> Status:
    """Run a workload in the foreground, on this machine, on Kubernetes or on Slurm.

    The run ends when all work but the services has ended, and then stops the services. A run with
    only services ends at Ctrl-C.
    """
    from moorage.api.options import budget_of
    from moorage.api.run import run_on
    from moorage.cli import inputs
    from moorage.cli.outputs import Outputs, title_of
    from moorage.engine.backend import backend_named

    outputs, seconds = Outputs(json, report, history), inputs.search_seconds(search_time)
    backend = backend_named(
        on, context=context, namespace=namespace, partition=partition, account=account, qos=qos
    )
    outcome = run_on(
        backend,
        inputs.read(files, outputs, nodes, policy, live=backend.own_cluster()),
        logs=logs,
        progress=True,
        resume=resume,
        placer=placer,
        planner=planner,
        goal=goal,
        budget=budget_of(seconds, steps, seed),
    )
    outputs.deliver(outcome, title_of("Run", files))
    if outcome.interrupted:
        return Status.INTERRUPTED
    return Status.DONE if outcome.ok else Status.WORK_FAILED
