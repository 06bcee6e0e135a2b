"""What the logs of a run are called, on every engine."""

import re
import sys

from moorage.model.attempt import Attempt

_NOT_PLAIN = re.compile(r"\W+")
_NAME_BYTES = 120


def log_stem(attempt: Attempt) -> str:
    return f"{_plain(attempt.name)}.{attempt.id}"


def _plain(name: str) -> str:
    """Safe in a path and in a shell, but not unique: the attempt's id sees to that."""
    encoding = sys.getfilesystemencoding()
    plain = _NOT_PLAIN.sub("-", name).encode(encoding, "ignore").strip(b"-")
    if len(plain) > _NAME_BYTES:
        # The end holds the task or the index.
        plain = plain[: _NAME_BYTES // 2] + b"--" + plain[-_NAME_BYTES // 2 :]
    return plain.decode(encoding, "ignore") or "work"
