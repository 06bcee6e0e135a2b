"""`moorage` in a process of its own, without the second that it takes to import.

Each is a fork of one process that has done the importing. Run as a program, this is that process.
"""

import atexit
import gc
import json
import os
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from select import select

_ONE_AT_A_TIME = threading.Lock()


class ForkedCommand:
    """A forked `moorage`, with as much of `Popen` as the tests use. Its streams are paths."""

    def __init__(self, arguments, folder, *, output, errors, given=os.devnull):
        self._arguments, self._status = list(map(str, arguments)), None
        streams = list(map(str, (given, output, errors)))
        self.pid = _ask("fork", self._arguments, str(folder), dict(os.environ), streams)

    def send_signal(self, number):
        if self._status is None:
            os.kill(self.pid, number)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout):
        if self._status is None:
            with os.fdopen(os.pidfd_open(self.pid)) as end:
                if not select([end], [], [], timeout)[0]:
                    raise subprocess.TimeoutExpired(self._arguments, timeout)
            self._status = _ask("reap", self.pid)
        return self._status


def _ask(*order):
    with _ONE_AT_A_TIME:
        print(json.dumps(order), file=_fork_server().stdin, flush=True)
        return int(_fork_server().stdout.readline())


@cache
def _fork_server():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-P", __file__], **pipes)
    atexit.register(process.communicate)
    return process


def _warm_up():
    from moorage.cli.app import application
    from moorage.files.source import Source
    from moorage.loading.assembly import read_sent
    from moorage.model.cluster import Cluster
    from moorage.model.policy import Policy
    from moorage.spec.flags import equal_nodes
    from moorage.spec.server_context import WORK, ServerContext

    application().parse_args(["serve", "--nodes", "1"])
    for module in ("cli.inputs", "server.serve", "server.dashboard.routes"):
        import_module(f"moorage.{module}")
    # The reader builds its schema at the first file.
    sample = Source("a", Path("/"), b'{"jobs": [{"name": "a"}]}')
    read_sent([sample], ServerContext(Cluster(equal_nodes("1")), WORK), Policy())
    gc.freeze()  # A collection in a fork would copy all memory.


def _fork(arguments, folder, environment, streams):
    from moorage.cli import main

    if child := os.fork():
        return child
    status = 1
    try:
        for number, (path, mode) in enumerate(zip(streams, "raa", strict=True)):
            with Path(path).open(mode) as stream:
                os.dup2(stream.fileno(), number)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        status = main(arguments)
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _reap(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


if __name__ == "__main__":
    _warm_up()
    for line in sys.stdin:
        verb, *fields = json.loads(line)
        print({"fork": _fork, "reap": _reap}[verb](*fields), flush=True)
