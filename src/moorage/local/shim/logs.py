"""Log files: their folder, and the cap on their size, which cuts out their middle.

A log that has been cut has its head, one line that says how much is missing, and its tail. That
line is all the state there is. It starts just before a power of two, where a reader can find it.
"""

import errno
import os
import re
import stat
import time
from contextlib import suppress
from typing import NamedTuple

from .protocol import Account

_NEW = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL
_OLD = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_PASSAGE = getattr(os, "O_PATH", 0) | _FOLDER
KIB, MIB, GIB = 2**10, 2**20, 2**30
_MIN_CAP = 16 * KIB
"""What any log may hold, however full the disk is."""
_RESERVE = 4 * MIB
"""The free space that only logs below `_MIN_CAP` may use."""
_MAX_TAIL = 16 * MIB
_MIN_HEAD = 4 * KIB
_LINE = KIB
"""A cut moves by up to this much, so as to fall between two lines."""
_ROOM_FOR_NOTES = KIB
_BYTES_BETWEEN_CHECKS = 256 * KIB
_MAX_HELD_BACK = 64 * KIB
_AT_LIMIT, _LOW_ON_SPACE = "the log reached policy.log_limit", "the disk was low on space"
_CAUSES = f"{re.escape(_AT_LIMIT)}|{_LOW_ON_SPACE}"
_CUT = re.compile(
    rf"\nmoorage: (\d{{1,20}}) bytes of output were cut here, because ({_CAUSES})\n".encode()
)
_MAX_MARK = 160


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
        """Return the folder's descriptor, which is the old folder's if no new one can be made."""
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
    """The files of one log folder. None is held open, so descriptors set no limit on them."""

    def __init__(self, folder: Folder, *, private: bool) -> None:
        self.folder = folder
        self._mode = 0o600 if private or os.geteuid() == 0 else 0o666

    def create(self, stem: str, suffix: str, owner: Account | None = None) -> tuple[str, int]:
        """Create a file, and return its name and descriptor. No earlier file is ever touched."""
        name, copy = stem + suffix, 1
        while True:
            try:
                return name, self._create(name, owner and (owner.uid, owner.gid))
            except FileExistsError:
                copy += 1
                name = f"{stem}-{copy}{suffix}"

    def restore(self, name: str, log: int) -> bool:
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


class Cut(NamedTuple):
    """The line that stands for the missing middle of a log."""

    start: int
    end: int
    """`start` and `end` are offsets in the file."""
    missing: int
    cause: str

    @property
    def summary(self) -> str:
        return f"{self.missing:,} bytes were cut from the middle of its log, because {self.cause}"


def find_cut(log: int) -> Cut | None:
    size, head = os.fstat(log).st_size, _MIN_HEAD
    while head - _LINE < size:
        origin = head - _LINE
        if found := _CUT.search(os.pread(log, _LINE + _MAX_MARK, origin)):
            start, end = found.span()
            return Cut(origin + start, origin + end, int(found[1]), found[2].decode())
        head *= 2
    return None


def cut_so_far(path: os.PathLike[str]) -> str:
    """Say what has been cut from a log that may still grow. The text is empty if nothing has."""
    with suppress(OSError):
        log = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            return cut.summary if (cut := find_cut(log)) else ""
        finally:
            os.close(log)
    return ""


def read(log: int, position: int, most: int) -> tuple[bytes, int]:
    """Return the next piece of a log that may be cut at any moment, and the position after it.

    A position counts all the output, cut or not, so it stays valid. Until the first cut it is the
    offset in the file. A reader that a cut has overtaken gets a line that says what it has missed.
    """
    while True:
        cut = find_cut(log)
        if cut is None or position < cut.start:
            data = os.pread(log, min(most, cut.start - position) if cut else most, position)
        elif position < (resumed := cut.start + cut.missing):
            return _mark(resumed - position, cut.cause), resumed
        else:
            data = os.pread(log, most, cut.end + position - resumed)
        if find_cut(log) == cut:
            return data, position + len(data)


class Disk:
    """The free space of the file system that holds the logs."""

    def __init__(self) -> None:
        self._allowance = 0.0
        self._written = 0
        self._stale_at = 0.0

    def count(self, written: int) -> None:
        self._written += written

    def allowance(self, log: int) -> float:
        """Return how large a log may grow: an eighth of the free space, and less as that runs out.

        The share falls with the free space, so that each noisy log takes less than the one before
        it, and many of them together still leave room for the quiet ones.
        """
        if self._written >= _BYTES_BETWEEN_CHECKS or time.monotonic() >= self._stale_at:
            disk = os.fstatvfs(log)
            spare = max(disk.f_bavail * disk.f_frsize - _RESERVE, 0)
            plenty = min(disk.f_blocks * disk.f_frsize, GIB)
            # A file system that has no fixed number of blocks gives 0 for it.
            self._allowance = spare / 8 * min(spare / plenty, 1) if plenty else float("inf")
            self._written, self._stale_at = 0, time.monotonic() + 1
        return self._allowance


class CappedLog:
    """Writes one log within its cap. The descriptor must be open for reading and appending."""

    def __init__(self, descriptor: int, limit: int, disk: Disk) -> None:
        self.descriptor = descriptor
        self.has_output = False
        self._limit = max(limit - _ROOM_FOR_NOTES, _MIN_CAP)
        self._disk = disk
        self._granted = _MIN_CAP
        """The size that it may reach whatever the disk allows, so that it shrinks only slowly."""
        self._cut: Cut | None = None
        self._held_back = bytearray()
        """The end of the output that the disk has refused so far."""
        self._dropped = self._lost = 0
        """The bytes that are gone from before `_held_back`, and from earlier gaps."""
        self._error = ""

    def write(self, data: bytes) -> None:
        self.has_output = True
        self._held_back += data
        try:
            if self._dropped:
                self._append(bytearray(self._gap(self._dropped)))
                self._lost, self._dropped = self._lost + self._dropped, 0
            self._append(self._held_back)
        except OSError as error:
            self._error = error.strerror or str(error)
            self._dropped += max(len(self._held_back) - _MAX_HELD_BACK, 0)
            del self._held_back[:-_MAX_HELD_BACK]

    def finish(self) -> str:
        """Write what was held back, and return what is missing from the log, in words."""
        if self._held_back:
            self.write(b"")
        if unwritten := self._dropped + len(self._held_back):
            self._lost += unwritten + self._end_with_gap(unwritten)
        losses = [self._cut.summary] if self._cut else []
        if self._lost:
            losses.append(f"{self._lost:,} bytes could not be written to its log: {self._error}")
        return "; ".join(losses)

    def _append(self, data: bytearray) -> None:
        """Write `data`, and remove from it what has been written."""
        while data:
            size = os.fstat(self.descriptor).st_size  # Its owner may have emptied it.
            cap = self._granted
            if size + len(data) > cap:
                cap = int(min(max(self._allowance(), cap), self._limit))
            if size >= cap:
                self._cut_middle(size, _AT_LIMIT if cap == self._limit else _LOW_ON_SPACE, data)
            else:
                written = os.write(self.descriptor, data[: cap - size])
                self._disk.count(written)
                del data[:written]

    def _allowance(self) -> float:
        """Return its share of the disk. A log that outgrew it shrinks, to leave room for others."""
        noisy = self._cut is not None and self._cut.cause == _LOW_ON_SPACE
        return self._disk.allowance(self.descriptor) / (8 if noisy else 1)

    def _cut_middle(self, size: int, cause: str, data: bytearray) -> None:
        """Cut the log to about half. That needs no free space, and no reader sees a mixture."""
        log, before = self.descriptor, find_cut(self.descriptor)
        head = 1 << (size // 3).bit_length() - 1
        head -= _LINE - (os.pread(log, _LINE, head - _LINE).rfind(b"\n") + 1 or _LINE)
        start = size - min(size // 4, _MAX_TAIL)
        if before:
            head, start = min(head, before.start), max(start, before.end)
        tail = os.pread(log, size - start, start)
        tail = tail[tail.find(b"\n", 0, _LINE) + 1 :]
        missing = size - head - len(tail)
        missing += before.missing - (before.end - before.start) if before else 0
        rest = _mark(missing, cause) + tail
        os.ftruncate(log, head)
        self._cut = Cut(head, head + len(rest) - len(tail), missing, cause)
        self._granted = min(max(size * 2 // 3, _MIN_CAP), self._limit)
        data[:0] = rest

    def _end_with_gap(self, unwritten: int) -> int:
        """Write a line about the loss, on a full disk over the last bytes. Return how many."""
        with suppress(OSError):
            os.write(self.descriptor, self._gap(unwritten))
            return 0
        given = 0
        with suppress(OSError):
            if (size := os.fstat(self.descriptor).st_size) > _LINE:
                os.ftruncate(self.descriptor, size - _MAX_MARK)
                given = _MAX_MARK
                os.write(self.descriptor, self._gap(unwritten + given))
        return given

    def _gap(self, missing: int) -> bytes:
        return f"\nmoorage: {missing} bytes of output were lost here: {self._error}\n".encode()


def _mark(missing: int, cause: str) -> bytes:
    return f"\nmoorage: {missing} bytes of output were cut here, because {cause}\n".encode()
