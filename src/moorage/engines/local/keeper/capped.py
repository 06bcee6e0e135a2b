"""A log file with a cap on its size: writing it, cutting out its middle, and following it.

A log that has been cut has its head, one line that says how much is missing, and its tail. That
line is all the state there is. It starts just before a power of two, where a reader can find it.
"""

import os
import re
import time
from contextlib import suppress
from typing import NamedTuple

KIB, MIB, GIB = 2**10, 2**20, 2**30

_LEAST_CAP = 16 * KIB
"""What any log may hold, however full the disk is."""
_RESERVE = 4 * MIB
"""The free space that only logs below `_LEAST_CAP` may use."""
_LONGEST_TAIL = 16 * MIB
_LEAST_HEAD = 4 * KIB
_LINE = KIB
"""A cut moves by up to this much, so as to fall between two lines."""
_ROOM_FOR_NOTES = KIB
_BETWEEN_LOOKS = 256 * KIB
_MOST_HELD_BACK = 64 * KIB

_AT_LIMIT, _LOW_ON_SPACE = "the log reached policy.log_limit", "the disk was low on space"
_CAUSES = f"{re.escape(_AT_LIMIT)}|{_LOW_ON_SPACE}"
_CUT = re.compile(
    rf"\nmoorage: (\d{{1,20}}) bytes of output were cut here, because ({_CAUSES})\n".encode()
)
_LONGEST_MARK = 160


class Cut(NamedTuple):
    """The line that stands for the missing middle of a log."""

    start: int
    end: int
    """Both are offsets in the file."""
    missing: int
    cause: str

    @property
    def summary(self) -> str:
        return f"{self.missing:,} bytes were cut from the middle of its log, because {self.cause}"


def find_cut(log: int) -> Cut | None:
    size, head = os.fstat(log).st_size, _LEAST_HEAD
    while head - _LINE < size:
        origin = head - _LINE
        if found := _CUT.search(os.pread(log, _LINE + _LONGEST_MARK, origin)):
            start, end = found.span()
            return Cut(origin + start, origin + end, int(found[1]), found[2].decode())
        head *= 2
    return None


def cut_so_far(path: os.PathLike[str]) -> str:
    """What has been cut from a log that may still grow, in words. Empty if nothing has."""
    with suppress(OSError):
        log = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            return cut.summary if (cut := find_cut(log)) else ""
        finally:
            os.close(log)
    return ""


def read(log: int, position: int, most: int) -> tuple[bytes, int]:
    """The next piece of a log that may be cut at any moment, and the position after that piece.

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
        """How large a log may grow: an eighth of the free space, and less as that runs out.

        The share falls with the free space, so that each noisy log takes less than the one before
        it, and many of them together still leave room for the quiet ones.
        """
        if self._written >= _BETWEEN_LOOKS or time.monotonic() >= self._stale_at:
            disk = os.fstatvfs(log)
            spare = max(disk.f_bavail * disk.f_frsize - _RESERVE, 0)
            plenty = min(disk.f_blocks * disk.f_frsize, GIB)
            # A file system that has no fixed number of blocks gives 0 for it.
            self._allowance = spare / 8 * min(spare / plenty, 1) if plenty else float("inf")
            self._written, self._stale_at = 0, time.monotonic() + 1
        return self._allowance


class CappedLog:
    """The writing end. Its descriptor is open for reading and appending."""

    def __init__(self, descriptor: int, limit: int, disk: Disk) -> None:
        self.descriptor = descriptor
        self.has_output = False
        self._limit = max(limit - _ROOM_FOR_NOTES, _LEAST_CAP)
        self._disk = disk
        self._granted = _LEAST_CAP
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
            self._dropped += max(len(self._held_back) - _MOST_HELD_BACK, 0)
            del self._held_back[:-_MOST_HELD_BACK]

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
        """Takes from `data` what it has written."""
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
        """A log that has outgrown its share shrinks further, to leave room for quiet ones."""
        noisy = self._cut is not None and self._cut.cause == _LOW_ON_SPACE
        return self._disk.allowance(self.descriptor) / (8 if noisy else 1)

    def _cut_middle(self, size: int, cause: str, data: bytearray) -> None:
        """Leave about half. It needs no free space, and a reader never sees a mixture."""
        log, before = self.descriptor, find_cut(self.descriptor)
        head = 1 << (size // 3).bit_length() - 1
        head -= _LINE - (os.pread(log, _LINE, head - _LINE).rfind(b"\n") + 1 or _LINE)
        start = size - min(size // 4, _LONGEST_TAIL)
        if before:
            head, start = min(head, before.start), max(start, before.end)
        tail = os.pread(log, size - start, start)
        tail = tail[tail.find(b"\n", 0, _LINE) + 1 :]
        missing = size - head - len(tail)
        missing += before.missing - (before.end - before.start) if before else 0
        rest = _mark(missing, cause) + tail
        os.ftruncate(log, head)
        self._cut = Cut(head, head + len(rest) - len(tail), missing, cause)
        self._granted = min(max(size * 2 // 3, _LEAST_CAP), self._limit)
        data[:0] = rest

    def _end_with_gap(self, unwritten: int) -> int:
        """On a full disk, the line takes the place of the log's last bytes. Return how many."""
        with suppress(OSError):
            os.write(self.descriptor, self._gap(unwritten))
            return 0
        given = 0
        with suppress(OSError):
            if (size := os.fstat(self.descriptor).st_size) > _LINE:
                os.ftruncate(self.descriptor, size - _LONGEST_MARK)
                given = _LONGEST_MARK
                os.write(self.descriptor, self._gap(unwritten + given))
        return given

    def _gap(self, missing: int) -> bytes:
        return f"\nmoorage: {missing} bytes of output were lost here: {self._error}\n".encode()


def _mark(missing: int, cause: str) -> bytes:
    return f"\nmoorage: {missing} bytes of output were cut here, because {cause}\n".encode()
