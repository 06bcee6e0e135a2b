"""Copies a container's output into a log file as it comes, and notices what a node has dropped.

A pod may vanish at any time, and Kubernetes' API does not report missing output. The kubelet serves
only a container's current log file. Every ten seconds it replaces one that has passed 10Mi, so a
reader that comes late, comes back or falls behind misses output. containerd can also drop the end
of a burst when the container exits.
"""

import math
import os
import re
import threading
import time
from contextlib import suppress
from datetime import datetime
from http import HTTPStatus
from pathlib import Path

from moorage.kubernetes.client import Api, ApiError, Backoff, Stream
from moorage.kubernetes.engine.pod import CONTAINER
from moorage.local.shim.logs import CappedLog, Disk

_ROTATION_SIZE = 10 * 2**20
_ROTATION_PERIOD = 10.0
_LINE_OVERHEAD = 10
"""What the node stores for each line, beyond its time stamp and its text."""
_BURST = 2**18
"""Less output than this is never rotated away or dropped, and gives no measure of its rate."""

_ROTATED = "its node rotated the log {}, so some of its output may be missing"
_LAST_TRIES = 3
_IDLE_TIMEOUT = 30.0
"""Seconds of silence after which the rest of an ended container's output is given up."""
_RECONNECT_DELAY = 1.0
_MAX_LINE = 2**20
"""A longer line is written in pieces, so that one without an end cannot fill the memory."""
_TO_THE_SECOND = len("2025-06-01T08:00:00")
"""The length of a stamp's whole seconds, with which a resumed connection begins."""
_STAMP = re.compile(rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[.\d]*(?:Z|[+-]\d\d:\d\d)(?= )")


class Follower:
    """Follows one container's log, on a thread of its own.

    A connection that breaks is resumed by the lines' time stamps, so that none is doubled.
    """

    def __init__(self, api: Api, pod: str, file: Path, limit: int, gaps: "GapDetector") -> None:
        self._api, self._pod, self._gaps = api, pod, gaps
        self._fault = self._cut = ""
        self._stamp, self._lines_from_stamp, self._to_skip = b"", 0, 0
        self._read_to_end = False
        """True if the last connection that gave any answer ended by itself."""
        self._over, self._abandoned = threading.Event(), False
        self._last_data = time.monotonic()
        self._stream: Stream | None = None
        self._thread = threading.Thread(
            target=self._run, args=[file, limit], name="log", daemon=True
        )
        self._thread.start()

    @property
    def doubt(self) -> str:
        """Why the file may lack some of the output, without saying so itself."""
        return self._fault or self._gaps.suspicion

    @property
    def lost_output(self) -> str:
        return "; ".join(filter(None, (self._cut, self.doubt)))

    def finish(self) -> bool:
        """Note that the container has ended. Return whether nothing more will be copied."""
        if not self._over.is_set():
            self._last_data = time.monotonic()
            self._over.set()
        if self._thread.is_alive() and time.monotonic() - self._last_data > _IDLE_TIMEOUT:
            self.abandon()
        return self._abandoned or not self._thread.is_alive()

    def abandon(self) -> None:
        if self._thread.is_alive():
            self._fault = self._fault or "its node did not send the rest of its output"
            self._abandoned = True
            self._over.set()
            if stream := self._stream:
                stream.interrupt()

    def _run(self, file: Path, limit: int) -> None:
        try:
            with file.open("a+b", buffering=0) as opened:
                log = CappedLog(opened.fileno(), limit, Disk())
                self._follow(log)
                self._cut = log.finish()
        except OSError as error:
            self._fault = f"its log could not be written: {error.strerror}"

    def _follow(self, log: CappedLog) -> None:
        backoff, tries = Backoff(), _LAST_TRIES
        while tries and not self._abandoned:
            is_last, pause = self._over.is_set(), _RECONNECT_DELAY
            try:
                position = self._stamp, self._lines_from_stamp
                self._copy(log)
                # The API server ends a stream cleanly even if the node's has broken. So only a
                # connection that brings no new line shows that the log is whole.
                if is_last and position == (self._stamp, self._lines_from_stamp):
                    return
                if is_last:
                    continue
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND and self._stream:
                    return  # The pod has gone, and the last connection has told how far we got.
                self._fault = f"some of its output could not be fetched. {error}"
                pause = backoff.after(error)
                tries -= is_last
            if is_last:
                time.sleep(min(pause, _RECONNECT_DELAY))
            self._over.wait(pause)

    def _copy(self, log: CappedLog) -> None:
        query = {"container": CONTAINER, "follow": "true", "timestamps": "true"}
        if self._stamp:
            query["sinceTime"] = self._stamp.decode()
        self._to_skip, rest, was_whole = self._lines_from_stamp, b"", self._read_to_end
        with self._api.stream(f"{self._pod}/log", query) as self._stream:
            self._gaps.connected(time.time())
            self._read_to_end, overlaps = False, not self._stamp
            for chunk in self._stream.chunks():
                self._last_data = time.monotonic()
                lines, rest = _split(rest + chunk)
                if lines and not overlaps:
                    self._check_overlap(lines[0])
                    overlaps = True
                self._write(log, lines)
        if rest and not _STAMP.match(rest):
            # The kubelet's own error has no stamp. It is sent once a container has been removed.
            self._read_to_end = was_whole
            if not was_whole:
                raise ApiError(0, f"The kubelet says: {rest.decode(errors='replace')}")
        else:
            # After a whole reading, an empty file means no loss, unless a flood filled another.
            if not overlaps and (rest or not was_whole or self._gaps.in_flood):
                self._check_overlap(rest)
            if rest and self._write(log, [rest]):
                self._gaps.ended_within_a_line()
            self._read_to_end = True
        self._fault = self._fault if self._abandoned else ""

    def _check_overlap(self, first_line: bytes) -> None:
        if not first_line or first_line.partition(b" ")[0] > self._stamp:
            self._gaps.resumed_in_another_file()

    def _write(self, log: CappedLog, lines: list[bytes]) -> bool:
        """Write those of the lines that are new, and return whether there was one."""
        new = [line for line in lines if _STAMP.match(line) and self._is_new(line)]
        if new:
            log.write(b"".join([line.partition(b" ")[2] for line in new]))
            self._gaps.received(new[0].partition(b" ")[0], self._stamp, new)
        return bool(new)

    def _is_new(self, line: bytes) -> bool:
        stamp = line.partition(b" ")[0]
        if self._to_skip and stamp <= self._stamp:
            self._to_skip -= stamp == self._stamp or self._to_skip < self._lines_from_stamp
            return False
        self._to_skip = 0
        # Standard output and error are stamped apart, so a later line may have an earlier time.
        if stamp > self._stamp:
            self._stamp, self._lines_from_stamp = stamp, 0
        self._lines_from_stamp += stamp[:_TO_THE_SECOND] == self._stamp[:_TO_THE_SECOND]
        return True


class GapDetector:
    """Suspects gaps from the lines' time stamps. It never compares our clock with the node's."""

    def __init__(self, container_start: float | None, created: float) -> None:
        """`container_start` is the node's time, in whole seconds, and `created` ours."""
        self.suspicion = ""
        self._container_start, self._created = container_start, created
        self._unseen: float | None = None
        """The longest that the container can have run before the first connection."""
        self._first: float | None = None
        self._last = 0.0
        self._stored = 0
        self._recent = 0.0
        """About as many bytes as were stored in the last period before `_last`."""

    @property
    def in_flood(self) -> bool:
        """True if the last lines came fast enough to fill a file between two rotations."""
        return self._stored > _ROTATION_SIZE and self._recent > _ROTATION_SIZE / 2

    def connected(self, now: float) -> None:
        if self._unseen is None:
            self._unseen = now - self._created

    def received(self, first_stamp: bytes, last_stamp: bytes, lines: list[bytes]) -> None:
        """Take note of new lines that came together."""
        last = _seconds(last_stamp)
        if self._first is None:
            self._first = self._last = _seconds(first_stamp)
        size = sum(map(len, lines)) + _LINE_OVERHEAD * len(lines)
        # A whole file that was passed over shows as a leap in time in the middle of a flood.
        periods = max(last - self._last, 0) / _ROTATION_PERIOD
        if periods > 0.9 and self.in_flood:
            self._suspect(_ROTATED.format("during a flood of output"))
        before, self._stored = self._stored, self._stored + size
        if before < _BURST <= self._stored and self._start_could_fill_a_file(last):
            self._suspect(_ROTATED.format("before it could be read"))
        self._last, self._recent = last, self._recent * math.exp(-periods) + size

    def resumed_in_another_file(self) -> None:
        """Note that a new connection did not have the last line that had come."""
        self._suspect(_ROTATED.format("between two readings"))

    def ended_within_a_line(self) -> None:
        if self._stored >= _BURST:
            self._suspect("its output stops within a line, so its node may have dropped the end")

    def _start_could_fill_a_file(self, last: float) -> bool:
        """Return whether output at this rate, from the container's start, would have rotated."""
        if self._container_start is None or self._first is None or self._unseen is None:
            return False
        silence = self._first - self._container_start
        if silence > self._unseen + 2:  # We were listening all that time.
            return False
        return self._stored * silence > _ROTATION_SIZE / 2 * (last - self._first) and silence > 1

    def _suspect(self, suspicion: str) -> None:
        self.suspicion = self.suspicion or suspicion


def _seconds(stamp: bytes) -> float:
    return datetime.fromisoformat(stamp.decode()).timestamp()


def _split(data: bytes) -> tuple[list[bytes], bytes]:
    """Return the whole lines, and the rest. A long line is cut into pieces that share its stamp."""
    lines = []
    for line in data.split(b"\n"):
        # The pieces must be the same on every connection, however the chunks fall.
        while len(line) > _MAX_LINE and (stamp := _STAMP.match(line)):
            lines.append(line[:_MAX_LINE])
            line = stamp[0] + b" " + line[_MAX_LINE:]
        lines.append(line + b"\n")
    return lines[:-1], lines[-1][:-1]


def note(file: Path, text: str) -> None:
    """Add a line of our own. A full disk is no reason to lose the outcome."""
    with suppress(OSError), file.open("a+b") as log:
        size = log.tell()
        within_a_line = size and os.pread(log.fileno(), 1, size - 1) != b"\n"
        line = ("\n" if within_a_line else "") + f"moorage: {text}\n"
        log.write(line.encode(errors="backslashreplace"))
