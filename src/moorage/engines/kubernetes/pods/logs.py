"""Copies a container's output into a log file as it comes, since a pod may vanish at any time."""

import threading
import time
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from moorage.engines.kubernetes.api import Api, ApiError, Backoff, Stream
from moorage.engines.kubernetes.pods.manifest import CONTAINER

_LAST_TRIES = 3
_SILENCE = 30.0
"""After which the rest of an ended container's output is given up."""
_BETWEEN = 1.0


class Follower:
    """A connection that breaks is resumed by the lines' time stamps, so that none is doubled."""

    def __init__(self, api: Api, pod: str, file: Path) -> None:
        self.fault = ""
        """Why the file may lack some of the output."""
        self._api, self._pod, self._file = api, pod, file
        self._stamp, self._lines_at_stamp, self._to_skip = b"", 0, 0
        self._over, self._abandoned = threading.Event(), False
        self._heard = time.monotonic()
        self._stream: Stream | None = None
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def finish(self) -> bool:
        """The container has ended. Return whether nothing more will be copied."""
        if not self._over.is_set():
            self._heard = time.monotonic()
            self._over.set()
        if self._thread.is_alive() and time.monotonic() - self._heard > _SILENCE:
            self.abandon()
        return self._abandoned or not self._thread.is_alive()

    def abandon(self) -> None:
        if self._thread.is_alive():
            self.fault, self._abandoned = self.fault or "its node did not send the rest", True
            self._over.set()
            if stream := self._stream:
                stream.interrupt()

    def _run(self) -> None:
        backoff, tries = Backoff(), _LAST_TRIES
        while tries and not self._abandoned:
            is_last, pause = self._over.is_set(), _BETWEEN
            try:
                self._copy()
                if is_last:
                    return
            except ApiError as error:
                if error.status == HTTPStatus.NOT_FOUND and self._stream:
                    return  # The pod has gone, and the last connection has told how far we got.
                self.fault, pause = str(error), backoff.after(error)
                tries -= is_last
            except OSError as error:
                self.fault = f"it cannot be written: {error.strerror}"
                return
            if is_last:
                time.sleep(min(pause, _BETWEEN))
            self._over.wait(pause)

    def _copy(self) -> None:
        query = {"container": CONTAINER, "follow": "true", "timestamps": "true"}
        if self._stamp:
            query["sinceTime"] = self._stamp.decode(errors="replace")
        self._to_skip, rest = self._lines_at_stamp, b""
        with self._api.stream(f"{self._pod}/log", query) as self._stream:
            for chunk in self._stream.chunks():
                self._heard = time.monotonic()
                *lines, rest = (rest + chunk).split(b"\n")
                self._write([line + b"\n" for line in lines])
        self._write([rest] if rest else [])
        self.fault = self.fault if self._abandoned else ""

    def _write(self, lines: list[bytes]) -> None:
        if text := b"".join(map(self._if_new, lines)):
            with self._file.open("ab") as file:
                file.write(text)

    def _if_new(self, line: bytes) -> bytes:
        stamp, _, text = line.partition(b" ")
        if not (stamp[:4].isdigit() and stamp[10:11] == b"T"):
            return line  # The kubelet's own complaints have no stamp.
        if self._to_skip and stamp <= self._stamp:
            self._to_skip -= stamp == self._stamp
            return b""
        self._to_skip = 0
        # Standard output and error are stamped apart, so a later line may have an earlier time.
        if stamp > self._stamp:
            self._stamp, self._lines_at_stamp = stamp, 0
        self._lines_at_stamp += stamp == self._stamp
        return text


def note(file: Path, text: str) -> None:
    """A full disk is no reason to lose the outcome."""
    with suppress(OSError), file.open("a", encoding="utf-8", errors="backslashreplace") as log:
        log.write(f"moorage: {text}\n")
