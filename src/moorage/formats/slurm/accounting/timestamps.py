"""Points in time, as sacct prints them and as spreadsheets print them again.

A time without a zone becomes the seconds that it would be in UTC.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count

import numpy as np

from moorage.model.history import Floats

UNREADABLE = math.inf

_NO_TIME = frozenset(["", "0", "unknown", "none", "n/a", "na", "nan", "nat", "null", "(null)"])
_DATE = re.compile(
    r"(\d{1,4})[-/.] ?(\d{1,2})[-/.] ?(\d{1,4})\.?[T ,]+"
    r"(\d{1,2})[:.](\d\d)(?:[:.](\d\d)(?:[.,]\d+)?)?\s*([AP]M)?"
    r"\s*(?:Z|UTC|([+-])(\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_NAMED_MONTH = re.compile(
    r"(?:(\d\d?)[- ])?([a-z]{3})[a-z.]*[- ](?(1)|(\d\d?),? )(\d{4}|\d\d)(,? .*)", re.IGNORECASE
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_EPOCH = re.compile(r"(\d(?:\D?\d{3}){3})(?:[.,]0*)?", re.ASCII)
_SERIAL = re.compile(r"[3-6]\d{4}[.,]\d+", re.ASCII)
_SERIAL_OF_1970 = 25_569
_ISO, _UNIX = b"0000-00-00T00:00:00", b"0000000000"
_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")


class Timestamps:
    """Reads sacct's own two forms at once. Others wait until the whole file has been seen."""

    def __init__(self) -> None:
        self._others: dict[str, int] = defaultdict(count(1).__next__)
        self.unix = False
        """Whether they are Unix times, which know nothing of daylight saving."""

    def read(self, cells: Sequence[str]) -> Floats:
        """A cell that has to wait is given as its number among `others`, negated."""
        values = np.full(len(cells), -1.0)
        with suppress(ValueError):  # Not ASCII, or the 30th of February.
            texts = np.array(cells, dtype=f"S{len(_ISO) + 1}")
            shapes = np.frombuffer(texts.tobytes().translate(_AS_ZEROS), dtype=texts.dtype)
            local, unix = shapes == _ISO, shapes == _UNIX
            values[local] = texts[local].astype("datetime64[s]").astype(np.int64)
            values[unix] = texts[unix].astype(np.int64)
            self.unix |= bool(unix.any())
        for row in np.flatnonzero(values <= 0).tolist():
            values[row] = -self._others[cells[row]]
        return values

    @property
    def others(self) -> list[str]:
        return list(self._others)

    def meanings(self, *, day_first: bool) -> Floats:
        """Of `others`: NaN for no time, or `UNREADABLE`."""
        return np.array([_meaning(text.strip(), day_first) for text in self._others], dtype=float)


def _meaning(text: str, day_first: bool) -> float:
    if match := _DATE.fullmatch(_month_as_number(text)):
        try:
            return _of_date(match, day_first)
        except ValueError:
            return UNREADABLE
    if text.lower() in _NO_TIME:
        return math.nan
    if _SERIAL.fullmatch(text):
        return round((float(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400)
    if match := _EPOCH.fullmatch(text):
        return float(re.sub(r"\D", "", match[1]))
    return float(text) if re.fullmatch(r"[0-9]{9}", text) else UNREADABLE


def _month_as_number(text: str) -> str:
    """`13-Jun-25 8:00` and `June 13, 2025 8:00` become `2025-6-13 8:00`."""
    match = _NAMED_MONTH.fullmatch(text)
    if not match or match[2].lower() not in _MONTHS:
        return text
    year = match[4] if len(match[4]) == 4 else "20" + match[4]
    return f"{year}-{_MONTHS.index(match[2].lower()) + 1}-{match[1] or match[3]}{match[5]}"


def _of_date(match: re.Match[str], day_first: bool) -> float:
    year, month, day, hour, minute, second = (int(part or 0) for part in match.groups()[:6])
    if len(match[1]) < 4:
        day, month, year = (year, month, day) if day_first else (month, year, day)
        year += 2000 if year < 100 else 0
    if match[7]:
        hour = hour % 12 + 12 * (match[7].upper() == "PM")
    ahead = int(match[9] or 0) * 3600 + int(match[10] or 0) * 60
    moment = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    # Some tools write "never" as the first moment of 1970, in their own zone.
    return moment - (-ahead if match[8] == "-" else ahead) if moment > 86_400 else math.nan
