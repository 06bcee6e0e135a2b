"""Starting one process, and saying why it did not start or how it ended."""

import errno
import os
import select
import signal
import struct
from collections.abc import Mapping
from typing import NamedTuple

from . import _launch
from .cgroups import files
from .logs import Logs
from .messages import Account, Limits
from .users import acting_as

NOT_FOUND, CANNOT_RUN = 127, 126

_OOM_SCORE = "/proc/self/oom_score_adj"
_FAILURE = struct.Struct("ii")
_LONGEST_START = 2_000
"""In milliseconds. Another user can suspend a process that is theirs, and must not hold us up."""


class Launch(NamedTuple):
    command: list[str]
    workdir: str
    env: Mapping[str, str | None]
    log_stem: str
    log_suffix: str
    account: Account | None
    umask: int | None
    cgroup: str
    """Its name. A launch that finds the cgroup there joins it."""
    limits: Limits


class StartError(Exception):
    def __init__(self, exit_code: int, reason: str) -> None:
        super().__init__(reason)
        self.exit_code = exit_code
        self.reason = reason
        self.log: str | None = None


class Spawner:
    def __init__(self, environment: dict[str, str], logs: Logs) -> None:
        self._environment = {
            name: os.fsencode(f"{name}={environment[name]}") for name in environment
        }
        self._path = environment.get("PATH")
        self._logs = logs
        self._null = os.open(os.devnull, os.O_RDONLY)
        # What shields moorage from the OOM killer must not shield the work.
        self._resets = [_OOM_SCORE] if (files.number(_OOM_SCORE) or 0) < 0 else []

    def spawn(self, launch: Launch, doors: list[str]) -> tuple[int, str]:
        """Start a session's leader in the cgroups of these doors. Return its PID and its log."""
        try:
            name, log = self._logs.create(launch.log_stem, launch.log_suffix, launch.account)
        except OSError as error:
            reason = f"cannot create the log {launch.log_stem + launch.log_suffix!r}"
            raise StartError(CANNOT_RUN, f"{reason}: {error.strerror}") from error
        try:
            return self._spawn(launch, log, [*self._resets, *doors]), name
        except StartError as error:
            error.log = name
            self._logs.note(name, error.reason)
            raise
        finally:
            os.close(log)
            os.chdir("/")

    def _spawn(self, launch: Launch, log: int, zeroed: list[str]) -> int:
        name, path = launch.command[0], launch.env.get("PATH", self._path)
        try:
            with acting_as(launch.account):
                # The child inherits the folder; with one thread, nobody else notices.
                _enter(launch.workdir)
                program = _find(name, os.defpath if path is None else path)
            return self._start(launch, program, log, zeroed)
        except (OSError, ValueError) as error:
            raise StartError(CANNOT_RUN, f"cannot run {name!r}: {_cause(error)}") from error

    def _start(self, launch: Launch, program: str, log: int, zeroed: list[str]) -> int:
        account = launch.account
        listener, reporter = os.pipe()
        own_umask = None if launch.umask is None else os.umask(launch.umask)
        try:
            try:
                pid = _launch.start(
                    os.fsencode(program),
                    list(map(os.fsencode, launch.command)),
                    self._variables(launch.env),
                    list(map(os.fsencode, zeroed)),
                    account and (account.uid, account.gid, account.groups),
                    (self._null, log, reporter),
                )
            finally:
                os.close(reporter)
                if own_umask is not None:
                    os.umask(own_umask)
            failure = _listen(listener)
        finally:
            os.close(listener)
        if not failure:
            return pid
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        step, number = _FAILURE.unpack(failure)
        if step == _launch.EXECUTE:
            with acting_as(account):
                raise _refusal(program, number)
        deeds = {_launch.SET_UP: "set up the process", _launch.BECOME: "change the user"}
        deed = deeds.get(step) or f"write to {zeroed[step]}"
        raise StartError(CANNOT_RUN, f"cannot {deed}: {os.strerror(number)}")

    def _variables(self, own: Mapping[str, str | None]) -> list[bytes]:
        variables = self._environment.copy()
        for name, value in own.items():
            if not name or "=" in name:
                raise ValueError("illegal environment variable name")
            if value is None:
                variables.pop(name, None)
            else:
                variables[name] = os.fsencode(f"{name}={value}")
        return list(variables.values())


def exit_code(status: int) -> int:
    """As a shell gives it. A negative status is the signal that ended the process."""
    return 128 - status if status < 0 else status


def describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        return f"killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"killed by signal {-status}"


def _listen(listener: int) -> bytes:
    """The child's report of its failure. A successful exec closes the pipe without one."""
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    return os.read(listener, _FAILURE.size) if poll.poll(_LONGEST_START) else b""


def _cause(error: OSError | ValueError) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _enter(workdir: str) -> None:
    try:
        os.chdir(workdir)
    except (OSError, ValueError) as error:
        reason = f"cannot enter the workdir {workdir!r}: {_cause(error)}"
        raise StartError(CANNOT_RUN, reason) from error


def _find(name: str, path: str) -> str:
    """The first executable file of this name, or else one that will fail for lack of the right."""
    if "/" in name:
        return name
    found = []
    for folder in path.split(os.pathsep):
        candidate = f"{folder or '.'}/{name}"
        # Most candidates are missing, and `access` says so without the cost of an exception.
        if os.access(candidate, os.F_OK, effective_ids=True) and os.path.isfile(candidate):
            if os.access(candidate, os.X_OK, effective_ids=True):
                return candidate
            found.append(candidate)
    if not found:
        raise StartError(NOT_FOUND, f"command {name!r} not found on PATH")
    return found[0]


def _refusal(program: str, number: int) -> StartError:
    code, cause = CANNOT_RUN, os.strerror(number)
    if number in (errno.ENOENT, errno.ENOTDIR):
        code = NOT_FOUND
        if not os.path.exists(program):
            return StartError(code, f"command {program!r} not found")
        cause = "its interpreter was not found (check the #! line and the line endings)"
    elif number == errno.EACCES and os.path.exists(program):
        cause = "it is a folder" if os.path.isdir(program) else "it is not executable"
    elif number == errno.ENOEXEC:
        cause = "it is not a program for this machine, and has no #! line"
    return StartError(code, f"cannot run {program!r}: {cause}")
