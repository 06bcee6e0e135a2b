"""Finds the columns in a row that has too many cells, because sacct escapes nothing.

Times, states and numbers have shapes, and stand where the shapes say. What is left over between
them belongs to the columns that can hold the delimiter.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from moorage.formats.slurm.accounting.fields import FREE_TEXT, TIMES

_NUMBER = r"[0-9.,]*[KM]?"
_DURATION = r"[0-9:.,\-]*(?: [AP]M)?|UNLIMITED|Partition_Limit|INVALID"
_TIME = r"[0-9][0-9\-/.,:+ TAPMZ]{7,}|(?:[0-9]+[- ])?[A-Z][a-z]+[- ][0-9][0-9,: APM]{7,}"
_HOSTS = r"[A-Za-z](?>[\w.\-]|\[[0-9,\-]*\])++"
_SHAPES = {
    **dict.fromkeys(TIMES, rf"{_TIME}|Unknown|None|0|"),
    **dict.fromkeys(("NCPUS", "AllocCPUS"), r"[0-9]" + _NUMBER),
    **dict.fromkeys(("ReqCPUS", "NNodes", "AllocNodes", "UID"), _NUMBER),
    **dict.fromkeys(("Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"), _DURATION),
    **dict.fromkeys(("JobID", "JobIDRaw"), r"[0-9][\w.,+]*(?:\[[^\]]*(?:\]|\.\.\.))?"),
    **dict.fromkeys(("AllocTRES", "ReqTRES"), r"(?>[^=,]+=[^=,]*(?:,|$))*+"),
    **dict.fromkeys(("Suspended", "SystemCPU", "TotalCPU", "UserCPU", "CPUTime"), _DURATION),
    **dict.fromkeys(("GID", "Priority", "NTasks", "WCKeyID", "CPUTimeRAW"), _NUMBER),
    "User": r"[^\s\"'=]*",
    "State": r"[A-Z_]+(?: by -?[0-9]+)?",
    "ExitCode": r"[0-9:.,]*(?: [AP]M)?",
    "ReqMem": r"[0-9.,]*[KMGTP]?[cn?]?",
    "NodeList": rf"[^\[\]=,]*|{_HOSTS}(?>,{_HOSTS})*+",
}
_TESTS = {name: re.compile(shape).fullmatch for name, shape in _SHAPES.items()}
_NEVER_EMPTY = frozenset({"State", "JobID", "JobIDRaw", *TIMES})
_LISTS = ("JobID", "Flags", "AllocGRES", "ReqGRES", "Licenses", "Reason")
_BY_LIKELIHOOD = (
    {"SubmitLine"},
    {"JobName"},
    {"Comment", "AdminComment", "Constraints"},
    FREE_TEXT,
)
"""Where shapes leave it open, a stray delimiter is laid to the first of these that can hold it."""
_MOST_STEPS = 100_000


class Aligner:
    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._delimiter = delimiter
        self._tests = [_TESTS.get(name) for name in names]
        self._names = names
        self._commas = delimiter == ","
        self._elastic_sets = _elastic_sets(names, commas=self._commas)
        telling = [i for i, name in enumerate(names) if name in _NEVER_EMPTY]
        self.witness = telling[-1] if telling else 0
        """The last column whose shape shows that those before it are in place."""
        self.is_in_place: Callable[[str], object] = self._tests[self.witness] or (lambda _: True)

    def may_begin(self, cells: Sequence[str]) -> bool:
        """Whether these look like the start of a row."""
        test = self._tests[0]
        return bool(test(cells[0].strip())) if test else 2 * len(cells) > len(self._tests)

    def align(self, cells: Sequence[str]) -> list[str] | None:
        """One for each column. None if the shapes do not allow it."""
        rows = (self._search(cells, elastic) for elastic in self._elastic_sets)
        return next(filter(None, rows), None)

    def _search(self, cells: Sequence[str], elastic: frozenset[str]) -> list[str] | None:
        row: list[str] = []
        choices = [(0, iter(self._ends(cells, 0, 0, elastic)))]
        failed: set[tuple[int, int]] = set()
        for _ in range(_MOST_STEPS):
            column, (start, ends) = len(row), choices[-1]
            end = next(ends, None)
            if end is None:
                if not row:
                    break
                failed.add((column, start))
                del choices[-1], row[-1]
            elif (column + 1, end) not in failed:
                text, test = self._delimiter.join(cells[start:end]), self._tests[column]
                if test is None or test(text.strip(" ")):
                    row.append(text)
                    if len(row) == len(self._tests):
                        return row
                    choices.append((end, iter(self._ends(cells, column + 1, end, elastic))))
        return None

    def _ends(
        self, cells: Sequence[str], column: int, start: int, elastic: frozenset[str]
    ) -> Iterable[int]:
        """Where the column may end if it begins at `start`, the likeliest first."""
        name, after = self._names[column], len(self._names) - column - 1
        latest = len(cells) - after
        if self._commas and "TRES" in name:
            ends = range(min(latest, start + max(_pairs(cells[start:]), 1)), start, -1)
        elif self._commas and name == "NodeList":
            ends = range(latest, start, -1)
        elif name in elastic:
            ends = range(start + 1, latest + 1)
        else:
            ends = range(start + 1, min(latest, start + 1) + 1)
        return ends if after else [latest] * (latest in ends)


def _elastic_sets(names: Sequence[str], *, commas: bool) -> list[frozenset[str]]:
    """Ever more of the columns that may hold the delimiter."""
    elastic, sets = frozenset(_LISTS if commas else ()), []
    # Only a job that never ran has several partitions.
    for more in (*_BY_LIKELIHOOD, {"Partition"} if commas else set[str]()):
        elastic = elastic.union(more)
        sets.append(elastic.intersection(names))
    return list(dict.fromkeys(sets))


def _pairs(cells: Sequence[str]) -> int:
    """How many of the cells can be one list of TRES: the next list begins where a key repeats."""
    keys: set[str] = set()
    for cell in cells:
        key, equals, _ = cell.partition("=")
        if not equals or key in keys:
            break
        keys.add(key)
    return len(keys)
