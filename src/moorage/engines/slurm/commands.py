"""Runs Slurm's commands, with no shell, and names the cause when one fails."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Mapping

from moorage.model.errors import EngineError
from moorage.model.wording import duration

PATIENCE = 120.0
"""Seconds for one command."""
_BETWEEN_LOOKS = 0.1

# A user's settings in these would filter or reshape what a command prints or does.
_PREFERENCES = (
    "SACCT_",
    "SCANCEL_",
    "SCONTROL_",
    "SINFO_",
    "SPRIO_",
    "SQUEUE_",
    "SSHARE_",
    "SBATCH_",
    "SLURM_CLUSTERS",
)
_PLAIN = {"LC_ALL": "C", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


class SlurmError(EngineError):
    """A command has failed."""

    def __init__(self, message: str, said: str = "", printed: str = "") -> None:
        super().__init__(message)
        self.said = said
        """Slurm's own words, on one line."""
        self.printed = printed
        """Its standard output."""


class NoAnswerError(SlurmError):
    """It is worth trying again. What was asked may have been done all the same."""


class NoRightError(SlurmError):
    """The user is not allowed to."""


class NoAccountingError(SlurmError):
    """The cluster keeps no accounting database, or it cannot be reached."""


_CAUSES: tuple[tuple[str, type[SlurmError], str], ...] = (
    (
        r"accounting storage is disabled|not running a supported accounting_storage",
        NoAccountingError,
        "needs Slurm's accounting database, and this cluster has none (AccountingStorageType)",
    ),
    (
        r"problem talking to the database|persistent connection|slurmdbd",
        NoAccountingError,
        "cannot reach Slurm's accounting database (slurmdbd)",
    ),
    (
        r"unable to contact slurm controller|socket timed out|zero bytes were|standby mode"
        r"|connection (refused|reset|failure)|transport endpoint|temporarily (unav|unable)",
        NoAnswerError,
        "cannot reach Slurm's controller (slurmctld)",
    ),
    (
        r"access/permission denied|invalid user id|not authorized",
        NoRightError,
        "needs a right that this user lacks in Slurm, such as an operator's (AdminLevel)",
    ),
    (
        r"configuration source|process configuration file",
        SlurmError,
        "cannot read the cluster's slurm.conf, which SLURM_CONF may name",
    ),
    (r"munge|authentication", SlurmError, "cannot prove to Slurm who the user is"),
)


def require(*programs: str) -> None:
    if missing := [program for program in programs if shutil.which(program) is None]:
        raise SlurmError(
            f"Slurm's {', '.join(missing)} cannot be found on the PATH.\n"
            "Run moorage on a login node of the cluster, or install Slurm's client commands."
        )


def call(
    program: str,
    *arguments: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout: float = PATIENCE,
    give_up: Callable[[str], bool] | None = None,
) -> str:
    """Run a command, and return what it prints. Its environment is `env`, or `plain_environment`.

    A terminal's Ctrl-C does not reach it, so a change is never left half made. A command without
    input is ended as soon as `give_up` is true of its standard error so far.
    """
    require(program)
    try:
        process = subprocess.Popen(
            [program, *arguments],
            executable=shutil.which(program),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=plain_environment() if env is None else env,
            start_new_session=True,
        )
    except OSError as error:
        said = f"{program} cannot be started: {error.strerror}"
        raise SlurmError(f"Slurm's {said}.", said) from None
    with process:
        try:
            output, complaint = _await(program, process, os.fsencode(stdin), timeout, give_up)
        finally:
            if process.returncode is None:  # A site's wrapper has the real command as its child.
                os.killpg(process.pid, signal.SIGKILL)
    printed = output.decode(errors="replace")
    if process.returncode:
        raise _failure(program, complaint.decode(errors="replace"), printed, process.returncode)
    return printed


def plain_environment() -> dict[str, str]:
    """Our environment without the user's preferences, and with times as Unix seconds."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_PREFERENCES)}
    return kept | _PLAIN


def _await(
    program: str,
    process: subprocess.Popen[bytes],
    stdin: bytes,
    timeout: float,
    give_up: Callable[[str], bool] | None,
) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return process.communicate(stdin, _BETWEEN_LOOKS if give_up else timeout)
        except subprocess.TimeoutExpired as so_far:
            complaint = (so_far.stderr or b"").decode(errors="replace")
        if give_up and give_up(complaint):
            said = _on_one_line(program, complaint)
            raise NoAnswerError(f"Slurm's {program} was ended before it answered.", said)
        if time.monotonic() >= deadline:
            said = f"no answer within {duration(timeout)}"
            raise NoAnswerError(f"Slurm's {program} gave {said}.", said)


def _on_one_line(program: str, text: str) -> str:
    lines = text.strip().splitlines()[-4:]
    bare = (re.sub(rf"^({program}: )?(error: |fatal: )?", "", line).strip() for line in lines)
    return "; ".join(dict.fromkeys(filter(None, bare)))


def _failure(program: str, complaint: str, printed: str, status: int) -> SlurmError:
    said = _on_one_line(program, complaint.strip() or printed) or f"exit status {status}"
    for pattern, kind, cause in _CAUSES:
        if re.search(pattern, said, re.IGNORECASE):
            return kind(f"{program} {cause}.\nIt said: {said}", said, printed)
    return SlurmError(f"Slurm's {program} failed: {said}", said, printed)
