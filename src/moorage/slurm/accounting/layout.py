"""Recognizes sacct's tables, finds their columns by header or `--columns`, and reads fixed width.

Fixed width is sacct's default: each value is padded to so many bytes, or cut to them with a `+`.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from operator import itemgetter

from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.history.job_log import refuse_foreign_log
from moorage.model.errors import InputError
from moorage.model.wording import plural
from moorage.slurm.accounting.cells import EXPORT_AGAIN, KNOWN, TIMES, Export, Row, field_name
from moorage.slurm.accounting.delimited import Delimited, unwrapped
from moorage.slurm.states import OF_RUN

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

_ONLY_IN_SACCT = frozenset({"JobID", "JobIDRaw", "NCPUS", "AllocCPUS", "AllocTRES", "Elapsed"})
_TELLING = _ONLY_IN_SACCT | {"Submit", "Start"}
"""Columns that identify sacct's output. The tables of sacctmgr have none of these."""
_ONLY_IN_HISTORY = frozenset({"kind", "cpu"})
_BETWEEN_NAMES = re.compile(r"(?<=[A-Za-z])[^A-Za-z]++(?=[A-Za-z])")
_RULER = re.compile(r" *-+(?: -+)+\s*")

_STAMP = r"(?:\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d|1\d{9})"
_SIGN = r"[^\w\"=\n]"
_TWO_TIMES = re.compile(rf"(?<![\w=.]){_STAMP}({_SIGN}+){_STAMP}(?![\w.])")
_STATE_CELL = re.compile(rf"(?<![\w=+])(?:{'|'.join(OF_RUN)})(?: by \d+|\+)?({_SIGN}+|$)")
_JOB_ROW = re.compile(r"^[0-9].*[A-Z]|[0-9]T[0-9]|[A-Z]{5}\+? +[0-9]+:")
_COMMENT = ("#", ";", "//", "/*", "<")
_COMMON_DELIMITERS = ("|", "\t", ";", ",")


def table_export(
    source: Source, columns: Sequence[str] | None, errors: Diagnostics
) -> Export | None:
    """Return the rows of one of sacct's tables, or None if the source is no such table."""
    head = [line.rstrip("\r\n") for line in source.head]
    lines = [(n, line) for n, line in enumerate(head, 1) if not line.lstrip().startswith(_COMMENT)]
    for number, line in lines:
        if found := _header(line):
            return _with_header(source, number, head[number - 1 :], *found, errors)
    for number, line in lines:
        if delimiter := _delimiter_of_row(line):
            return _headless(source, number, line, delimiter, columns, errors)
    return None


def _with_header(
    source: Source,
    number: int,
    head: list[str],
    delimiter: str,
    names: tuple[str, ...],
    errors: Diagnostics,
) -> Export | None:
    """Read a table whose header begins `head`. Return None for one of our own histories."""
    if _ONLY_IN_HISTORY.intersection(map(str.lower, names)) and _ONLY_IN_SACCT.isdisjoint(names):
        return None
    if _RULER.fullmatch(below := next(filter(str.strip, head[1:]), "")):
        return _fixed_width_with_ruler(source, number, head[0], below, errors)
    if delimiter == " ":
        cause = "these columns are set apart by spaces, without sacct's line of dashes."
        raise InputError.of(cause, EXPORT_AGAIN, source.at(number))
    table = Delimited(unwrapped(source, head, delimiter), names, delimiter, errors)
    return Export(names, table.rows(number), number)


def _header(line: str) -> tuple[str, tuple[str, ...]] | None:
    """Return the delimiter and the column names, if the line is a header."""
    gaps = Counter(gap.strip('"') for gap in _BETWEEN_NAMES.findall(line))
    # What stands between most names; that is how `^|^` is told from `|`.
    usual = max(gaps, key=gaps.__getitem__, default="|")
    for delimiter in filter(None, (usual.strip(" "), *_COMMON_DELIMITERS, " ")):
        names = tuple(map(field_name, line.split(None if delimiter == " " else delimiter)))
        known = KNOWN.intersection(names)
        # A title or a pasted command may have some such words, but does not consist of them.
        prose = "sacct" in line or (delimiter == " " and len(known) * 2 < len(names))
        if len(known) >= 2 and known & _TELLING and not prose:
            return delimiter, names
    return None


def _delimiter_of_row(line: str) -> str | None:
    """Return the delimiter if the line looks like a job. A space stands for fixed width."""
    if not (found := _TWO_TIMES.search(line) or _STATE_CELL.search(line)):
        return None
    gap = found[1].strip(" ")
    # Empty cells repeat the delimiter.
    delimiter = re.sub(r"^(.+?)\1+$", r"\1", gap) or max(_COMMON_DELIMITERS, key=line.count)
    if not gap and line.count("  ") >= 4 and line.count(delimiter) < 8 and _JOB_ROW.search(line):
        return " "
    cells = line.split(delimiter)
    numbers = sum(cell.strip(' "')[:1].isdigit() for cell in cells)
    like_swf = delimiter == "\t" and len(cells) > 10 and not re.search(r"[A-Za-z]", line)
    return delimiter if len(cells) >= 4 and numbers >= 2 and not like_swf else None


def _headless(
    source: Source,
    number: int,
    line: str,
    delimiter: str,
    columns: Sequence[str] | None,
    errors: Diagnostics,
) -> Export:
    if not columns:
        refuse_foreign_log(source)
        cause = "this looks like sacct's output, but has no header that names its columns."
        remedy = "Name them as sacct's --format did, as in --columns JobID,User,Submit,Start,End."
        raise InputError.of(cause, remedy, source.at(number))
    if delimiter == " ":
        return _fixed_width_headless(source, columns, errors)
    names = tuple(map(field_name, columns))
    rows = [text.rstrip("\r\n ") for text in source.head if text.count(delimiter) >= len(names) - 1]
    if rows and all(row.endswith(delimiter) and row.count(delimiter) >= len(names) for row in rows):
        names += ("",)  # As from `sacct -p`.
    table = Delimited(source, names, delimiter, errors)
    if table.cells_of(line) is None:
        cells = line.count(delimiter) + 1
        cause = (
            f"this row has {plural(cells, 'cell')}, which do not match the {len(columns)} names"
            " of --columns."
        )
        raise InputError.of(cause, "Give all the names, in the file's order.", source.at(number))
    return Export(names, table.rows(0))


def _fixed_width_with_ruler(
    source: Source, line: int, header: str, ruler: str, errors: Diagnostics
) -> Export:
    spans = [slice(*dashes.span()) for dashes in re.finditer(r"-+", ruler)]
    names = tuple(field_name(header[span]) for span in spans)
    return Export(names, _fixed_width_rows(source, line + 1, spans, {header, ruler}, errors), line)


def _fixed_width_headless(source: Source, columns: Sequence[str], errors: Diagnostics) -> Export:
    widths = list(map(_width, columns))
    starts = accumulate((width + 1 for width in widths), initial=0)
    spans = [slice(start, start + width) for start, width in zip(starts, widths, strict=False)]
    return Export(
        tuple(map(field_name, columns)), _fixed_width_rows(source, 0, spans, set(), errors)
    )


def _width(column: str) -> int:
    if given := re.search(r"%-?([1-9][0-9]{0,3})\s*$", column):
        return int(given[1])
    if width := _DEFAULT_WIDTH.get(field_name(column).lower()):
        return width
    cause = f"--columns does not say how wide {quoted(column)} is, in a file of fixed width."
    raise InputError.of(cause, "Add its width, as in Comment%14.")


def _fixed_width_rows(
    source: Source, above: int, spans: list[slice], headers: set[str], errors: Diagnostics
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
    """Decode a cell's bytes. One that ends with `+` was cut, perhaps within a character."""
    errors = "ignore" if cell.endswith("+") else "backslashreplace"
    return cell.encode("latin-1").decode(errors=errors)
