"""Slurm's job history: what sacct prints, in any form, and the log of jobcomp/filetxt.

Each form becomes an `Export`, which is rows of text under sacct's names. `records` gathers them
into columns, and `jobs` makes a history of those.
"""

from collections.abc import Sequence

from moorage.formats.complaints import Complaints
from moorage.formats.log import Log
from moorage.formats.slurm.accounting.fields import check_columns
from moorage.formats.slurm.accounting.jobcomp import jobcomp_export
from moorage.formats.slurm.accounting.jobs import log_of
from moorage.formats.slurm.accounting.json_jobs import json_export
from moorage.formats.slurm.accounting.layout import table_export
from moorage.formats.slurm.accounting.records import gather
from moorage.formats.source import Source


def read_accounting(
    source: Source, columns: Sequence[str] | None, errors: Complaints
) -> Log | None:
    """None if this is no such file. `columns` stands in for a header that it lacks.

    The result can be used only if nothing was added to `errors`.
    """
    export = (
        json_export(source)
        or jobcomp_export(source, errors)
        or table_export(source, columns, errors)
    )
    if export is None:
        return None
    check_columns(export, source)
    return log_of(gather(export, source, errors))
