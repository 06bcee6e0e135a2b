"""Slurm's job history: what sacct prints, in any form, and the log of jobcomp/filetxt."""

from collections.abc import Sequence

from moorage.formats.complaints import Complaints
from moorage.formats.log import Log
from moorage.formats.source import Source


def read_accounting(
    source: Source, columns: Sequence[str] | None, errors: Complaints
) -> Log | None:
    """None if this is no such file. `columns` stands in for a header that it lacks."""
    return None
