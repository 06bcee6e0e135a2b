"""The command `moorage submit`, which also starts a personal server if there is none."""

import fcntl
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from moorage.cli import options
from moorage.cli.exit_status import Status, tell
from moorage.cli.server_connection import client_for, exact, present, sent_files
from moorage.model.errors import EngineError, InputError
from moorage.report import queue_terminal
from moorage.report.queue_phrases import Json
from moorage.report.screen import Screen
from moorage.server.client import Client, CutOffError, NoServerError
from moorage.server.home import Home

_START_TIMEOUT = 120.0
_POLL_INTERVAL = 0.05
_JOB = Group("For a command", sort_key=1)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh")
_SCRIPT_HEAD = 2**16
"""How many bytes of a script are searched for #SBATCH lines."""
_USAGE = "Write `moorage submit FILE`, or `moorage submit [FLAG...] -- COMMAND`."


def _key(description: str) -> Parameter:
    return Parameter(help=description, group=_JOB)


File = Annotated[
    options.File,
    Parameter(
        required=False, help="Workload files, or `--` followed by a command and its arguments."
    ),
]
DryRun = Annotated[
    options.Switch,
    Parameter(help="Show where and when the work would start, and submit nothing."),
]
Key = Annotated[
    str | None,
    Parameter(
        help="An idempotency key, which may be any text. A second submission with the same key "
        "queues nothing and gives the same ids."
    ),
]


def submit(
    *files: File,
    name: Annotated[str | None, _key("The job's name. The default is the program's name.")] = None,
    cpu: Annotated[
        str | None,
        _key("The cores to request, as in `4` or `500m`. The default is the policy's, or 1."),
    ] = None,
    memory: Annotated[str | None, _key("The memory to request, as in `16Gi`.")] = None,
    gpu: Annotated[str | None, _key("The number of GPUs to request.")] = None,
    time_limit: Annotated[
        str | None,
        _key("The longest that the job may run, as in `2h`. A limit helps it to backfill."),
    ] = None,
    array: Annotated[
        str | None, _key("Run one job for each of these indices, as in `1-100`.")
    ] = None,
    after: Annotated[
        list[str] | None,
        _key("Start once this work has succeeded. Repeat it, or use commas, for several."),
    ] = None,
    retries: Annotated[str | None, _key("How many times to run the job again if it fails.")] = None,
    priority: Annotated[
        str | None,
        _key("The job's priority. Higher goes first, and only the operator may go above 0."),
    ] = None,
    partition: Annotated[str | None, _key("The partition in which the job runs.")] = None,
    preemptible: Annotated[
        bool | None,
        _key("Let the job use idle capacity, even beyond your limits, until other work needs it."),
    ] = None,
    dry_run: DryRun = False,
    key: Key = None,
    json: options.Json = False,
    home: options.Home = None,
) -> Status:
    """Submit workload files, or one command, to the server.

    In `moorage submit --gpu 1 -- python train.py`, everything after `--` is the command. It runs
    with the same arguments, folder and environment as in your shell.
    """
    flags = {
        "name": name,
        "cpu": cpu,
        "memory": memory,
        "gpu": gpu,
        "time_limit": time_limit,
        "array": array,
        "after": after and [each for listed in after for each in listed.split(",")],
        "retries": retries,
        "priority": priority,
        "partition": partition,
        "preemptible": preemptible,
    }
    request = _work(files, {flag: value for flag, value in flags.items() if value is not None})
    request |= {"env": _environment(), "umask": _umask(), "dry_run": dry_run}
    answer = _send(client_for(home), request, key or os.urandom(12).hex())
    answer["warnings"] += _slurm_habits(request)
    present(answer, json, lambda screen: (_show_plan if dry_run else _show)(screen, answer))
    return Status.WORK_FAILED if _leaves_out(answer) else Status.DONE


def _slurm_habits(request: Json) -> Iterator[str]:
    """Yield a warning for each thing that a user of Slurm would expect to mean something else."""
    limit = request.get("job", {}).get("time_limit", "").strip()
    if re.fullmatch(r"[0-9.]+", limit):
        yield f"--time-limit {limit} is taken as {limit} seconds. For minutes, write {limit}m."
    if script := _sbatch_script(request.get("command", ())):
        yield (
            f"The #SBATCH lines of {script} are not read, and the job does not get what they ask "
            "for. Give that as flags, such as --cpu, --memory, --gpu, --time-limit and --array."
        )


def _sbatch_script(command: Sequence[str]) -> str | None:
    """Return the script that the command runs, perhaps in a shell, if it has #SBATCH lines."""
    from shutil import which

    scripts = [which(program) or program for program in command[:1]]
    if command and Path(command[0]).name in _SHELLS:
        scripts = [word for word in command[1:] if not word.startswith("-")][:1]
    for script in scripts:
        with suppress(OSError, ValueError):
            if Path(script).is_file():
                with Path(script).open("rb") as file:
                    return (
                        script if re.search(rb"^#SBATCH\s", file.read(_SCRIPT_HEAD), re.M) else None
                    )
    return None


def _leaves_out(answer: Json) -> bool:
    if "plan" in answer:
        skipped = (each["state"] == "skipped" for each in answer["forecast"])
        return bool(answer["plan"].get("unplaced")) or any(skipped)
    return any("skipped" in item["parts"] for item in answer["items"])


def _work(words: Sequence[str], flags: Json) -> Json:
    files = [word for word in words if not word.startswith(options.COMMAND)]
    if len(files) == len(words):
        return _files(files, flags)
    if files:
        raise InputError.of(f"There is both a file, {files[0]}, and a command.", _USAGE)
    if not (command := words[0].removeprefix(options.COMMAND).split("\0")[:-1]):
        raise InputError.of("There is no command after `--`.", _USAGE)
    # The server takes a word with spaces for a command line, and makes no name of that.
    spaced = re.fullmatch(r".* .*/([A-Za-z][A-Za-z0-9_.+-]{0,63})", command[0])
    if spaced and os.access(command[0], os.X_OK):
        flags.setdefault("name", spaced[1])
    if "gpu" in flags:
        flags["resources"] = {"gpu": flags.pop("gpu")}
    return {"command": [exact(word) for word in command], "folder": _folder(), "job": flags}


def _files(files: Sequence[str], flags: Json) -> Json:
    if not files:
        raise InputError.of("There is nothing to submit.", _USAGE)
    if flags:
        flag = next(iter(flags)).replace("_", "-")
        remedy = "Put `--` before a command. A file has its own keys."
        raise InputError.of(
            f"--{flag} is for a command, and {files[0]} is taken as a file.", remedy
        )
    try:
        sent = sent_files(files)
    except InputError as error:
        from shutil import which

        if not which(files[0]):
            raise
        raise _command_without_dashes(files) from error
    if sent[0]["text"].startswith("#!") and "moorage" not in sent[0]["text"].partition("\n")[0]:
        raise _command_without_dashes(files)
    return {"files": sent}


def _command_without_dashes(words: Sequence[str]) -> InputError:
    from shlex import join

    local = "/" not in words[0] and Path(words[0]).is_file()
    remedy = f"To run it, write `moorage submit -- {'./' * local}{join(words)}`."
    return InputError.of(f"{words[0]} is a program, not a workload file.", remedy)


def _folder() -> str:
    try:
        return exact(Path.cwd())
    except FileNotFoundError:
        raise InputError.of("The current folder no longer exists.", "Go to another.") from None


def _environment() -> dict[str, str]:
    """Return the environment that we were started with. Python may add LC_CTYPE to its copy."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    pairs = (exact(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _send(client: Client, request: Json, key: str) -> Json:
    if client.home.kind == "personal":
        ensure_server(client.home)
    try:
        return client.with_retry(lambda: client.post("/v1/work", {**request, "key": key}))
    except (NoServerError, CutOffError, KeyboardInterrupt):
        if client.reached and not request["dry_run"]:
            tell(f"The work may have been queued. Repeat with --key {key}, and it runs only once.")
        raise


def _show(screen: Screen, answer: Json) -> None:
    queue_terminal.show_submitted(screen, answer["items"], len(answer["ids"]), time.time())


def _show_plan(screen: Screen, answer: Json) -> None:
    for line in answer["text"].splitlines():
        screen.line(line)
    queue_terminal.show_forecast(screen, answer["forecast"], time.time())
    screen.line("Nothing was submitted.")


def ensure_server(home: Home) -> None:
    """Start a personal server if none runs. Of several callers, one does and the others wait."""
    if _listens(home):
        return
    try:
        home.folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(home.folder / "server.log", "ab", opener=_private) as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            if not _listens(home):
                _start(home, Path(log.name))
    except OSError as error:
        raise EngineError(
            f"Cannot start a personal server in {home.folder}: {error.strerror}.\n"
            "Name another folder with XDG_STATE_HOME."
        ) from None


def _start(home: Home, log: Path) -> None:
    # The log is opened again, or the server would inherit our lock.
    with log.open("ab") as output:
        before = output.tell()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "moorage", "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    deadline = time.monotonic() + _START_TIMEOUT
    while not _listens(home):
        if server.poll() is not None or time.monotonic() > deadline:
            said = log.read_bytes()[before:].decode(errors="replace").strip()
            raise EngineError(f"A personal server did not start in {home.folder}.\n{said}".strip())
        time.sleep(_POLL_INTERVAL)
    tell(
        f"No server was running, so a personal one has started in {home.folder}.\n"
        f"It stays in the background; `kill {server.pid}` stops it."
    )


def _listens(home: Home) -> bool:
    try:
        home.connect().close()
    except OSError:
        return False
    return True


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
