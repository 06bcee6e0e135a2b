"""The values of `--since` and `--until`: a date, or a duration back from the history's end."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta

from moorage.formats import quantities
from moorage.formats.complaints import BadValueError, quoted
from moorage.model.errors import InputError
from moorage.model.period import UNIX_TIMES

When = str | date | timedelta | float
"""As a user gives it. A number is seconds, as it is in a text."""
Bound = datetime | timedelta

_REMEDY = "Write a date, as in 2025-06-01 or 2025-06-01T08:00, or a duration, as in 30d."
_AROUND_DURATION = re.compile(r"^now\s*-|\s+ago$|(?<=[0-9])\s+(?=[a-z])", re.IGNORECASE)
"""As in sacct's `now-30days`, and in `30 days ago`."""
_YEAR = re.compile(r"(?:19|20)[0-9]{2}")
_NAME_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-])")
"""dateutil would read UTC+2 as POSIX does, with the opposite sign."""
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 1, 1))


def bound_of(flag: str, given: When | None) -> Bound | None:
    """Parses one end of a period. `flag` is what an error calls it."""
    if given is None:
        return None
    if isinstance(given, date):
        bound: Bound = given if isinstance(given, datetime) else datetime.combine(given, time())
    else:
        text = str(given.total_seconds() if isinstance(given, timedelta) else given).strip()
        try:
            bound = _parsed(text)
        except BadValueError as error:
            raise InputError.of(f"{flag} {error.predicate}.", error.remedy) from None
    if isinstance(bound, datetime) and not 1970 <= bound.year < 9999:
        raise InputError.of(f"{flag} is {quoted(str(given))}, which is out of range.", _REMEDY)
    return bound


def _parsed(text: str) -> Bound:
    if text.lower() == "now":
        return timedelta()
    if _YEAR.fullmatch(text):
        remedy = f"Write {text}-01-01 or {text}s."
        raise BadValueError.of(text, "may be a year or a number of seconds", remedy)
    with suppress(ValueError):
        if UNIX_TIMES[0] < float(text) < UNIX_TIMES[1]:
            return datetime.fromtimestamp(float(text), UTC)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    with suppress(BadValueError):
        if length := _AROUND_DURATION.sub("", text):
            return timedelta(seconds=quantities.duration(length))
    return _written_date(text)


def _written_date(text: str) -> datetime:
    """A month without a day is its first. What could be two dates is refused."""
    from dateutil import parser

    spelled = _NAME_BEFORE_OFFSET.sub("", text)
    orders = (False,) if _YEAR.match(text) else (False, True)
    try:
        # dateutil only warns of a zone that it does not know.
        with warnings.catch_warnings(action="error"):
            dates = [
                parser.parse(spelled, default=_DEFAULTS[0], dayfirst=first) for first in orders
            ]
            has_year = parser.parse(spelled, default=_DEFAULTS[1]) == dates[0]
    except parser.UnknownTimezoneWarning:
        remedy = "Give the zone as an offset, as in 2025-06-01T08:00+02:00."
        raise BadValueError.of(text, "names a zone that is not known here", remedy) from None
    except (ValueError, ArithmeticError):
        raise BadValueError.of(text, "is neither a date nor a duration", _REMEDY) from None
    if not (has_year and _YEAR.search(text)):
        raise BadValueError.of(text, "is no duration, and no date with its full year", _REMEDY)
    if dates[0] != dates[-1]:
        one, other = (f"{each.day} {each:%B %Y}" for each in dates)
        remedy = f"Write {dates[0]:%Y-%m-%d} or {dates[-1]:%Y-%m-%d}."
        raise BadValueError.of(text, f"may be {one} or {other}", remedy)
    return dates[0]
