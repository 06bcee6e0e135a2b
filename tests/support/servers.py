"""A real `moorage serve`, and requests to it."""

import http.client
import json
import os
import pwd
import signal
import subprocess
import textwrap
import time
from contextlib import closing, contextmanager
from urllib.parse import quote

from forkserver import ForkedCommand
from moorage.server.home import for_server

PATIENCE = 60


def eventually(condition, what="the condition"):
    """Poll a condition, and return its value once that is true."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class RefusedError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Requests:
    """Makes requests to a server. The work that it submits runs in `folder`."""

    def __init__(self, home, folder):
        self.home = home
        self.folder = folder

    def connect(self):
        return self.home.connect(PATIENCE)

    def ask(self, method, path, body=None):
        """Return JSON as objects and anything else as bytes, or raise `RefusedError`."""
        with closing(http.client.HTTPConnection("moorage")) as line:
            line.sock = self.connect()
            line.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body))
            response = line.getresponse()
            data = response.read()
        if response.status != 200:
            raise RefusedError(response.status, json.loads(data)["error"])
        return json.loads(data) if "json" in response.getheader("Content-Type", "") else data

    def get(self, path):
        return self.ask("GET", path)

    def post(self, path, body=None):
        return self.ask("POST", path, body)

    def submit(self, *command, key=None, env=None, **job):
        """Submit a command with these keys, and return its id."""
        body = {"command": command, "folder": str(self.folder), "job": job, "key": key}
        return self.post("/v1/work", body | {"env": env or {"PATH": os.defpath}})["ids"][0]

    def send(self, text, **keys):
        """Submit a workload file, and return the answer."""
        file = {"name": "work.yaml", "folder": str(self.folder), "text": textwrap.dedent(text)}
        return self.post("/v1/work", {"files": [file], "env": {"PATH": os.defpath}, **keys})

    def item(self, reference, route=""):
        return self.get(f"/v1/work/{quote(str(reference), safe='')}{route}")

    def order(self, reference, verb, **body):
        return self.post(f"/v1/work/{quote(str(reference), safe='')}/{verb}", body)

    def wait(self, reference):
        return self.item(reference, "/wait")

    def reaches(self, reference, state):
        eventually(lambda: self.item(reference)["state"] == state, f"{reference} to be {state}")

    def log(self, reference):
        return self.item(reference, "/log?follow=1").decode()


@contextmanager
def as_user(uid):
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


class User(Requests):
    """Makes requests as another user. The kernel reports who we were when we connected."""

    def __init__(self, server, name):
        super().__init__(server.home, server.folder)
        self.uid = pwd.getpwnam(name).pw_uid

    def connect(self):
        with as_user(self.uid):
            return super().connect()


class Served(Requests):
    """A context manager that starts the server, and in the end cancels its work and stops it.

    It is forked, unless a `program` is given: the words that stand for `moorage`.
    """

    def __init__(self, folder, *arguments, home=None, program=()):
        super().__init__(for_server(home or folder / "home"), folder)
        self.arguments = arguments or ("--nodes", "2x2")
        self.program, self.process = program, None
        self._output = folder / "server.err"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_exception):
        if self.process.poll() is not None:
            self.start()
        try:
            unfinished = [each["id"] for each in self.get("/v1/work?limit=10000")["items"]]
            for each in reversed(unfinished):
                self.order(each, "cancel")
            for each in unfinished:
                self.wait(each)
        finally:
            self.stop()
        assert "Traceback" not in self.said, self.said

    @property
    def said(self):
        return self._output.read_text()

    def launch(self):
        words = ["serve", "--home", self.home.folder, *map(str, self.arguments)]
        with self._output.open("a") as output:
            if self.program:
                streams = {"stdout": output, "stderr": output}
                return subprocess.Popen([*self.program, *words], cwd=self.folder, **streams)
        return ForkedCommand(words, self.folder, output=self._output, errors=self._output)

    def start(self):
        self.process = self.launch()
        eventually(self._answers, "the server")
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def _answers(self):
        assert self.process.poll() is None, self.said
        try:
            return self.get("/v1/server")
        except OSError:
            return None
