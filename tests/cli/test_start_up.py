"""The help and the commands for a server load none of the large libraries."""

import subprocess
import sys

import pytest

LARGE = {"numpy", "pydantic", "yaml", "aiohttp", "jinja2"}
PROGRAM = """
import sys
from moorage.cli import main
main(sys.argv[1:])
print(*sys.modules)
"""


@pytest.mark.parametrize("words", [["--help"], ["score", "--help"], ["status", "--home", "none"]])
def test_no_large_library_is_loaded(words, tmp_path):
    command = [sys.executable, "-c", PROGRAM, *words]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path)
    modules = set(done.stdout.splitlines()[-1].split())
    assert "moorage.cli.app" in modules
    assert not modules & LARGE
