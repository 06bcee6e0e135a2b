"""The log writers: processes that copy the output of work from its pipes into capped logs.

Only a pipe can hold a fast writer to a cap. It is not the shim that reads it, so that output
outlives the shim, a flood of it delays no time limit, and descriptors do not run out.

    shim:   open, SERIAL, NAME, LIMIT   with the descriptors of the pipe and of the log
            close, SERIAL               its processes have gone; wait for nobody else
    writer: SERIAL, LOST_OUTPUT         all is written, and the log is closed

A writer exits when its shim has gone and all its pipes are closed.
"""

import gc
import json
import os
import resource
import select
import signal
import socket
import time
from collections import deque
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from .logs import CappedLog, Disk, Logs
from .protocol import ABORT, Channel

_CHUNK = 65_536
_MAX_LOGS = 200
"""The most logs of one writer. All its answers fit in a pipe, so it never waits for the shim."""
_SPARE_DESCRIPTORS = 16
_READS_TO_EMPTY = 17
"""Enough reads for a full pipe of 1Mi. More would come from a process outside the attempt."""
_CHECK_INTERVAL = 1.0
_REMOVED = "its log was removed while it ran"
_WRITER_DIED = "the process that wrote its log died, so the end of its output may be missing"


class Output:
    """What one process tree writes, as the shim knows it."""

    def __init__(self, serial: int, name: str, writer: "_Writer") -> None:
        self.name = name
        """The name of its log."""
        self.lost: str | None = None
        """What is missing from the log, in words. None until the log is closed."""
        self._serial = serial
        self._writer = writer

    def close(self) -> None:
        if self.lost is None:
            self._writer.send(["close", self._serial], [])


class LogWriters:
    """The shim's log writers, of which there are as many as the running work needs."""

    def __init__(self, logs: Logs, channel: Channel) -> None:
        """A writer's answer ends the wait of the `channel`."""
        self._logs = logs
        self._channel = channel
        self._all: list[_Writer] = []
        self._serials = count()
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._capacity = max(min((descriptors - _SPARE_DESCRIPTORS) // 2, _MAX_LOGS), 1)

    def make_room(self) -> None:
        """Start a writer unless one can take another log. Call this before each `open`."""
        if all(len(writer.outputs) >= self._capacity for writer in self._all):
            self._all.append(writer := _Writer(self._logs))
            self._channel.watch(writer.answers)

    def open(self, name: str, log: int, limit: int) -> tuple[Output, int]:
        """Return the output that goes to this log, and the descriptor to write it to."""
        writer = next(each for each in self._all if len(each.outputs) < self._capacity)
        source, sink = os.pipe()
        # Work opens /dev/stdout with the rights that it has on the pipe.
        with suppress(OSError):
            owner = os.fstat(log)
            os.fchown(sink, owner.st_uid, owner.st_gid)
        serial = next(self._serials)
        output = writer.outputs[serial] = Output(serial, name, writer)
        writer.send(["open", serial, name, limit], [source, log])
        os.close(source)
        return output, sink

    def collect(self) -> None:
        """Learn which logs have been closed."""
        for writer in [each for each in self._all if not each.receive()]:
            self._remove(writer)

    def close(self) -> None:
        for writer in list(self._all):
            self._remove(writer)

    def _remove(self, writer: "_Writer") -> None:
        self._all.remove(writer)
        self._channel.ignore(writer.answers)
        writer.close()


class _Writer:
    """The shim's end of one writer."""

    def __init__(self, logs: Logs) -> None:
        self.outputs: dict[int, Output] = {}
        self._unread = b""
        self._requests, theirs = socket.socketpair()
        with theirs:
            self.answers, answering = os.pipe()
            try:
                if os.fork() == 0:
                    try:
                        _drop_inherited_state(theirs.fileno(), answering, logs.folder.held)
                        _Copier(logs, theirs, answering).run()
                    finally:
                        os._exit(0)
            except OSError:
                self.close()
                raise
            finally:
                os.close(answering)
        os.set_blocking(self.answers, False)

    def send(self, request: list[object], descriptors: list[int]) -> None:
        try:
            socket.send_fds(self._requests, [json.dumps(request).encode() + b"\n"], descriptors)
        except OSError:  # It finishes what it can, and `receive` gives up on the rest.
            with suppress(OSError):
                self._requests.shutdown(socket.SHUT_WR)

    def receive(self) -> bool:
        """Read the writer's answers. Return False if it has died."""
        try:
            data = os.read(self.answers, _CHUNK)
        except BlockingIOError:
            return True
        *lines, self._unread = (self._unread + data).split(b"\n")
        for serial, lost in map(json.loads, lines):
            self.outputs.pop(serial).lost = lost
        return bool(data)

    def close(self) -> None:
        for output in self.outputs.values():
            output.lost = _WRITER_DIED
        self._requests.close()
        os.close(self.answers)


def _drop_inherited_state(*kept: int) -> None:
    """Let go of all that is the shim's, above all its locks, which say that it lives."""
    gc.freeze()  # The shim's objects must never close descriptors that are ours by then.
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, ABORT):
        signal.signal(number, signal.SIG_IGN)  # Work that is stopped still writes.
    os.dup2(0, 2)
    edges = [2, *sorted(kept), os.sysconf("SC_OPEN_MAX")]
    for index, edge in enumerate(edges[:-1]):
        os.closerange(edge + 1, edges[index + 1])


class _Stream(NamedTuple):
    serial: int
    name: str
    log: CappedLog


class _Copier:
    """The loop of a writer's process."""

    def __init__(self, logs: Logs, requests: socket.socket, answers: int) -> None:
        self._logs = logs
        self._requests: socket.socket | None = requests
        self._answers = answers
        self._disk = Disk()
        self._streams: dict[int, _Stream] = {}
        """The open logs, by the descriptor of their pipe."""
        self._pipes: dict[int, int] = {}
        """The descriptor of each serial's pipe."""
        self._unread = b""
        self._received: deque[int] = deque()
        self._poll = select.poll()
        self._poll.register(requests, select.POLLIN)

    def run(self) -> None:
        next_check = 0.0
        while self._requests or self._streams:
            wait = 1000 * _CHECK_INTERVAL if self._streams else None
            for descriptor, _ in self._poll.poll(wait):
                if descriptor in self._streams:
                    self._copy(descriptor)
                elif self._requests and descriptor == self._requests.fileno():
                    self._receive(self._requests)
            if (now := time.monotonic()) >= next_check:
                next_check = now + _CHECK_INTERVAL
                for stream in self._streams.values():
                    self._logs.restore(stream.name, stream.log.descriptor)

    def _receive(self, requests: socket.socket) -> None:
        data, descriptors, _, _ = socket.recv_fds(requests, _CHUNK, _SPARE_DESCRIPTORS)
        if not data:
            self._poll.unregister(requests)
            self._requests = None
        self._received.extend(descriptors)
        *lines, self._unread = (self._unread + data).split(b"\n")
        for request in map(json.loads, lines):
            match request:
                case ["open", serial, name, limit]:
                    pipe, log = self._received.popleft(), self._received.popleft()
                    os.set_blocking(pipe, False)
                    self._streams[pipe] = _Stream(serial, name, CappedLog(log, limit, self._disk))
                    self._pipes[serial] = pipe
                    self._poll.register(pipe, select.POLLIN)
                case ["close", serial] if serial in self._pipes:
                    self._empty(self._pipes[serial])

    def _copy(self, pipe: int) -> bool:
        """Copy one chunk, and return whether there was one."""
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return False
        if data:
            self._streams[pipe].log.write(data)
        else:
            self._close(pipe)
        return bool(data)

    def _empty(self, pipe: int) -> None:
        for _ in range(_READS_TO_EMPTY):
            if not self._copy(pipe):
                break
        if pipe in self._streams:
            self._close(pipe)

    def _close(self, pipe: int) -> None:
        serial, name, log = self._streams.pop(pipe)
        del self._pipes[serial]
        self._poll.unregister(pipe)
        os.close(pipe)
        lost = log.finish()
        if log.has_output and not self._logs.restore(name, log.descriptor):
            lost = _REMOVED
        try:
            os.close(log.descriptor)
        except OSError as error:  # A network file system may report a failed write only now.
            lost = f"not all could be written to its log: {error.strerror}"
        with suppress(BrokenPipeError):
            os.write(self._answers, json.dumps([serial, lost]).encode() + b"\n")
