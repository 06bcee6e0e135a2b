"""Reads `sacct --json`. Since 23.02 many numbers are objects, and since 23.11 a state is a list."""

import json
import re
from collections.abc import Iterator

from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.slurm.accounting.cells import EXPORT_AGAIN, Export, Row

_PATHS = {
    "JobName": "name",
    "Account": "account",
    "Partition": "partition",
    "QOS": "qos",
    "Cluster": "cluster",
    "Submit": "time/submission",
    "Eligible": "time/eligible",
    "Start": "time/start",
    "End": "time/end",
    "ElapsedRaw": "time/elapsed",
    "TimelimitRaw": "time/limit",
    "ReqCPUS": "required/CPUs",
    "NNodes": "allocation_nodes",
    "NodeList": "nodes",
    "State": "state/current",
}
_NAMES = (*_PATHS, "JobID", "User", "AllocTRES", "ReqTRES", "ExitCode")
_UNSET = (2**32 - 2, 2**32 - 1)
"""Slurm's NO_VAL and INFINITE."""

_WINDOW = 2**16
_OPENING = re.compile(rb'\s*(?:\{\s*"|\[\s*\{)')
_OF_A_JOB = re.compile(rb'"allocation_nodes"\s*:\s*[0-9{]')
_META = re.compile(rb'"[Ss]lurm"\s*:\s*\{\s*"(?:version|cluster|release)"')
_JOBS = re.compile(r'\A\s*\[\s*|"jobs"\s*:\s*\[\s*')
_BETWEEN = re.compile(r"\s*,?\s*")


def json_export(source: Source) -> Export | None:
    if not _OPENING.match(source.data):
        return None
    ends = source.data[:_WINDOW] + source.data[-_WINDOW:]
    if _OF_A_JOB.search(ends) or (_META.search(ends) and b'"jobs"' in ends):
        return Export(_NAMES, _rows(source))
    return None


def _rows(source: Source) -> Iterator[Row]:
    for line, job in _jobs(source):
        if _at(job, "time/submission") is None:
            cause = "this job has no time.submission, so it is not from `sacct --json`."
            raise InputError.of(cause, EXPORT_AGAIN, source.at(line))
        user = _text(job, "user") or _text(job, "association/user")
        derived = (_id(job), user, _tres(job, "allocated"), _tres(job, "requested"), _exit(job))
        yield line, [*(_text(job, path) for path in _PATHS.values()), *derived]


def _jobs(source: Source) -> Iterator[tuple[int, object]]:
    """Yield the jobs one at a time. With their steps, all would take ten times the file's size."""
    text, decoder = source.text, json.JSONDecoder()
    position, line, counted = 0, 1, 0
    while opening := _JOBS.search(text, position):
        position = opening.end()
        while not text.startswith("]", position):
            line, counted = line + text.count("\n", counted, position), position
            try:
                job, position = decoder.raw_decode(text, position)
            except (ValueError, RecursionError) as error:
                where = source.at(getattr(error, "lineno", line))
                cause = "this JSON of sacct's is damaged or cut short."
                raise InputError.of(cause, EXPORT_AGAIN, where) from None
            yield line, job
            position = gap.end() if (gap := _BETWEEN.match(text, position)) else position


def _at(value: object, path: str) -> object:
    for key in path.split("/"):
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    return None if value in _UNSET else value


def _text(value: object, path: str) -> str:
    found = _at(value, path)
    if isinstance(found, list):  # A state, and then its flags.
        found = "REQUEUED" if "REQUEUED" in found else next(iter(found), None)
    if isinstance(found, float) and found.is_integer():  # As pandas writes 8 again.
        found = int(found)
    # An escape can spell a NUL or half a character, which no history could be written with.
    return "" if found is None else str(found).encode(errors="replace").decode().replace("\0", "?")


def _id(job: object) -> str:
    for whole, part, sign in (("array", "task_id", "_"), ("het", "job_offset", "+")):
        number, index = _text(job, f"{whole}/job_id"), _text(job, f"{whole}/{part}")
        if index and number not in ("", "0"):
            return number + sign + index
    return _text(job, "job_id")


def _tres(job: object, which: str) -> str:
    entries = _at(job, f"tres/{which}")
    return ",".join(
        "/".join(filter(None, (_text(entry, "type"), _text(entry, "name")))) + f"={count}"
        for entry in (entries if isinstance(entries, list) else ())
        if (count := _text(entry, "count")).isdigit()
    )


def _exit(job: object) -> str:
    signal = _text(job, "exit_code/signal/id") or _text(job, "exit_code/signal/signal_id")
    return f"{_text(job, 'exit_code/return_code') or 0}:{signal or 0}"
