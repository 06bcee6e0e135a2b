"""Fetches a site's settings and history, as the files that an administrator would export."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Fetched, Source
from moorage.local.users import own_name
from moorage.model.errors import InputError
from moorage.model.policy import Policy
from moorage.slurm import commands
from moorage.slurm.accounting.cells import COLUMNS
from moorage.slurm.commands import NoAccountingError, NoRightError, call
from moorage.slurm.config import records
from moorage.slurm.config.records import Record
from moorage.slurm.config.site import site_of
from moorage.slurm.config.syntax import read_config, read_scontrol

_CONFIGLESS = Path("/run/slurm/conf/slurm.conf")
"""Where slurmd or sackd keeps the copy that it has from the controller."""


@dataclass(frozen=True)
class SiteExport:
    """A cluster's settings, and what they let this user see and do."""

    printed: str
    settings: Record
    database: Record | None = None
    """The settings of slurmdbd. None if there is none, or it could not be reached."""

    @classmethod
    def take(cls) -> Self:
        """Ask the live cluster. Raises `NoRightError` if this user would see only a part of it."""
        export = cls.of_controller()
        for kind in ("jobs", "nodes", "partitions"):
            if kind in export.settings.options("PrivateData"):
                export.require_operator(f"With PrivateData={kind}, seeing all {kind}")
        if export.has_accounting:
            with suppress(NoAccountingError):
                export = replace(export, database=export._database_settings("jobs"))
        return export

    @classmethod
    def of_controller(cls) -> Self:
        """Ask only the controller, with no check of this user's rights."""
        return cls.of(call("scontrol", "show", "config"))

    @classmethod
    def of(cls, printed: str) -> Self:
        return cls(printed, _settings("scontrol show config", printed))

    @property
    def name(self) -> str:
        return self.settings.text("ClusterName")

    @property
    def hides_jobs(self) -> bool:
        """True if either daemon shows users only their own jobs, or slurmdbd has not said."""
        if self.has_accounting and self.database is None:
            return True
        daemons = (self.settings, self.database or Record())
        return any("jobs" in each.options("PrivateData") for each in daemons)

    @property
    def has_accounting(self) -> bool:
        return self.settings.text("AccountingStorageType").endswith("slurmdbd")

    @property
    def conf(self) -> Path | None:
        """The path of slurm.conf, if it can be read on this machine."""
        names = (os.environ.get("SLURM_CONF"), self.settings.text("SLURM_CONF"), _CONFIGLESS)
        return next((Path(name) for name in names if name and os.access(name, os.R_OK)), None)

    @property
    def is_slurm_user(self) -> bool:
        """True for root and SlurmUser, whom no limit binds."""
        slurm_user = re.search(r"\(([0-9]+)\)", self.settings.text("SlurmUser"))
        return os.geteuid() in (0, slurm_user and int(slurm_user[1]))

    def is_operator(self) -> bool:
        if self.is_slurm_user:
            return True
        query = ("sacctmgr", "-nP", "show", "user", f"name={own_name()}", "format=AdminLevel")
        return self.has_accounting and call(*query).strip() in ("Operator", "Administrator")

    def require_operator(self, action: str) -> None:
        if not self.is_operator():
            user = own_name()
            raise NoRightError(
                f"{action} takes an operator of Slurm, and {user} is none.\nAn administrator can "
                f"grant that with: sacctmgr modify user {user} set AdminLevel=Operator"
            )

    def site(self, folder: Path) -> list[str]:
        """Save the settings, nodes and partitions. Each file is named after its command."""
        return [_saved(folder, *output) for output in self._site_outputs()]

    def shares(self, folder: Path) -> list[str]:
        """Save the associations and the QOS."""
        return [_saved(folder, *output) for output in self._share_outputs()]

    def policy(self) -> Policy:
        """Read the site's accounts and limits. Raises `InputError` if they cannot be parsed."""
        outputs, errors = (*self._site_outputs(), *self._share_outputs()), Diagnostics()
        sources = (Source(command, Path.cwd(), text.encode()) for command, text in outputs)
        configs = (read_config(source, errors, Diagnostics()) for source in sources)
        site = site_of(list(filter(None, configs)), errors)
        if errors:
            raise InputError(errors.in_order(()))
        return site.policy

    def history(self, folder: Path, earliest: float, latest: float = 0.0) -> str | None:
        """Save the jobs between two times, both in seconds ago. Return None if there are none."""
        names = COLUMNS.split(",")
        lines = list(map(_line, self.accounting(names, earliest, latest)))
        return _saved(folder, "sacct", "".join([_line(names), *lines])) if lines else None

    def accounting(
        self, fields: Sequence[str], earliest: float, latest: float
    ) -> Iterator[list[str]]:
        """List everyone's jobs between two times, in queries that MaxQueryTimeRange allows."""
        self._require_accounting("Reading the history")
        database = self._database_settings("jobs")
        longest = database.read("MaxQueryTimeRange", records.time, math.inf, Diagnostics())
        if longest < math.inf and self.is_operator():
            longest = math.inf
        return commands.runs_between(fields, earliest, latest, longest)

    def _site_outputs(self) -> Iterator[tuple[str, str]]:
        yield "scontrol show config", self.printed
        for kind in ("nodes", "partitions"):
            yield f"scontrol show {kind}", call("scontrol", "--all", "show", kind)

    def _share_outputs(self) -> Iterator[tuple[str, str]]:
        self._require_accounting("Reading shares and limits")
        self._database_settings("users")
        for kind, *options in (("assoc", "tree", f"cluster={self.name}"), ("qos",)):
            yield f"sacctmgr show {kind}", call("sacctmgr", "-P", "show", kind, *options)

    def _database_settings(self, kind: str) -> Record:
        """Return slurmdbd's settings. Raises `NoRightError` if it hides this kind of record."""
        database = self.database
        if database is None:
            # The client's own slurm.conf comes first, with some of the same keys.
            printed = call("sacctmgr", "show", "config").partition("SlurmDBD configuration")[2]
            if not (database := _settings("sacctmgr show config", printed)):
                raise NoAccountingError("sacctmgr cannot reach Slurm's accounting database.")
        if kind in database.options("PrivateData"):
            self.require_operator(f"With PrivateData={kind} in slurmdbd.conf, seeing all {kind}")
        return database

    def _require_accounting(self, action: str) -> None:
        if not self.has_accounting:
            raise NoAccountingError(
                f"{action} needs Slurm's accounting database, and this cluster has none "
                "(AccountingStorageType).\nThe log of jobcomp/filetxt will do too: give it as a "
                "FILE, with slurm.conf and without --on."
            )


def _line(cells: list[str]) -> str:
    """Join a row. Line breaks become spaces, or a job's name could pose as further rows."""
    return " ".join("|".join(cells).splitlines()) + "\n"


def _settings(command: str, printed: str) -> Record:
    return read_scontrol(Source(command, Path.cwd(), printed.encode())).settings or Record()


def _saved(folder: Path, name: str, text: str) -> str:
    (path := folder / name).write_text(text, encoding="utf-8")
    return Fetched(path)
