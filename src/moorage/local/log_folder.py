"""The folder of logs. Root may be making it where other users can move things about."""

import errno
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from moorage.local.shim.logs import Folder
from moorage.local.shim.protocol import Account
from moorage.model.errors import InputError

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class LogFolder:
    """Makes the folder and holds it open. Raises `InputError` if logs cannot be written there."""

    def __init__(self, path: Path, *, probe: bool = True) -> None:
        """With `probe`, check that a file can be made. A server must start even on a full disk."""
        self.path = path
        try:
            # Links are followed once, before the folder is made, and never after.
            self.real = Path(os.path.realpath(path))
            self._made = [each for each in (self.real, *self.real.parents) if not each.exists()]
            self.real.mkdir(parents=True, exist_ok=True)
            if probe:
                tempfile.TemporaryFile(dir=self.real).close()
            self.opened = Folder(os.open(self.real, _FOLDER), str(self.real), parents=True)
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError.of(
                f"cannot write logs in {path}: {cause}.", "Use a folder that you may write to."
            ) from error

    @property
    def descriptor(self) -> int:
        """The folder's descriptor. The folder is made again if it has been removed."""
        return self.opened.current()

    def close(self) -> None:
        os.close(self.opened.held)

    def make_user_folder(self, account: Account, label: str) -> Path:
        """Let another user through to their logs, and give them a folder to write in."""
        name, folder = f"user-{label}", self.descriptor
        for each in self._made:
            _make_passable(each)
        with suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=folder)
        own = os.open(name, _FOLDER, dir_fd=folder)
        try:
            owner = os.fstat(own).st_uid
            if owner != account.uid and (owner != os.geteuid() or os.listdir(own)):  # noqa: PTH208
                raise FileExistsError(errno.EEXIST, f"{name} is there already, and is not theirs")
            os.fchown(own, account.uid, account.gid)
        finally:
            os.close(own)
        return self.path / name

    def first_closed_to(self, account: Account) -> Path | None:
        """Return the first folder on the way here whose mode keeps this user out."""
        for each in reversed((self.real, *self.real.parents)):
            found = each.stat()
            in_group = stat.S_IXGRP if found.st_gid in account.groups else stat.S_IXOTH
            if not found.st_mode & (stat.S_IXUSR if found.st_uid == account.uid else in_group):
                return each
        return None


def make_own(folder: Path, mode: int) -> None:
    """See to it that a folder exists, and that nobody else can put anything into it."""
    try:
        folder.mkdir(mode, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, "it belongs to another user")
        folder.chmod(mode)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError.of(f"cannot use {folder}: {cause}.", "Move it out of the way.") from error


def _make_passable(folder: Path) -> None:
    """Let everyone pass through a folder, whatever root's umask. That shows no name or content."""
    descriptor = os.open(folder, _FOLDER)
    try:
        mode = stat.S_IMODE(os.fstat(descriptor).st_mode)
        os.fchmod(descriptor, mode | stat.S_IXGRP | stat.S_IXOTH)
    finally:
        os.close(descriptor)
