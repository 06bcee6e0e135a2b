"""Recognizes job logs that moorage does not read, so that the refusal can say what they are."""

import csv
import re
from contextlib import suppress

from moorage.formats.complaints import printable
from moorage.formats.source import Source
from moorage.model.errors import InputError
from moorage.model.wording import some

_LOGS = {
    "an accounting log of PBS or Torque": re.compile(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d;[A-Za-z];"),
    "a log of LSF": re.compile(r'"(?:JOB|EVENT|MBD)_[A-Z_0-9]+" "'),
    "an accounting file of Grid Engine": re.compile(r"(?:[^:\s]+:){5}\d+:(?:[^:\n]*:){30}"),
}
_COLUMN_NAME = re.compile(r"(?:[^\W\d][\w .()/%#-]*(?:: \d+)?)?")
_FEWEST_COLUMNS = 3
_CONVERT = (
    "Convert it to CSV with the columns kind,name,user,submit,start,end,cpu,state and times in "
    "seconds, as in job,17,ana,0,60,3600,4,succeeded. Or convert it to SWF."
)


def refuse_foreign_log(source: Source) -> None:
    """Raises `InputError` if the source is another scheduler's log, or a table of other columns."""
    lines = [line for line in source.head if line.strip() and not line.startswith(("#", ";"))]
    for what, pattern in _LOGS.items():
        if lines and pattern.match(lines[0]):
            raise InputError.of(f"is {what}, which moorage does not read.", _CONVERT, source.at())
    if names := _column_names(lines):
        cause = (
            f"is a table whose columns ({printable(some(names))}) are neither sacct's nor "
            "those of a history."
        )
        raise InputError.of(cause, _CONVERT, source.at())


def _column_names(lines: list[str]) -> list[str]:
    """The header of a delimited table, or nothing if the lines are no such table."""
    for delimiter in ",;\t|":
        with suppress(csv.Error, ValueError):
            header, row = csv.reader(lines[:2], delimiter=delimiter)
            named = all(_COLUMN_NAME.fullmatch(name.strip()) for name in header)
            if named and len(header) == len(row) >= _FEWEST_COLUMNS:
                return [name.strip() for name in header if name.strip()]
    return []
