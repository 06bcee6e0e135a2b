"""Calls the terms that a site wrote in Python, and trusts nothing about them."""

import math
from collections.abc import Mapping
from numbers import Real
from reprlib import repr as brief
from traceback import extract_tb

import numpy as np

from moorage.model.errors import InputError, Origin
from moorage.model.history import History, Ints
from moorage.model.scoring import SiteTerm


def site_terms(
    history: History, rows: Ints | None, functions: Mapping[str, SiteTerm]
) -> dict[str, float | None]:
    """Each gets a copy, so that it cannot change what others see, and never an empty one."""
    if not functions:
        return {}
    rows = np.arange(len(history)) if rows is None else rows
    return {
        name: _checked(name, _call(name, function, history.select(rows))) if len(rows) else None
        for name, function in functions.items()
    }


def _call(name: str, function: SiteTerm, history: History) -> object:
    try:
        return function(history)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        inside = extract_tb(error.__traceback__)[1:]
        raise InputError.of(
            f'the term "{name}" failed with {type(error).__name__}: {error}',
            "It is called with the whole history, and with the rows of each user, class and "
            "period. Return None where it does not apply.",
            Origin(inside[0].filename, inside[0].lineno) if inside else None,
        ) from error


def _checked(name: str, value: object) -> float | None:
    if value is None or (isinstance(value, float | np.floating) and math.isnan(value)):
        return None
    if isinstance(value, Real) and not value < 0 and value <= 1:
        return float(value)
    shown = str(value) if isinstance(value, np.number) else brief(value)
    raise InputError.of(
        f'The term "{name}" returned {shown}.',
        "Return a number from 0 to 1, higher for better, or None where it does not apply.",
    )
