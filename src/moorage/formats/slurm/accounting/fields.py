"""sacct's names for its columns, and which of them a replay cannot do without."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from moorage.formats.foreign import refuse_foreign_log
from moorage.formats.source import Source
from moorage.model.errors import InputError

COLUMNS = (
    "JobID,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES,"
    "State,ExitCode,NodeList,JobName"
)
COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S now-52weeks -E now -o {COLUMNS} > jobs.txt"
EXPORT_AGAIN = f"Export the jobs again with:\n{COMMAND}"

TIMES = ("Submit", "Eligible", "Start", "End")
CORES = ("AllocTRES", "NCPUS", "AllocCPUS", "ReqTRES", "ReqCPUS")
# What else is read. Of the columns in one tuple, a file's first is enough.
ALTERNATIVES = (
    *(("User", "UID"), ("ElapsedRaw", "Elapsed"), ("TimelimitRaw", "Timelimit")),
    *(("NCPUS", "AllocCPUS"), ("NNodes", "AllocNodes", "ReqNodes"), ("AllocGRES", "ReqGRES")),
    *(("AllocTRES",), ("ReqTRES",), ("ReqCPUS",), ("ReqMem",), ("NodeList",), ("JobName",)),
    *(("Account",), ("Partition",), ("QOS",), ("Cluster",), ("State",), ("ExitCode",)),
)
# Whoever submits a job, or sets up the site, can put anything in these.
FREE_TEXT = frozenset(
    {"JobName", "SubmitLine", "Comment", "AdminComment", "SystemComment", "Constraints", "Extra"}
    | {"WorkDir", "Container", "WCKey", "StdIn", "StdOut", "StdErr"}
)
KNOWN = frozenset(
    {"JobID", "JobIDRaw", *TIMES, *FREE_TEXT, *(name for names in ALTERNATIVES for name in names)}
)
_SPELLINGS = {name.lower(): name for name in KNOWN} | {"time": "Timelimit"}

Row = tuple[int, Sequence[str]]
"""The line where it begins, and a cell for each column."""


@dataclass(frozen=True)
class Export:
    names: tuple[str, ...]
    rows: Iterator[Row]
    header_line: int | None = None
    by_end: bool = False
    """Whether jobs stand in the order of their ends, and not of their numbers."""


def field_name(text: str) -> str:
    """As sacct spells it, if it is one that we know. A width, as in `JobName%30`, is left off."""
    bare = re.sub(r"[\W_]", "", text.partition("%")[0])
    return _SPELLINGS.get(bare.lower(), bare)


def check_columns(export: Export, source: Source) -> None:
    names = set(export.names)
    needs = {
        "Submit": ("Submit", "Eligible"),
        "Start": ("Start",),
        "End": ("End", "Elapsed", "ElapsedRaw"),
        "AllocTRES": CORES,
    }
    if missing := [name for name, any_of in needs.items() if names.isdisjoint(any_of)]:
        if names.isdisjoint(TIMES) and "JobID" not in source.head[(export.header_line or 1) - 1]:
            refuse_foreign_log(source)
        *most, last = missing
        listed = f"columns {', '.join(most)} and {last}" if most else f"column {last}"
        cause = f"this sacct export cannot be scored or replayed: it lacks the {listed}."
        raise InputError.of(cause, EXPORT_AGAIN, source.at(export.header_line))
