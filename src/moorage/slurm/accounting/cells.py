"""sacct's columns: their names, which ones a replay needs, and what a cell of each means.

Each parser of a cell raises ValueError for text that it cannot read.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from moorage.files import limits
from moorage.files.source import Source
from moorage.history.job_log import refuse_foreign_log
from moorage.model.errors import InputError
from moorage.model.resources import CPU, GPU, MEMORY
from moorage.slurm import states

NODES = "node"
_STATE = re.compile(r"[A-Z][A-Z_]*\+?|\?")
"""sacct itself prints `?` for a state that is newer than it is."""
_NO_LIMIT = ("", "UNLIMITED", "INFINITE", "INVALID", "UNKNOWN", "NONE")
_USUAL_CLOCK = re.compile(r"(?:(\d{1,5})-)?(\d\d):(\d\d):(\d\d)", re.ASCII)
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?(?:[.,]\d+)?( [AP]M)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[.,' \u00a0\u202f\u2019]\d{3})+", re.ASCII)
_SCALED = re.compile(r"(\d+(?:[.,]\d+)?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_GRES = re.compile(r"(PER_[A-Z]+:)?(?:gres[:/])?([^:=]+)(?::.*?)??(?:[:=](\d+[KMGTP]?))?")
_NOT_HELD = ("gpumem", "gpuutil")
"""These are measurements, though they are named like resources."""
_GPU_AS_NUMBER = "7696487"
_PER_CORE = 2**31 * 2**20
"""Some releases print the bit that says "for each core" as part of the number."""

COLUMNS = (
    "JobID,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,AllocTRES,"
    "State,ExitCode,NodeList,JobName"
)
COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -X -D -P -S now-52weeks -E now -o {COLUMNS} > jobs.txt"
EXPORT_AGAIN = f"Export the jobs again with:\n{COMMAND}"

TIMES = ("Submit", "Eligible", "Start", "End")
CORES = ("AllocTRES", "NCPUS", "AllocCPUS", "ReqTRES", "ReqCPUS")
# The other columns that are read. From each tuple, only the first that a file has is needed.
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
"""The line where a row begins, and a cell for each column."""


@dataclass(frozen=True)
class Export:
    """A job log as rows of text, under sacct's column names."""

    names: tuple[str, ...]
    rows: Iterator[Row]
    header_line: int | None = None
    by_end: bool = False
    """True if jobs stand in the order of their ends, and not of their numbers."""


def field_name(text: str) -> str:
    """Return sacct's spelling of a known column's name, without a width as in `JobName%30`."""
    bare = re.sub(r"[\W_]", "", text.partition("%")[0])
    return _SPELLINGS.get(bare.lower(), bare)


def check_columns(export: Export, source: Source) -> None:
    """Raise `InputError` if the export lacks a column that scoring and replay need."""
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


def state(text: str) -> str:
    """Return Slurm's word for a state, also from `CANCELLED by 1002` and `OUT_OF_ME+`.

    New releases add states, so an unknown one is returned as it is.
    """
    word = text.upper().partition(" ")[0]
    for name in states.OF_RUN:
        if name == word or (word.endswith("+") and name.startswith(word[:-1])):
            return name
    if not _STATE.fullmatch(word):
        raise ValueError(text)
    return word


def whole(text: str) -> int:
    """Parse a whole number, or 0 if empty. Slurm may write `2K`, and a spreadsheet `2,048`."""
    if _GROUPED.fullmatch(text):
        return int(re.sub(r"\D", "", text))
    return _scaled(text, "") if text else 0


def count(text: str) -> int:
    """Parse a count. A pending job may request a range of nodes, whose lower end counts."""
    return _within(whole(text.partition("-")[0] or text), limits.UNITS)


def seconds(text: str) -> float:
    """Parse a bare number, or Slurm's `[DAYS-]HOURS:MINUTES:SECONDS` or `MINUTES:SECONDS`."""
    return _duration(text, 1)


def time_limit(text: str) -> float:
    """Parse a time limit into seconds, or NaN for none. A bare number is minutes."""
    if text.upper().startswith("PARTITION"):
        return math.nan
    if "-" in text and text.endswith("+"):  # From ten days on, fixed width cuts off the seconds.
        text = text.rstrip("+").rstrip(":")
    return _duration(text, 60) or math.nan


def exit_code(text: str) -> float:
    """Parse `CODE:SIGNAL` into a shell's status. A spreadsheet saves `0:9` as `00:09:00`."""
    if not (match := re.fullmatch(r"(\d{1,3}):(\d{1,3})(?::00)?", text, re.ASCII)):
        return math.nan
    code, signal = int(match[1]), int(match[2])
    return code or (128 + signal if signal else 0)


def requested_memory(text: str) -> tuple[int, str]:
    """Parse ReqMem into bytes, and whether they are per core (`c`), per node (`n`) or in all."""
    text = text.lower()
    amount = text.rstrip("cn?")
    if not amount or text.endswith("+"):
        return 0, ""
    size, per = _scaled(amount, "M"), text[len(amount) :].strip("?")
    if _PER_CORE <= size < 2 * _PER_CORE:
        return size - _PER_CORE, "c"
    return (size, per) if size <= limits.BYTES else (0, "")


def tres(text: str) -> Mapping[str, int]:
    """Parse TRES, as in `cpu=8,mem=2G,node=2,gres/gpu:a100=4`, into amounts by resource."""
    pairs = text.split(",")[: -1 if text.endswith("+") else None] if text else []
    amounts: dict[str, int] = {}
    typed: Counter[str] = Counter()
    for pair in pairs:
        key, value = pair.lower().split("=")
        if key == "mem":
            amounts[MEMORY] = _within(_scaled(value, "M"), limits.GANG_BYTES)
        elif key in (CPU, NODES):
            amounts[key] = count(value)
        elif key.startswith("gres/"):
            name, _, model = key.removeprefix("gres/").partition(":")
            if _is_held(name, amount := _scaled(value, "")):
                (typed if model else amounts)[name] = amount + (typed[name] if model else 0)
    # A site that tracks both `gres/gpu` and `gres/gpu:a100` lists each GPU under both.
    return {**typed, **amounts}


def gres(text: str) -> tuple[Mapping[str, int], bool]:
    """Parse the GRES of releases before 20.11, as in `gpu:tesla:2`, and say if it is per node.

    Though `--gres` counts for each node, Slurm records the total unless it writes `PER_NODE`.
    """
    amounts: Counter[str] = Counter()
    if text.endswith("+") or text == "(null)":
        return amounts, False
    for entry in filter(None, re.sub(r"\([^()]*\)", "", text).split(",")):
        if not (match := _GRES.fullmatch(entry)):
            raise ValueError(text)
        name = GPU if match[2] == _GPU_AS_NUMBER else match[2].lower()
        if _is_held(name, amount := _scaled(match[3] or "1", "")):
            amounts[name] += amount
    return amounts, text.startswith("PER_NODE:")


def _is_held(name: str, amount: int) -> bool:
    """True for a resource that nodes list. One counted in billions is scratch space or the like."""
    return name not in ("", CPU, MEMORY, NODES, *_NOT_HELD) and 0 < amount <= limits.UNITS


def _duration(text: str, bare: int) -> float:
    if usual := _USUAL_CLOCK.fullmatch(text):
        return ((int(usual[1] or 0) * 24 + int(usual[2])) * 60 + int(usual[3])) * 60 + int(usual[4])
    if text.upper() in _NO_LIMIT:
        return math.nan
    if ":" not in text and "-" not in text:
        if re.fullmatch(r"0[.,]\d+", text):  # A spreadsheet's part of a day.
            return round(float(text.replace(",", ".")) * 86_400)
        number = whole(text)
        return math.nan if number >= 2**32 - 2 else _within(number * bare, limits.SECONDS)
    if not (match := _CLOCK.fullmatch(text)):
        raise ValueError(text)
    days, hours, minutes, secs = (int(part or 0) for part in match.groups()[:4])
    if match[5]:
        hours = hours % 12 + 12 * (match[5] == " PM")
    elif match[1] is None and match[4] is None:
        hours, minutes, secs = 0, hours, minutes
    return _within(((days * 24 + hours) * 60 + minutes) * 60 + secs, limits.SECONDS)


def _scaled(text: str, unit: str) -> int:
    """Parse a number with one of Slurm's prefixes, which are binary."""
    if len(text) > 30 or not (match := _SCALED.fullmatch(text)):
        raise ValueError(text)
    power = " KMGTP".index(match[2].upper() or unit or " ")
    return round(float(match[1].replace(",", ".")) * (1 << 10 * power))


def _within(number: int, most: int) -> int:
    if number > most:
        raise ValueError(number)
    return number
