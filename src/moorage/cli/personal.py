"""Starts a personal server, for someone who submits where there is none."""

import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

from moorage.cli.status import tell
from moorage.model.errors import EngineError
from moorage.server.home import Home

_PATIENCE = 120.0
_PAUSE = 0.05


def ensure_server(home: Home) -> None:
    """Of several that come at once, one starts it and the others wait."""
    if _listens(home):
        return
    try:
        home.folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(home.folder / "server.log", "ab", opener=_private) as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            if not _listens(home):
                _start(home, Path(log.name))
    except OSError as error:
        raise EngineError(
            f"Cannot start a personal server in {home.folder}: {error.strerror}.\n"
            "Name another folder with XDG_STATE_HOME."
        ) from None


def _start(home: Home, log: Path) -> None:
    # Opened anew, or the server would inherit our lock.
    with log.open("ab") as output:
        before = output.tell()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "moorage", "serve"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )
    deadline = time.monotonic() + _PATIENCE
    while not _listens(home):
        if server.poll() is not None or time.monotonic() > deadline:
            said = log.read_bytes()[before:].decode(errors="replace").strip()
            raise EngineError(f"A personal server did not start in {home.folder}.\n{said}".strip())
        time.sleep(_PAUSE)
    tell(
        f"No server was running, so a personal one has started in {home.folder}.\n"
        f"It stays in the background; `kill {server.pid}` stops it."
    )


def _listens(home: Home) -> bool:
    try:
        home.connect().close()
    except OSError:
        return False
    return True


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
