"""The exit statuses of the command, and its messages on standard error."""

import sys
from enum import IntEnum

from moorage.report.text import plain


class Status(IntEnum):
    DONE = 0
    WORK_FAILED = 1
    BAD_INPUT = 2
    UNREACHABLE = 3
    INTERNAL_ERROR = 70  # EX_SOFTWARE
    INTERRUPTED = 130
    BROKEN_PIPE = 141  # as if by SIGPIPE


def tell(message: str) -> None:
    """Print a message on standard error, with its control characters made harmless."""
    print(*map(plain, message.split("\n")), sep="\n", file=sys.stderr)
