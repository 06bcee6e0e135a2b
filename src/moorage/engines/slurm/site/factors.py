"""The lever: a job's site factor, which Slurm adds to its priority.

Unlike `Priority=`, it neither pins a job nor releases one that is held, and 0 undoes it. Unlike
`Nice=`, it is not the user's to set.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from moorage.engines.slurm.commands import NoAnswerError, NoRightError, SlurmError, call

LARGEST = 2**31 - 3

_PARTS = "%S %A %B %F %J %P %Q %N %T"
"""All that a priority is the sum of. The site factor is first."""
_OF_ONE_JOB = re.compile(r"for job [0-9]|^[0-9][][0-9_+,%-]*: ")


class Priority(NamedTuple):
    total: int
    factor: int
    pinned: bool
    """By `Priority=`. Then a factor has no effect, and is not shown."""

    @property
    def rest(self) -> int:
        """What Slurm's own weights give."""
        return self.total - self.factor


def priorities() -> dict[int, Priority]:
    """By job id, of the jobs that are in line. Of a job's partitions, the best counts."""
    found: dict[int, Priority] = {}
    for line in call("sprio", "--noheader", f"--format=%i %Y {_PARTS}").splitlines():
        if match := re.fullmatch(r"\s*([0-9]+)\s+([0-9]+)\s+((-?[0-9]+)\s.*)", line):
            job, total = int(match[1]), int(match[2])
            # A job whose parts are all 0 has the priority 1.
            pinned = total > 1 and set(match[3].split()) == {"0"}
            priority = Priority(total, int(match[4]), pinned)
            found[job] = max(priority, found.get(job, priority))
    return found


def set_factors(factors: Mapping[str, int]) -> None:
    """By job, in one call. What Slurm says against a single job is no failure.

    It may have ended meanwhile, or its partition may not take it as it is.
    """
    if not factors:
        return
    lines = (f"update JobId={job} SiteFactor={factor}\n" for job, factor in factors.items())
    try:
        call("scontrol", stdin="".join(lines))
    except SlurmError as error:
        lacks = isinstance(error, NoAnswerError | NoRightError)
        if lacks or not all(map(_OF_ONE_JOB.search, error.said.split("; "))):
            raise
