"""Fetches a site's settings and history, as the files that an administrator would export."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from moorage.engines.local.accounts import own_name
from moorage.engines.slurm import listing
from moorage.engines.slurm.commands import NoAccountingError, NoRightError, SlurmError, call
from moorage.formats.slurm.accounting.fields import COLUMNS
from moorage.formats.slurm.config.printouts import read_scontrol
from moorage.formats.slurm.config.records import Record
from moorage.formats.source import Source

_CONFIGLESS = Path("/run/slurm/conf/slurm.conf")
"""Where slurmd or sackd keeps the copy that it has from the controller."""


@dataclass(frozen=True)
class Survey:
    printed: str
    settings: Record

    @classmethod
    def take(cls) -> Self:
        """Raises `NoRightError` if Slurm would show this user only a part of the jobs."""
        survey = cls.of(call("scontrol", "show", "config"))
        if survey.hides_jobs:
            survey.must_operate("With PrivateData=jobs, seeing everyone's jobs")
        return survey

    @classmethod
    def of(cls, printed: str) -> Self:
        config = read_scontrol(Source("scontrol show config", Path.cwd(), printed.encode()))
        return cls(printed, config.settings or Record())

    @property
    def name(self) -> str:
        return self.settings.text("ClusterName")

    @property
    def hides_jobs(self) -> bool:
        return "jobs" in self.settings.options("PrivateData")

    @property
    def has_accounting(self) -> bool:
        return self.settings.text("AccountingStorageType").endswith("slurmdbd")

    @property
    def conf(self) -> Path | None:
        """slurm.conf, if it can be read on this machine."""
        names = (os.environ.get("SLURM_CONF"), self.settings.text("SLURM_CONF"), _CONFIGLESS)
        return next((Path(name) for name in names if name and os.access(name, os.R_OK)), None)

    def must_operate(self, doing: str) -> None:
        slurm_user = re.search(r"\(([0-9]+)\)", self.settings.text("SlurmUser"))
        if os.geteuid() in (0, slurm_user and int(slurm_user[1])):
            return
        user = own_name()
        asking = ("sacctmgr", "-nP", "show", "user", f"name={user}", "format=AdminLevel")
        if not (self.has_accounting and call(*asking).strip() in ("Operator", "Administrator")):
            raise NoRightError(
                f"{doing} takes an operator of Slurm, and {user} is none.\nAn administrator can "
                f"grant that with: sacctmgr modify user {user} set AdminLevel=Operator"
            )

    def must_allow_steering(self) -> None:
        if not (kind := self.settings.text("PriorityType")).endswith("multifactor"):
            raise SlurmError(
                f"Steering needs PriorityType=priority/multifactor, and this cluster has {kind}.\n"
                "With all its weights at 0, that also starts jobs in the order of their arrival."
            )
        if (plugin := self.settings.text("PrioritySiteFactorPlugin")) and "none" not in plugin:
            raise SlurmError(
                f"Steering sets each job's site factor, and PrioritySiteFactorPlugin={plugin} "
                "does so too.\nTake that out of slurm.conf, or leave out --steer."
            )
        self.must_operate("Steering")

    def site(self, folder: Path) -> list[Path]:
        """The settings, the nodes and the partitions. Messages will name each file."""
        shown = {"config": self.printed}
        shown |= {kind: call("scontrol", "--all", "show", kind) for kind in ("nodes", "partitions")}
        return [_saved(folder, f"scontrol show {kind}", text) for kind, text in shown.items()]

    def shares(self, folder: Path) -> list[Path]:
        """The associations and the QOS."""
        self._must_account("Reading shares and limits")
        kinds = {"assoc": ("tree", f"cluster={self.name}"), "qos": ()}
        return [
            _saved(folder, f"sacctmgr show {kind}", call("sacctmgr", "-P", "show", kind, *options))
            for kind, options in kinds.items()
        ]

    def history(self, folder: Path, seconds: float) -> Path | None:
        """Of the last so many seconds. None if there was no job."""
        self._must_account("Reading the history")
        names = COLUMNS.split(",")
        lines = list(map(_line, listing.all_between(names, seconds, 0)))
        return _saved(folder, "sacct", "".join([_line(names), *lines])) if lines else None

    def _must_account(self, doing: str) -> None:
        if not self.has_accounting:
            raise NoAccountingError(
                f"{doing} needs Slurm's accounting database, and this cluster has none "
                "(AccountingStorageType).\nThe log of jobcomp/filetxt will do too: give it as a "
                "FILE, with slurm.conf and without --on."
            )


def _line(cells: list[str]) -> str:
    """Line breaks in a job's name become spaces, or a user could name a job like further rows."""
    return " ".join("|".join(cells).splitlines()) + "\n"


def _saved(folder: Path, name: str, text: str) -> Path:
    (path := folder / name).write_text(text, encoding="utf-8")
    return path
