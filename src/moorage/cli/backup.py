"""`moorage backup`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.status import Status
from moorage.cli.talking import client_for, present
from moorage.model.wording import size
from moorage.server.client import NoServerError

File = Annotated[Path, Parameter(name="FILE", help="A new file, or an earlier backup to replace.")]


def backup(file: File, /, *, json: options.Json = False, home: options.Home = None) -> Status:
    """Copy the server's store: its queue, history and policy, but no logs.

    The server may be running. Only its user may do this, and only they can read the copy.
    """
    from moorage.server.backup import back_up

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
    return Status.DONE
