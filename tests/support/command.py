"""Runs the installed `moorage` command, as a user would."""

import csv
import json
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import tomllib
from pathlib import Path

from forkserver import ForkedCommand

MOORAGE = str(Path(sys.executable).with_name("moorage"))
EXAMPLES = Path(__file__).parents[2] / "examples"


def install_command(extra):
    """What adds the packages of an extra to this environment."""
    project = tomllib.loads((EXAMPLES.parent / "pyproject.toml").read_text())["project"]
    packages = project["optional-dependencies"][extra]
    return shlex.join([sys.executable, "-m", "pip", "install", *packages])


class Shell:
    """A folder to write files in and to run commands from."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return name

    def read(self, name):
        return (self.folder / name).read_text()

    def rows(self, name):
        with (self.folder / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def moorage(self, *arguments, status=0, stdin=None):
        done = self._run(list(map(str, arguments)), stdin)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.moorage(*arguments, "--json", **options).stdout)

    def start(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([MOORAGE, *arguments], cwd=self.folder, **pipes)

    def wait_for(self, name):
        """The text of a file, once something has written it."""
        for _ in range(3000):
            if (self.folder / name).exists() and self.read(name):
                return self.read(name)
            time.sleep(0.02)
        raise AssertionError(f"{name} was never written")

    def _run(self, words, stdin):
        options = {"input": stdin, "capture_output": True, "text": True, "timeout": 120}
        return subprocess.run([MOORAGE, *words], cwd=self.folder, **options)


class QuickShell(Shell):
    """`moorage` and `json` are forked, for tests of what a command does once it has started."""

    def _run(self, words, stdin):
        with tempfile.TemporaryDirectory() as folder:
            given, output, errors = (Path(folder, name) for name in ("in", "out", "err"))
            given.write_text(stdin or "")
            process = ForkedCommand(words, self.folder, given=given, output=output, errors=errors)
            try:
                status = process.wait(120)
            finally:
                process.send_signal(signal.SIGKILL)
            return subprocess.CompletedProcess(
                words, status, output.read_text(), errors.read_text()
            )
