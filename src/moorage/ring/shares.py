"""The best shares of a ring whose members and sending times are fixed."""

from collections.abc import Sequence
from typing import NamedTuple


class Balance(NamedTuple):
    step: float
    shares: tuple[float, ...]


def balance(work: float, speeds: Sequence[float], sending: Sequence[float]) -> Balance:
    """`sending` is each member's seconds for both of its messages.

    All end together, unless one takes longer than that just to send. Then it sets the step, and the
    others fill the same part of the time that they have left.
    """
    members = list(zip(speeds, sending, strict=True))
    longest = max(sending)
    # Counted from the longest sending, so that little work is not lost in rounding beside it.
    room = [speed * (longest - sends) for speed, sends in members]
    beyond = max(0.0, (work - sum(room)) / sum(speeds))
    done = [each + speed * beyond for each, speed in zip(room, speeds, strict=True)]
    total = sum(done)
    return Balance(longest + beyond, tuple(each / total for each in done))


def step_of(
    work: float, speeds: Sequence[float], sending: Sequence[float], shares: Sequence[float]
) -> float:
    """With these shares, whether or not they are the best."""
    members = zip(shares, speeds, sending, strict=True)
    return max(share * work / speed + sends for share, speed, sends in members)
