"""Log files. The keeper holds none open, so their number is not bound by its descriptors."""

import os
from contextlib import suppress

from .messages import Account

_NEW = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
_OLD = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK


class Logs:
    """The files of one folder, which is held open: a link put in its place leads us nowhere."""

    def __init__(self, folder: int, *, private: bool) -> None:
        os.set_inheritable(folder, False)
        self._folder = folder
        self._mode = 0o600 if private or os.geteuid() == 0 else 0o666

    def create(self, stem: str, suffix: str, owner: Account | None = None) -> tuple[str, int]:
        """The name and descriptor of a new file. One that an earlier run left is never touched."""
        name, copy = stem + suffix, 1
        while True:
            try:
                log = os.open(name, _NEW, self._mode, dir_fd=self._folder)
                break
            except FileExistsError:
                copy += 1
                name = f"{stem}-{copy}{suffix}"
        try:
            if owner:
                os.fchown(log, owner.uid, owner.gid)
        except OSError:
            os.close(log)
            raise
        return name, log

    def note(self, name: str, text: str) -> None:
        """Add a line of our own. A full disk or a deleted log is no reason to lose the outcome."""
        with suppress(OSError):
            log = os.open(name, _OLD, dir_fd=self._folder)
            try:
                # With a second name, it may be any file that the work has linked here.
                if os.fstat(log).st_nlink == 1:
                    os.write(log, f"moorage: {text}\n".encode(errors="backslashreplace"))
            finally:
                os.close(log)

    def replace(self, source: str, target: str) -> None:
        os.replace(source, target, src_dir_fd=self._folder, dst_dir_fd=self._folder)

    def discard(self, name: str) -> None:
        with suppress(OSError):
            os.unlink(name, dir_fd=self._folder)
