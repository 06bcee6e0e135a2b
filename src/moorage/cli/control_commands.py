"""The commands that change work, nodes or the policy on a server."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status, tell
from moorage.cli.server_connection import Work, client_for, present, sent_files
from moorage.model.errors import InputError
from moorage.model.identity import PartId
from moorage.model.wording import plural
from moorage.report import queue_phrases, queue_terminal
from moorage.report.queue_phrases import Json, label
from moorage.report.screen import Screen
from moorage.server.client import work_path

File = Annotated[
    options.File,
    Parameter(required=False, help="Workload files that have a `policy`. `-` is standard input."),
]
Preset = Annotated[options.Policy, Parameter(name="--policy", help=options.PRESETS)]
Reason = Annotated[
    str,
    Parameter(
        help="Why the policy is changed. It is kept with the new version.", show_default=False
    ),
]
Version = Annotated[
    int | None, Parameter(help="The version to restore. The default is the previous one.")
]
Priority = Annotated[
    int,
    Parameter(help="The new priority. Higher goes first. An owner may lower it and raise it back."),
]
Service = Annotated[
    Work,
    Parameter(
        name="SERVICE", help="A service's id or name, or one of its containers as in `web/app`."
    ),
]
Count = Annotated[int, Parameter(help="The new number of replicas.")]
Nodes = Annotated[
    str,
    Parameter(
        name="NODES", required=True, help="Nodes, as in `n[01-04]`, or a set, as in `rack/r1`."
    ),
]
Undo = Annotated[options.Switch, Parameter(help="Open the nodes to new work again.")]


def cancel(*references: Work, json: options.Json = False, home: options.Home = None) -> Status:
    """Cancel work: stop it if it runs, or take it out of the queue."""

    def show(screen: Screen, item: Json) -> None:
        if item["state"] in queue_phrases.UNFINISHED:
            screen.line(f"Stopping {label(item)}.")
        elif item["state"] == "cancelled":
            screen.line(f"Cancelled {label(item)}.")
        else:
            screen.line(f"Too late: {label(item)} has ended, as ", queue_phrases.state(item), ".")

    return _change(references, "cancel", {}, json, home, show)


def hold(*references: Work, json: options.Json = False, home: options.Home = None) -> Status:
    """Keep work from starting until it is released. Its running parts go on."""

    def show(screen: Screen, item: Json) -> None:
        if item["state"] == "running":
            screen.line(f"Holding {label(item)}: what runs goes on, and no more starts.")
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
    """Change the priority of work, which moves it ahead in the queue or back."""

    def show(screen: Screen, item: Json) -> None:
        screen.line(f"The priority of {label(item)} is now {item['priority']}.")

    return _change([reference], "priority", {"priority": priority}, json, home, show)


def scale(
    service: Service, count: Count, /, *, json: options.Json = False, home: options.Home = None
) -> Status:
    """Change the number of a service's replicas."""
    part = PartId.parse(service)
    reference, container = (part.work, part.part) if part.index is None else (service, "")

    def show(screen: Screen, item: Json) -> None:
        replicas = plural(count, "replica") + (container and f" of {container}")
        screen.line(f"Scaling {label(item)} to {replicas}.")
        screen.hint(f"`moorage status {item['id']}` shows how far it is.")

    body: Json = {"count": count, "container": container} if container else {"count": count}
    return _change([reference], "scale", body, json, home, show)


def drain(
    *nodes: Nodes, undo: Undo = False, json: options.Json = False, home: options.Home = None
) -> None:
    """Close nodes to new work. Jobs there run to their end, and services move away."""
    client = client_for(home)
    answer = client.post(
        "/v1/nodes/" + ("undrain" if undo else "drain"), {"nodes": ",".join(nodes)}
    )

    def show(screen: Screen) -> None:
        queue_terminal.show_drained(screen, answer["drained"], client.get("/v1/nodes")["nodes"])

    present(answer, json, show)


def _change(
    references: Sequence[str],
    action: str,
    body: Json,
    as_json: bool,
    home: Path | None,
    show_one: Callable[[Screen, Json], None],
) -> Status:
    """Apply the action to each piece of work. One refusal does not stop the others."""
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
    queue_terminal.show_headline(screen, item, time.time(), reason=item["state"] == "waiting")


policy = App(name="policy", help="Show the server's policy, change it, or roll it back.")


@policy.default
@policy.command(sort_key=0)
def show(*, json: options.Json = False, home: options.Home = None) -> None:
    """Show the policy in force, and its latest versions."""
    answer = client_for(home).get("/v1/policy")
    present(answer, json, lambda screen: queue_terminal.show_policy(screen, answer))


@policy.command(name="set", sort_key=1)
def set_(
    *files: File,
    preset: Preset = None,
    reason: Reason = "",
    json: options.Json = False,
    home: options.Home = None,
) -> None:
    """Override the policy in force with files or a preset. The change applies at once."""
    from moorage.model.policy import PRESETS

    if not files and preset is None:
        raise InputError.of("There is nothing to set.", "Give a FILE, or --policy NAME.")
    for file in files:
        if file in PRESETS and not Path(file).exists():
            raise InputError.of(f"{file} is a preset, not a file.", f"Write --policy {file}.")
    body: Json = {"files": sent_files(files), "reason": reason}
    if preset is not None:
        body["preset"] = preset
    _changed(client_for(home).post("/v1/policy", body), json)


@policy.command(sort_key=2)
def rollback(
    to: Annotated[Version, Parameter(name="VERSION")] = None,
    /,
    *,
    json: options.Json = False,
    home: options.Home = None,
) -> None:
    """Go back to an earlier version of the policy."""
    body = {} if to is None else {"version": to}
    _changed(client_for(home).post("/v1/policy/rollback", body), json)


@policy.command(sort_key=3)
def reset(*, json: options.Json = False, home: options.Home = None) -> None:
    """Go back to the policy of the files that the server was started with."""
    _changed(client_for(home).post("/v1/policy/reset"), json)


def _changed(answer: Json, as_json: bool) -> None:
    def show_change(screen: Screen) -> None:
        queue_terminal.show_policy(screen, answer)
        screen.hint(
            f"Version {answer['version']} is in force. `moorage policy rollback` undoes it."
        )

    present(answer, as_json, show_change)
