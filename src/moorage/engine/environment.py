"""What work is told about itself, on every engine.

What the logs of a run are called, on every engine.
"""

import re
import sys
from collections.abc import Mapping, Sequence

from moorage.model.attempt import Attempt
from moorage.model.resources import MILLI
from moorage.model.ring import RingProcess
from moorage.model.wording import number

DEFAULT_VARIABLES = {"PYTHONUNBUFFERED": "1"}
"""What work has unless it inherits or sets another value. Python would otherwise hold its output
back, and lose it when it is killed."""

_OURS = frozenset(
    f"MOORAGE_{name}"
    for name in (
        "NAME",
        "ID",
        "ATTEMPT",
        "NODE",
        "CPU",
        "LOGS",
        "INDEX",
        "RANK",
        "COUNT",
        "LEADER",
        "NODES",
        "SHARE",
        "SHARES",
        "PREVIOUS",
        "NEXT",
    )
)


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    """Less what a moorage around the submitter has said about its own attempt."""
    return {name: value for name, value in env.items() if name not in _OURS}


def variables_of(attempt: Attempt, nodes: Sequence[str]) -> dict[str, str]:
    env = {
        "MOORAGE_NAME": attempt.name,
        "MOORAGE_ID": str(attempt.work_id),
        "MOORAGE_ATTEMPT": str(attempt.number),
        "MOORAGE_CPU": number(attempt.request.cpu / MILLI).replace(",", ""),
    }
    if attempt.index is not None:
        env["MOORAGE_INDEX"] = str(attempt.index)
    if len(nodes) > 1 or isinstance(attempt.process, RingProcess):
        env["MOORAGE_COUNT"] = str(len(nodes))
        env["MOORAGE_LEADER"] = nodes[0]
        env["MOORAGE_NODES"] = " ".join(nodes)
    return env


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
