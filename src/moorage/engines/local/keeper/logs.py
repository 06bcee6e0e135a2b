"""The folder of logs. The keeper holds no log open, so its descriptors set them no limit."""

import errno
import os
import stat
from contextlib import suppress

from .messages import Account

_NEW = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
_OLD = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = getattr(os, "O_PATH", 0) | _FOLDER


class Folder:
    """A folder that is held open, and made again if it is removed.

    A link that is put in its place, or in that of a folder above it, leads us nowhere.
    """

    def __init__(self, descriptor: int, path: str, *, parents: bool) -> None:
        """`path` is absolute and has no links. With `parents`, the folders above are made too."""
        os.set_inheritable(descriptor, False)
        self.held = descriptor
        self._path = path
        self._parents = parents

    def current(self) -> int:
        """Its descriptor. That is the old folder's if no new one can be made."""
        held = os.fstat(self.held)
        with suppress(OSError):
            if os.path.samestat(os.lstat(self._path), held):
                return self.held
        with suppress(OSError):
            self._make(stat.S_IMODE(held.st_mode))
        return self.held

    def _make(self, mode: int) -> None:
        names = self._path.split("/")[1:]
        folder = os.open("/", _PASSAGE)
        try:
            for left, name in zip(reversed(range(len(names))), names, strict=True):
                made = False
                if self._parents or not left:
                    with suppress(FileExistsError):
                        os.mkdir(name, mode, dir_fd=folder)
                        made = True
                inner = os.open(name, _FOLDER if made or not left else _PASSAGE, dir_fd=folder)
                os.close(folder)
                folder = inner
                if (made or not left) and os.fstat(folder).st_uid != os.geteuid():
                    raise PermissionError(errno.EPERM, "it belongs to another user")
                if made or not left:
                    os.fchmod(folder, mode)
            os.dup2(folder, self.held, inheritable=False)
        finally:
            os.close(folder)


class Logs:
    """The files of one folder."""

    def __init__(self, folder: Folder, *, private: bool) -> None:
        self.folder = folder
        self._mode = 0o600 if private or os.geteuid() == 0 else 0o666

    def create(self, stem: str, suffix: str, owner: Account | None = None) -> tuple[str, int]:
        """The name and descriptor of a new file. One that an earlier run left is never touched."""
        name, copy = stem + suffix, 1
        while True:
            try:
                return name, self._create(name, owner and (owner.uid, owner.gid))
            except FileExistsError:
                copy += 1
                name = f"{stem}-{copy}{suffix}"

    def put_back(self, name: str, log: int) -> bool:
        """If an open log has been removed, copy it to a new file, to which `log` then refers.

        Return False if it stays removed.
        """
        if (old := os.fstat(log)).st_nlink:
            return True
        try:
            new = self._create(name, None if os.geteuid() else (old.st_uid, old.st_gid))
        except OSError:
            return False
        try:
            copied = 0
            while data := os.pread(log, 2**20, copied):
                copied += os.write(new, data)
            os.dup2(new, log)
        except OSError:
            self.discard(name)
            return False
        finally:
            os.close(new)
        return True

    def note(self, name: str, text: str) -> None:
        """Add a line of our own. A full disk or a deleted log is no reason to lose the outcome."""
        with suppress(OSError):
            log = os.open(name, _OLD, dir_fd=self.folder.current())
            try:
                # With a second name, it may be any file that the work has linked here.
                if os.fstat(log).st_nlink == 1:
                    os.write(log, f"moorage: {text}\n".encode(errors="backslashreplace"))
            finally:
                os.close(log)

    def replace(self, source: str, target: str) -> None:
        folder = self.folder.current()
        os.replace(source, target, src_dir_fd=folder, dst_dir_fd=folder)

    def discard(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self.folder.current())

    def _create(self, name: str, owner: tuple[int, int] | None) -> int:
        log = os.open(name, _NEW, self._mode, dir_fd=self.folder.current())
        try:
            if owner:
                os.fchown(log, *owner)
        except OSError:
            os.close(log)
            raise
        return log
