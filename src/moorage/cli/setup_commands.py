"""The small commands `moorage backup`, `completion`, `schema` and `tour`."""

import json
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status, tell
from moorage.cli.server_connection import client_for, present
from moorage.cli.workload_commands import run
from moorage.model.wording import size
from moorage.server.client import NoServerError

_TOUR = Path(__file__).parent.parent / "examples" / "tour.yaml"

Shell = Annotated[
    Literal["bash", "zsh", "fish"], Parameter(help="The shell that will load the script.")
]
File = Annotated[Path, Parameter(name="FILE", help="A new file, or an earlier backup to replace.")]


def backup(file: File, /, *, json: options.Json = False, home: options.Home = None) -> None:
    """Back up the server's store: its queue, history and policy, but no logs.

    The server may be running. Only its user may do this, and only they can read the copy.
    """
    from moorage.server.store.database import back_up

    client = client_for(home)
    try:
        store = Path(client.get("/v1/server").get("store") or client.home.store)
    except NoServerError:
        if not (store := client.home.store).exists():
            raise
    back_up(store, file)
    answer = {"file": str(file.absolute()), "store": str(store), "bytes": file.stat().st_size}
    done = f"Backed up {store} to {file}: {size(file.stat().st_size)}."
    present(answer, json, lambda screen: screen.line(done))


def completion(shell: Shell, /) -> None:
    """Print a script that completes commands, flags and ids in bash, zsh or fish.

    Load it as the shell starts: `source <(moorage completion bash)`, the same for zsh, or
    `moorage completion fish | source`.
    """
    from moorage.cli.app import application

    print(application().generate_completion(shell=shell))
    if shell == "zsh":
        print("compdef _cyclopts_moorage moorage")  # The script alone only defines the function.


def schema() -> None:
    """Print the JSON Schema of the workload file, with which editors complete and check keys."""
    from moorage.spec.schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def tour(*, json: options.Json = False, report: options.Report = Path("tour.html")) -> Status:
    """Run a small example of services, jobs and a workflow, and write its report to tour.html."""
    tell(f"Running {_TOUR}, which is worth a read.")
    return run(str(_TOUR), json=json, report=report)
