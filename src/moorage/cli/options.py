"""The arguments that several commands share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, Token

DASH = "\0-"
"""A lone `-` goes through cyclopts in this disguise, or it would be taken for a flag."""
COMMAND = "\0:"
"""Begins the one word that holds all after `submit --`, which cyclopts must not look into."""


def disguised(words: Sequence[str]) -> list[str]:
    """No argument can hold a NUL, so none is mistaken for a disguise."""
    if "--" in words and words[0] == "submit":
        end = words.index("--")
        command = COMMAND + "".join(f"{word}\0" for word in words[end + 1 :])
        words = [words[0], command, *words[1:end]]  # First, where no flag takes it for its value.
    return [DASH if word == "-" else word for word in words]


def undisguised(message: str) -> str:
    return message.replace(DASH, "-").replace(COMMAND, "-- ").replace("\0", " ")


def _unmask(_: object, tokens: Sequence[Token]) -> str:
    return "-" if tokens[0].value == DASH else tokens[0].value


def at_home(path: str) -> str:
    """No shell expands the `~` of `--report=~/a.html`. One that names no user stays as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def _path(_: object, tokens: Sequence[Token]) -> Path:
    return Path(at_home(tokens[0].value))


def refuse_dash(_: object, value: object) -> None:
    if str(value) == DASH:
        raise ValueError("Only a FILE can be `-`. Standard output is /dev/stdout.")


PathFlag = Annotated[Path | None, Parameter(converter=_path)]
File = Annotated[
    str,
    Parameter(
        name="FILE",
        required=True,
        converter=_unmask,
        help="Workloads, graphs, logs and Slurm's files, which are merged; `-` is standard input.",
    ),
]
HistoryFile = Annotated[
    File,
    Parameter(required=False, help="Logs, histories and settings; by default, the server's."),
]
Home = Annotated[
    PathFlag,
    Parameter(help="The server's folder; or set MOORAGE_HOME. Else the machine's, or your own."),
]
HistoryOn = Annotated[
    Literal["slurm"] | None,
    Parameter(help="Fetch the history and the settings from this machine's Slurm cluster."),
]
Since = Annotated[
    str | None,
    Parameter(
        help="The start of the period: a date, or a duration back from the history's end, as in "
        "`2025-06-01` or `30d`."
    ),
]
Until = Annotated[
    str | None, Parameter(help="The end of the period, written likewise. A date means its 00:00.")
]
Json = Annotated[bool, Parameter(help="Print one JSON document.", show_default=False)]
Report = Annotated[PathFlag, Parameter(help="Write the result as a self-contained HTML page.")]
History = Annotated[PathFlag, Parameter(help="Write what ran, where and when, as CSV.")]
Nodes = Annotated[
    str | None,
    Parameter(help="Equal nodes in place of a file's: COUNT, or COUNTxCORES as in `4x8`."),
]
Columns = Annotated[
    str | None,
    Parameter(help="The columns of a sacct export with no header, as in `JobID,User,Submit`."),
]
_PRESETS = (
    "The queue's preset: `fcfs`, `easy`, `conservative`, `shortest-backfill`, `fair-share`, "
    "`efficiency` or `slurm`. The default is `easy`, or `slurm` with a slurm.conf."
)
_WORKFLOW_PLANNERS = (
    "What plans workflows: `search`, `list`, `mcp`, `eft`, `fcp`, `dsc-llb`, `heft` or `cpop`."
)
_PLANNERS = _WORKFLOW_PLANNERS + " For rings: `search`, `h1` or `h2`."
_SEVERAL = " Several, with commas, are compared."
Policy = Annotated[str | None, Parameter(help=_PRESETS)]
Policies = Annotated[str | None, Parameter(help=_PRESETS + _SEVERAL)]
WorkflowPlanner = Annotated[str, Parameter(help=_WORKFLOW_PLANNERS)]
Planner = Annotated[str, Parameter(help=_PLANNERS)]
Planners = Annotated[str, Parameter(help=_PLANNERS + _SEVERAL)]
Objective = Annotated[
    Literal["makespan", "sum-completion", "max-flow", "sum-flow", "max-stretch", "sum-stretch"],
    Parameter(name="--for", help="What the plans of the workflows should keep low."),
]
Placer = Annotated[
    str,
    Parameter(
        help="What places the services: `search`, `ilp`, `tag-popularity`, `node-candidates` or "
        "`serial`."
    ),
]
Placers = Annotated[
    str,
    Parameter(
        help="What places the services: `search`, `ilp`, `tag-popularity`, `node-candidates`, "
        "`serial`, `j-kube`, `j-kube++` or `yarn`. Several, with commas, are compared."
    ),
]
SearchTime = Annotated[str, Parameter(help="The most time that one search may take.")]
Steps = Annotated[
    int | None,
    Parameter(help="Count a search's steps, not its time: the same seed gives the same answer."),
]
Seed = Annotated[int, Parameter(help="The seed of the search.")]
Window = Annotated[
    str | None, Parameter(help="The time over which the score's terms are taken; `1d` by default.")
]
Patience = Annotated[str | None, Parameter(help="The wait that scores a half; `1h` by default.")]
Context = Annotated[str | None, Parameter(help="On Kubernetes: the kubeconfig's context.")]
