"""The log of jobcomp/filetxt: one line of `Key=value` for each run, written when it ends."""

import re
from collections.abc import Iterator

from moorage.files.diagnostics import Diagnostics
from moorage.files.source import Source
from moorage.slurm.accounting.cells import Export, Row

_OPENING = re.compile(r"\s*JobId=[0-9]+ UserId=")
# A name or a folder may hold anything, so each is known by the keys that follow it.
_RECORD = re.compile(
    r"JobId=(?P<JobID>\d+) UserId=(?P<User>[^(]*)\(\d+\) GroupId=[^(]*\(\d+\)"
    r" Name=(?P<JobName>.*?) JobState=(?P<State>\w+) Partition=(?P<Partition>\S*)"
    r" TimeLimit=(?P<TimelimitRaw>\S+) StartTime=(?P<Start>\S+) EndTime=(?P<End>\S+)"
    r" NodeList=(?P<NodeList>\S*) NodeCnt=(?P<NNodes>\d+) ProcCnt=(?P<NCPUS>\d+) WorkDir=",
    re.DOTALL,
)
_PAIR = re.compile(r" (\w+)=(\S*)")
_NEWER_KEYS = {
    "Tres": "AllocTRES",
    "Gres": "AllocGRES",
    "Account": "Account",
    "QOS": "QOS",
    "Cluster": "Cluster",
    "SubmitTime": "Submit",
    "EligibleTime": "Eligible",
    "ExitCode": "ExitCode",
}
_MOST_CHARACTERS = 2**20


def jobcomp_export(source: Source, errors: Diagnostics) -> Export | None:
    if not any(map(_OPENING.match, source.head)):
        return None
    # Old releases end the line after WorkDir.
    later = _NEWER_KEYS if b" SubmitTime=" in source.data else {}
    return Export((*_RECORD.groupindex, *later.values()), _rows(source, errors), by_end=True)


def _rows(source: Source, errors: Diagnostics) -> Iterator[Row]:
    for number, text in _records(source):
        if not (match := _RECORD.match(text)):
            cause = "this is not a whole line of a jobcomp log."
            errors.add(source.at(number), cause, "Mend or remove it.")
            continue
        cells = match.groupdict()
        pairs = dict(_PAIR.findall(text, max(text.rfind(" ReservationName="), match.end())))
        if "ArrayTaskId" in pairs and pairs["ArrayTaskId"] != str(2**32 - 2):
            cells["JobID"] = f"{pairs.get('ArrayJobId')}_{pairs['ArrayTaskId']}"
        elif "HetJobOffset" in pairs:
            cells["JobID"] = f"{pairs.get('HetJobId')}+{pairs['HetJobOffset']}"
        if cells["State"] == "PENDING":  # It has run, and is back in the queue.
            cells["State"] = "REQUEUED"
        yield number, [*cells.values(), *(pairs.get(key, "") for key in _NEWER_KEYS)]


def _records(source: Source) -> Iterator[tuple[int, str]]:
    """Yield each record with its line. A newline in a name or a folder continues a record."""
    first, text = 0, ""
    for number, line in enumerate(source.lines(), start=1):
        if line.lstrip().startswith("JobId="):
            if text:
                yield first, text
            first, text = number, line.lstrip()
        elif 0 < len(text) < _MOST_CHARACTERS:
            text += line
    yield first, text
