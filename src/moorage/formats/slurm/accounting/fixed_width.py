"""sacct's default form: each value is padded to so many bytes, or cut to them with a `+`."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from operator import itemgetter

from moorage.formats.complaints import Complaints, quoted
from moorage.formats.slurm.accounting.fields import EXPORT_AGAIN, TIMES, Export, Row, field_name
from moorage.formats.source import Source
from moorage.model.errors import InputError

_ESCAPED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
_WIDTHS = {
    8: ("ExitCode", "NNodes", "NTasks", "ReqCPUS", "ReqNodes"),
    9: ("User", "Group"),
    10: (
        *("Account", "AllocCPUS", "AllocNodes", "AllocTRES", "Cluster", "CPUTime", "CPUTimeRAW"),
        *("Elapsed", "ElapsedRaw", "JobName", "MaxRSS", "NCPUS", "Partition", "Priority", "QOS"),
        *("ReqMem", "ReqTRES", "State", "Timelimit", "TimelimitRaw", "TotalCPU"),
    ),
    12: ("JobID", "JobIDRaw", "AllocGRES", "ReqGRES"),
    15: ("NodeList",),
    19: TIMES,
}
_DEFAULT_WIDTH = {name.lower(): width for width, names in _WIDTHS.items() for name in names}


def under_ruler(source: Source, line: int, header: str, ruler: str, errors: Complaints) -> Export:
    spans = [slice(*dashes.span()) for dashes in re.finditer(r"-+", ruler)]
    names = tuple(field_name(header[span]) for span in spans)
    return Export(names, _rows(source, line + 1, spans, {header, ruler}, errors), line)


def without_header(source: Source, columns: Sequence[str], errors: Complaints) -> Export:
    widths = list(map(_width, columns))
    starts = accumulate((width + 1 for width in widths), initial=0)
    spans = [slice(start, start + width) for start, width in zip(starts, widths, strict=False)]
    return Export(tuple(map(field_name, columns)), _rows(source, 0, spans, set(), errors))


def _width(column: str) -> int:
    if given := re.search(r"%-?([1-9][0-9]{0,3})\s*$", column):
        return int(given[1])
    if width := _DEFAULT_WIDTH.get(field_name(column).lower()):
        return width
    cause = f"--columns does not say how wide {quoted(column)} is, in a file of fixed width."
    raise InputError.of(cause, "Add its width, as in Comment%14.")


def _rows(
    source: Source, above: int, spans: list[slice], headers: set[str], errors: Complaints
) -> Iterator[Row]:
    width, stops = spans[-1].stop, {span.stop for span in spans}
    cut = itemgetter(*spans, slice(0, 0))
    borders = itemgetter(*(slice(span.stop, span.stop + 1) for span in spans), slice(width, None))
    lines = islice(enumerate(source.lines(), start=1), above, None)
    for number, whole in lines:
        line = whole.rstrip("\r\n")
        if not line.strip() or line in headers:
            continue
        # sacct counts bytes. An editor that saved the file again may have changed their number.
        for text in _readings(line):
            # An editor may have trimmed the empty cells at its end.
            complete = len(text) >= spans[-1].start or len(text.rstrip()) in stops
            if complete and not "".join(borders(text)).strip():
                cells = [cell.strip(" ") for cell in cut(text)[:-1]]
                yield number, cells if text is line else list(map(_decoded, cells))
                break
        else:
            if re.search(r"\d.*  |  .*\d", line):  # Else it is a prompt, or a message of sacct's.
                errors.add(source.at(number), "this row does not fit the columns.", EXPORT_AGAIN)


def _readings(line: str) -> Iterator[str]:
    """Yield the line with one character for each byte that sacct wrote, and then as it is."""
    if not line.isascii() or "\\x" in line:
        # A byte that was no UTF-8 has become an escape here, or a replacement mark in an editor.
        as_bytes = line.replace("\ufffd", "?").encode().decode("latin-1")
        yield _ESCAPED_BYTE.sub(lambda escape: chr(int(escape[1], 16)), as_bytes)
    yield line


def _decoded(cell: str) -> str:
    """A cell that ends with `+` was cut, perhaps within a character."""
    errors = "ignore" if cell.endswith("+") else "backslashreplace"
    return cell.encode("latin-1").decode(errors=errors)
