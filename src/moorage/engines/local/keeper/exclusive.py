"""Tells whether processes hold something that a second copy of them may need: a port or a lock."""

import os
from collections.abc import Iterable
from contextlib import suppress

_ESTABLISHED = "01"


def holds_exclusive(pids: Iterable[int]) -> bool:
    """True if any has a file lock, or a socket that is not a TCP connection, or cannot be read.

    A connection over a Unix socket counts, since it may lead to a daemon that holds a port for
    the process, as Docker's does.
    """
    for pid in pids:
        try:
            if _holds_exclusive(f"/proc/{pid}"):
                return True
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:
            return True
    return False


def _holds_exclusive(process: str) -> bool:
    sockets = set()
    for descriptor in os.listdir(f"{process}/fd"):
        with suppress(FileNotFoundError):  # It has been closed since.
            if (target := os.readlink(f"{process}/fd/{descriptor}")).startswith("socket:"):
                sockets.add(target)
            with open(f"{process}/fdinfo/{descriptor}", "rb") as lines:
                if any(line.startswith(b"lock:") for line in lines):
                    return True
    return bool(sockets and sockets - _connections(process))


def _connections(process: str) -> set[str]:
    """The established TCP connections of its network namespace, as links in `fd` name them."""
    found = set()
    for table in ("tcp", "tcp6"):
        with suppress(FileNotFoundError), open(f"{process}/net/{table}", encoding="ascii") as lines:
            rows = (line.split() for line in lines)
            found |= {f"socket:[{row[9]}]" for row in rows if row[3] == _ESTABLISHED}
    return found
