"""Runs Slurm's commands, with no shell, and names the cause when one fails."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from moorage.model.errors import EngineError
from moorage.model.wording import duration

PATIENCE = 120.0
"""Seconds for one command. Slurm's own retries give up sooner."""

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
_RESPECTED = ("SBATCH_RESERVATION", "SBATCH_WCKEY")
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
    folder: Path | None = None,
    timeout: float = PATIENCE,
) -> str:
    """What the command prints, with times as Unix seconds. `env` is laid over our own.

    A terminal's Ctrl-C does not reach it, so a change is never left half made.
    """
    require(program)
    try:
        done = subprocess.run(
            [program, *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**_environment(), **(env or {})},
            cwd=folder,
            timeout=timeout,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        said = f"no answer within {duration(timeout)}"
        raise NoAnswerError(f"Slurm's {program} gave {said}.", said) from None
    except OSError as error:
        said = f"{program} cannot be started: {error.strerror}"
        raise SlurmError(f"Slurm's {said}.", said) from None
    printed = done.stdout.decode(errors="replace")
    if done.returncode:
        raise _failure(program, done.stderr.decode(errors="replace"), printed, done.returncode)
    return printed


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name in _RESPECTED or not name.startswith(_PREFERENCES)
    }
    return kept | _PLAIN


def _failure(program: str, complaint: str, printed: str, status: int) -> SlurmError:
    lines = (complaint.strip() or printed.strip()).splitlines()[-4:]
    bare = (re.sub(rf"^({program}: )?(error: |fatal: )?", "", line).strip() for line in lines)
    said = "; ".join(dict.fromkeys(filter(None, bare))) or f"exit status {status}"
    for pattern, kind, cause in _CAUSES:
        if re.search(pattern, said, re.IGNORECASE):
            return kind(f"{program} {cause}.\nIt said: {said}", said, printed)
    return SlurmError(f"Slurm's {program} failed: {said}", said, printed)
