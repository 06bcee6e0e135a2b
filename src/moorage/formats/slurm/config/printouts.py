"""The syntax of what `scontrol show` and `sacctmgr -P show` print."""

import csv
import re

from moorage.formats.complaints import Complaints
from moorage.formats.slurm.config.records import Config, Record, Value
from moorage.formats.source import Source
from moorage.model.errors import InputError

_SETTING = re.compile(r"\s*+(\w++)[ \t]++=(.*)")
_RECORD = re.compile(r"\s*+(?:(NodeName)|PartitionName)=", re.IGNORECASE)
_PAIR = re.compile(r"(?<!\S)(\w++)=(\S*+)")
_HEADER = re.compile(r'[\w\s|;,"]++')
_TITLE_LINES = 2
_RULER = re.compile(r"-++ ++-")
_OF_ASSOCIATIONS = {
    "share",
    "shares",
    "fairshare",
    "grpjobs",
    "grptres",
    "maxjobs",
    "parname",
    "parentname",
}
_OF_QOS = {"priority", "grpjobs", "grptres", "maxjobspu", "maxtrespu", "maxjobspa", "maxtrespa"}
_NOT_READ = {
    "sacctmgr show events": {"nodename", "timestart", "timeend"},
    "sacctmgr show reservations": {"name", "timestart", "timeend"},
    "scontrol show reservations": {"reservationname", "starttime", "endtime"},
    "sshare": {"account", "rawshares", "normshares"},
}
"""Other commands, each with words of the first line that it prints."""


def refuse_other_printouts(source: Source) -> None:
    """Raises `InputError` for the output of a command of Slurm's that moorage does not read."""
    first = next(filter(str.strip, source.head), "")
    if not (_HEADER.fullmatch(first) or first.startswith("ReservationName=")):
        return
    words = set(re.findall(r"\w+", first.lower()))
    for command, telling in _NOT_READ.items():
        if telling <= words:
            remedy = "Leave it out. `simulate` takes downtime as the outages of a workload file."
            if command == "sshare":
                remedy = "For the shares, give the output of: sacctmgr -P show assoc tree"
            cause = f"is the output of `{command}`, which moorage does not read."
            raise InputError.of(cause, remedy, source.at())


def read_scontrol(source: Source) -> Config:
    """The output of `show config`, `show nodes` and `show partitions`, alone or together."""
    config, record = Config(source, printed=True), Record()
    for number, line in enumerate(source.lines(), start=1):
        if setting := _SETTING.match(line):
            config.settings = config.settings or Record()
            config.settings[setting[1].lower()] = Value(setting[1], setting[2], source.at(number))
            continue
        if begun := _RECORD.match(line):
            record = Record()
            (config.nodes if begun[1] else config.partitions).append(record)
        # Free text, such as a node's Reason, comes last and may look like a key.
        for key, text in _PAIR.findall(line):
            record.setdefault(key.lower(), Value(key, text, source.at(number)))
    return config


def read_sacctmgr(source: Source, errors: Complaints) -> Config | None:
    """None unless it begins with the header of associations or of QOS, or with a title and that."""
    filled = [(number, line) for number, line in enumerate(source.head, 1) if line.strip()]
    found = next(((n, line) for n, line in filled[: _TITLE_LINES + 1] if _table_of(line)), None)
    if found is None:
        return None
    first, opening = found
    of_associations = _table_of(opening) == "assoc"
    # A spreadsheet may have saved it with another.
    delimiter = next((each for each in "|\t;," if each in opening), None)
    if delimiter is None:
        if not any(map(_RULER.match, source.head)):
            return None
        command = f"sacctmgr -P show {'assoc tree' if of_associations else 'qos'}"
        cause = "is sacctmgr's table of fixed width, which cuts names short."
        raise InputError.of(cause, f"Export it with: {command}", source.at())
    rows = _rows(source, first, delimiter, errors)
    if of_associations:
        return Config(source, printed=True, associations=rows)
    return Config(source, printed=True, qos=rows)


def _table_of(line: str) -> str | None:
    """`assoc` or `qos`, if the line is the header of one."""
    if not _HEADER.fullmatch(line):
        return None
    words = {word.lower() for word in re.findall(r"\w+", line.replace("Par Name", "ParName"))}
    if "jobid" in words:
        return None
    if {"account", "user"} <= words and words & _OF_ASSOCIATIONS:
        return "assoc"
    return "qos" if "name" in words and words & _OF_QOS else None


def _rows(source: Source, first: int, delimiter: str, errors: Complaints) -> list[Record]:
    header: list[str] = []
    rows = []
    for number, line in enumerate(source.lines(), start=1):
        if number < first or not re.search(r"\w", line):
            continue
        # Spaces in front of an account show its depth, but not one that follows every delimiter.
        cells, origin = _cells(line, delimiter), source.at(number)
        if all(cell.startswith(" ") for cell in cells[1:-1]):
            cells = [cell.removeprefix(" ") for cell in cells]
        if not header:
            header = ["".join(cell.split()) for cell in cells]
        elif len(cells) == len(header):
            values = (Value(*pair, origin) for pair in zip(header, cells, strict=True))
            rows.append(Record({value.key.lower(): value for value in values}))
        else:
            cause = f"has {len(cells)} fields, and the header has {len(header)}."
            errors.add(origin, cause, "Give each output of sacctmgr -P a file of its own.")
    return rows


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter))
    except csv.Error:  # A cell is longer than csv allows.
        return line.rstrip("\r\n").split(delimiter)
