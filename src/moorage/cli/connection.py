"""What the commands that talk to the server share."""

import json
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from moorage.cli.exit_status import tell
from moorage.model.errors import Diagnostic, InputError
from moorage.report.queue_phrases import Json
from moorage.report.queue_screen import Screen
from moorage.report.text import plain
from moorage.server.client import Client, work_path
from moorage.server.home import for_client

if TYPE_CHECKING:
    from cyclopts.completion import CompletionContext


def client_for(home: Path | None) -> Client:
    return Client(for_client(home), tell)


def present(answer: Json, as_json: bool, show: Callable[[Screen], None]) -> None:
    for warning in answer.get("warnings", ()):
        tell(f"warning: {warning}")
    if as_json:
        print(json.dumps(answer))
    else:
        show(Screen(sys.stdout))


def described(
    client: Client, reference: str, *, every_attempt: bool, state: str | None, env: bool
) -> Json:
    """One item for `status`. With a `state`, it has all attempts in that state and no others."""
    item = client.get(work_path(reference))
    if item.get("more_attempts") and (every_attempt or state):
        path = work_path(f"{item['id']}:{item['name']}")
        item["attempts"] = []
        while item["more_attempts"]:
            last = item["attempts"][-1]["id"] if item["attempts"] else 0
            page = client.get(path, {"after": last})
            item["attempts"] += page["attempts"]
            item["more_attempts"] = page["more_attempts"]
    if state:
        item["attempts"] = [each for each in item["attempts"] if each["state"] == state]
    return item if env or "env" not in item else item | {"env": None}


def sent_files(paths: Sequence[str]) -> list[Json]:
    """We read them, since the server opens no path of a user's."""
    from moorage.files.source import read_source

    sources = []
    complaints: list[Diagnostic] = []
    for path in paths:
        try:
            sources.append(read_source(path))
        except InputError as error:
            complaints.extend(error.complaints)
    if complaints:
        raise InputError(complaints)
    return [
        {"name": each.name, "folder": exact(each.folder), "text": each.text} for each in sources
    ]


def exact(text: str | bytes | Path) -> str:
    """Its bytes as the API spells them, whatever our locale makes of them."""
    return os.fsencode(text).decode("utf-8", "surrogateescape")


def _own_work(context: "CompletionContext") -> list[tuple[str, str]]:
    """For the shell's completion."""
    client = client_for(context["--home"].value or None)
    items = client.get("/v1/work", {"user": client.get("/v1/server")["you"], "all": 1})["items"]
    return [(str(item["id"]), plain(f"{item['name']}, {item['state']}")) for item in items]


Work = Annotated[
    str,
    Parameter(name="WORK", required=True, completer=_own_work, help="An id, or a name of yours."),
]
Part = Annotated[
    Work, Parameter(help="An id, a name of yours, or a part such as `17[3]` or `align/map`.")
]
