"""`moorage policy`."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

from moorage.cli import options
from moorage.cli.status import Status
from moorage.cli.talking import client_for, present, sent_files
from moorage.model.errors import InputError
from moorage.report.queue.phrases import Json
from moorage.report.queue.screen import Screen
from moorage.report.queue.site import show_policy

File = Annotated[
    options.File,
    Parameter(required=False, help="Workload files with a `policy`; `-` is standard input."),
]
Preset = Annotated[
    options.Policy, Parameter(name="--policy", help="A preset of the queue, such as `fair-share`.")
]
Reason = Annotated[str, Parameter(help="Why; kept with the version.", show_default=False)]
Version = Annotated[int | None, Parameter(help="By default, the one before the current.")]

policy = App(name="policy", help="Show the server's policy, change it, or roll it back.")


@policy.default
@policy.command(sort_key=0)
def show(*, json: options.Json = False, home: options.Home = None) -> Status:
    """Show the policy in force, and its latest versions."""
    answer = client_for(home).get("/v1/policy")
    present(answer, json, lambda screen: show_policy(screen, answer))
    return Status.DONE


@policy.command(name="set", sort_key=1)
def set_(
    *files: File,
    preset: Preset = None,
    reason: Reason = "",
    json: options.Json = False,
    home: options.Home = None,
) -> Status:
    """Lay files or a preset over the policy in force. It holds at once."""
    from moorage.model.presets import PRESETS

    if not files and preset is None:
        raise InputError.of("There is nothing to set.", "Give a FILE, or --policy NAME.")
    for file in files:
        if file in PRESETS and not Path(file).exists():
            raise InputError.of(f"{file} is a preset, not a file.", f"Write --policy {file}.")
    body: Json = {"files": sent_files(files), "reason": reason}
    if preset is not None:
        body["preset"] = preset
    return _changed(client_for(home).post("/v1/policy", body), json)


@policy.command(sort_key=2)
def rollback(
    to: Annotated[Version, Parameter(name="VERSION")] = None,
    /,
    *,
    json: options.Json = False,
    home: options.Home = None,
) -> Status:
    """Go back to an earlier version."""
    body = {} if to is None else {"version": to}
    return _changed(client_for(home).post("/v1/policy/rollback", body), json)


@policy.command(sort_key=3)
def reset(*, json: options.Json = False, home: options.Home = None) -> Status:
    """Go back to the policy of the files that the server was started with."""
    return _changed(client_for(home).post("/v1/policy/reset"), json)


def _changed(answer: Json, as_json: bool) -> Status:
    def show_change(screen: Screen) -> None:
        show_policy(screen, answer)
        screen.hint(
            f"Version {answer['version']} is in force. `moorage policy rollback` undoes it."
        )

    present(answer, as_json, show_change)
    return Status.DONE
