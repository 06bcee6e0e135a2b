"""Slurm's job history: what sacct prints, in any form, and the log of jobcomp/filetxt.

Each form becomes an `Export`, which is rows of text under sacct's column names. The module
`columns` turns the rows into columns, and `history` makes a history of those.
"""

from collections.abc import Sequence

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.history.job_log import Log
from moorage.slurm.accounting.cells import check_columns
from moorage.slurm.accounting.columns import read_columns
from moorage.slurm.accounting.history import log_of
from moorage.slurm.accounting.jobcomp import jobcomp_export
from moorage.slurm.accounting.layout import table_export
from moorage.slurm.accounting.sacct_json import json_export


def read_accounting(
    source: Source, columns: Sequence[str] | None, errors: Diagnostics
) -> Log | None:
    """Read a job log of Slurm's, or return None if the source is no such file.

    `columns` stands in for a missing header. The result is usable only if nothing was added to
    `errors`.
    """
    export = (
        json_export(source)
        or jobcomp_export(source, errors)
        or table_export(source, columns, errors)
    )
    if export is None:
        return None
    check_columns(export, source)
    return log_of(read_columns(export, source, errors))
