"""One of a few known words. For any other, the remedy is the closest of them, or all."""

from collections.abc import Collection, Iterable, Mapping

from moorage.formats.complaints import BadValueError, quoted, suggestion
from moorage.model.errors import InputError
from moorage.model.presets import PRESETS
from moorage.model.wording import listed


def choice(text: str, known: Collection[str]) -> str:
    """As a file gives it: in any letter case."""
    word = text.strip().lower()
    if word not in known:
        raise BadValueError.of(text, "is unknown", suggestion(word, known, write_one_of(known)))
    return word


def preset(text: str) -> str:
    return choice(text, PRESETS)


def check_name(what: str, name: str, known: Collection[str]) -> None:
    """Of a placer, an engine or the like, as a flag or a keyword gives it."""
    if name not in known:
        raise InputError.of(f"There is no {what} {quoted(name)}.", write_one_of(known))


def check_engine(
    command: str, on: str, given: Iterable[str], flags: Mapping[str, Collection[str]]
) -> None:
    """`flags` has those that each engine takes. One that would have no effect is refused."""
    check_name("engine", on, flags)
    if foreign := [flag for flag in given if flag not in flags[on]]:
        others = [f"--on {name}" for name, taken in flags.items() if set(foreign) <= set(taken)]
        raise InputError.of(
            f"`{command} --on {on}` takes no {' and no '.join(foreign)}.",
            f"That is for {' or '.join(others)}." if others else "",
        )


def write_one_of(known: Collection[str]) -> str:
    return f"Write {listed(known, 'or')}."
