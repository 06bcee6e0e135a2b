"""`moorage cancel`, `hold`, `release`, `priority`, `scale` and `drain`."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from moorage.cli import options
from moorage.cli.status import Status, tell
from moorage.cli.talking import Work, client_for, present
from moorage.model.errors import InputError
from moorage.model.wording import plural
from moorage.report.queue import phrases, site, work
from moorage.report.queue.phrases import Json
from moorage.report.queue.screen import Screen
from moorage.server.client import work_path

Priority = Annotated[int, Parameter(help="Higher goes first. Only the operator may raise it.")]
Service = Annotated[
    Work, Parameter(name="SERVICE", help="An id or a name; `web/app` for one of its containers.")
]
Count = Annotated[int, Parameter(help="How many replicas it should have.")]
Nodes = Annotated[
    str,
    Parameter(name="NODES", required=True, help="As in `n[01-04]`, or a set, as in `rack/r1`."),
]
Undo = Annotated[bool, Parameter(help="Open the nodes again.", show_default=False)]


def cancel(*references: Work, json: options.Json = False, home: options.Home = None) -> Status:
    """Stop work, or take it out of the queue."""

    def show(screen: Screen, item: Json) -> None:
        if item["state"] in phrases.UNFINISHED:
            screen.line(f"Stopping {phrases.label(item)}.")
        elif item["state"] == "cancelled":
            screen.line(f"Cancelled {phrases.label(item)}.")
        else:
            screen.line(f"Too late: {phrases.label(item)} has ended, as ", phrases.state(item), ".")

    return _change(references, "cancel", {}, json, home, show)


def hold(*references: Work, json: options.Json = False, home: options.Home = None) -> Status:
    """Keep work from starting. What runs already goes on."""

    def show(screen: Screen, item: Json) -> None:
        if item["state"] == "running":
            screen.line(f"Holding {phrases.label(item)}: what runs goes on, and no more starts.")
        else:
            _show_state(screen, item)
        screen.hint(f"`moorage release {item['id']}` undoes this.")

    return _change(references, "hold", {}, json, home, show)


def release(*references: Work, json: options.Json = False, home: options.Home = None) -> Status:
    """Let held work start."""
    return _change(references, "release", {}, json, home, _show_state)


def priority(
    reference: Work, priority: Priority, /, *, json: options.Json = False, home: options.Home = None
) -> Status:
    """Move work ahead in the queue, or back."""

    def show(screen: Screen, item: Json) -> None:
        screen.line(f"The priority of {phrases.label(item)} is now {item['priority']}.")

    return _change([reference], "priority", {"priority": priority}, json, home, show)


def scale(
    service: Service, count: Count, /, *, json: options.Json = False, home: options.Home = None
) -> Status:
    """Change the number of a service's replicas."""
    reference, _, container = service.partition("/")

    def show(screen: Screen, item: Json) -> None:
        replicas = plural(count, "replica") + (container and f" of {container}")
        screen.line(f"Scaling {phrases.label(item)} to {replicas}.")
        screen.hint(f"`moorage status {item['id']}` shows how far it is.")

    body: Json = {"count": count, "container": container} if container else {"count": count}
    return _change([reference], "scale", body, json, home, show)


def drain(
    *nodes: Nodes, undo: Undo = False, json: options.Json = False, home: options.Home = None
) -> Status:
    """Close nodes to new work. Jobs there run to their end, and services move away."""
    client = client_for(home)
    answer = client.post(
        "/v1/nodes/" + ("undrain" if undo else "drain"), {"nodes": ",".join(nodes)}
    )

    def show(screen: Screen) -> None:
        site.show_drained(screen, answer["drained"], client.get("/v1/nodes")["nodes"])

    present(answer, json, show)
    return Status.DONE


def _change(
    references: Sequence[str],
    action: str,
    body: Json,
    as_json: bool,
    home: Path | None,
    show_one: Callable[[Screen, Json], None],
) -> Status:
    """One that is refused does not keep the others from being changed."""
    client, items, status = client_for(home), [], Status.DONE
    for reference in dict.fromkeys(references):
        try:
            items.append(client.post(work_path(reference, action), body))
        except InputError as error:
            tell(str(error))
            status = Status.BAD_INPUT

    def show(screen: Screen) -> None:
        for item in items:
            show_one(screen, item)

    if items:
        present({"items": items}, as_json, show)
    return status


def _show_state(screen: Screen, item: Json) -> None:
    work.show_headline(screen, item, time.time(), reason=item["state"] == "waiting")
