"""Notices output that a node has dropped, which Kubernetes' API does not report.

The kubelet serves only a container's current log file. Every ten seconds it replaces one that has
passed 10Mi, so a reader that comes late, comes back or falls behind misses output. containerd can
also drop the end of a burst when the container exits.
"""

import math
from datetime import datetime

_ROTATION_SIZE = 10 * 2**20
_ROTATION_PERIOD = 10.0
_LINE_OVERHEAD = 10
"""What the node stores for each line, beyond its time stamp and its text."""
_BURST = 2**18
"""Less output than this is never rotated away or dropped, and gives no measure of its rate."""

_ROTATED = "its node rotated the log {}, so some of its output may be missing"


class GapDetector:
    """Judges by the time stamps of the lines. Times of ours and the node's are never compared."""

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
        """About as much as was stored in the last period before `_last`."""

    @property
    def in_flood(self) -> bool:
        """Whether the last lines came fast enough to fill a file between two rotations."""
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
        """A new connection did not have the last line that had come."""
        self._suspect(_ROTATED.format("between two readings"))

    def ended_within_a_line(self) -> None:
        if self._stored >= _BURST:
            self._suspect("its output stops within a line, so its node may have dropped the end")

    def _start_could_fill_a_file(self, last: float) -> bool:
        """Whether output at the present rate, from the container's start, would have rotated."""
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
