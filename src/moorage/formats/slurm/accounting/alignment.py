"""Finds the columns in a row that has too many cells, because sacct escapes nothing.

Times, states and numbers have shapes, and stand where the shapes say. What is left over between
them belongs to the columns that can hold the delimiter.
"""

import re
from collections.abc import Callable, Iterable, Sequence

from moorage.formats.slurm.accounting.fields import FREE_TEXT, TIMES

_NUMBER = r"[0-9.,]*[KM]?"
_DURATION = r"[0-9:.,\-]*(?: [AP]M)?|UNLIMITED|Partition_Limit|INVALID"
_SHAPES = {
    **dict.fromkeys(TIMES, r"[0-9][0-9\-/.,:+ TAPMZ]{7,}|Unknown|None|0|"),
    **dict.fromkeys(("NCPUS", "AllocCPUS", "ReqCPUS", "NNodes", "AllocNodes", "UID"), _NUMBER),
    **dict.fromkeys(("Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw"), _DURATION),
    **dict.fromkeys(("JobID", "JobIDRaw"), r"[0-9][\w.,+]*(?:\[[^\]]*(?:\]|\.\.\.))?"),
    **dict.fromkeys(("AllocTRES", "ReqTRES"), r"(?:[^=,]+=[^=,]*(?:,|$))*+"),
    "State": r"[A-Z_]+(?: by -?[0-9]+)?",
    "ExitCode": r"[0-9:.,]*(?: [AP]M)?",
    "ReqMem": r"[0-9.,]*[KMGTP]?[cn?]?",
    "NodeList": r"(?:[^\[\]=]|\[[^\[\]]*\])*+",
}
_TESTS = {name: re.compile(shape).fullmatch for name, shape in _SHAPES.items()}
_NEVER_EMPTY = frozenset({"State", "JobID", "JobIDRaw", *TIMES})
_LISTS = ("JobID", "NodeList", "Partition", "Flags", "AllocGRES", "ReqGRES")
_MOST_STEPS = 100_000


class Aligner:
    def __init__(self, names: Sequence[str], delimiter: str) -> None:
        self._delimiter = delimiter
        self._tests = [_TESTS.get(name) for name in names]
        commas = delimiter == ","
        self._tres = [commas and "TRES" in name for name in names]
        self._elastic = [name in FREE_TEXT or (commas and name in _LISTS) for name in names]
        telling = [i for i, name in enumerate(names) if name in _NEVER_EMPTY]
        self.witness = telling[-1] if telling else 0
        """The last column whose shape shows that those before it are in place."""
        self.is_in_place: Callable[[str], object] = self._tests[self.witness] or (lambda _: True)

    def align(self, cells: Sequence[str]) -> list[str] | None:
        """One for each column, by a search in depth. None if the shapes do not allow it."""
        row: list[str] = []
        choices = [(0, iter(self._ends(cells, 0, 0)))]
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
                    choices.append((end, iter(self._ends(cells, column + 1, end))))
        return None

    def _ends(self, cells: Sequence[str], column: int, start: int) -> Iterable[int]:
        """Where the column may end if it begins at `start`, the likeliest first."""
        after = len(self._tests) - column - 1
        latest = len(cells) - after
        if self._tres[column]:
            ends = range(min(latest, start + max(_pairs(cells[start:]), 1)), start, -1)
        else:
            ends = range(start + 1, (latest if self._elastic[column] else min(latest, start + 1)) + 1)
        return ends if after else [latest] * (latest in ends)


def _pairs(cells: Sequence[str]) -> int:
    """How many of the cells can be one list of TRES: the next list begins where a key repeats."""
    keys: set[str] = set()
    for cell in cells:
        key, equals, _ = cell.partition("=")
        if not equals or key in keys:
            break
        keys.add(key)
    return len(keys)
