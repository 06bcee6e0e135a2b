"""The values of a request, checked before anything else sees them."""

import json
import math
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar

from moorage.formats.complaints import printable, quoted
from moorage.formats.source import Source
from moorage.model.errors import InputError

_Value = TypeVar("_Value")
_KINDS: Mapping[type, str] = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}
LARGEST = 2**62


class Body:
    def __init__(self, value: object, known: Collection[str], what: str = "The request") -> None:
        if not isinstance(value, dict):
            raise InputError.of(f"{what} is not a JSON object.")
        if unknown := sorted(value.keys() - set(known)):
            cause = f"{what} has the unknown key {quoted(unknown[0])}."
            raise InputError.of(cause, f"It takes {', '.join(known) or 'none'}.")
        self._keys: dict[str, Any] = value
        self._what = what

    @classmethod
    def parse(cls, data: bytes, *known: str) -> "Body":
        try:
            return cls(json.loads(data or b"{}"), known)
        except (ValueError, RecursionError) as error:
            raise InputError.of(f"The request is not valid JSON: {error}.") from None

    def get(self, key: str, kind: type[_Value]) -> _Value | None:
        value: _Value | None = self._keys.get(key)
        if value is not None and type(value) is not kind:
            raise InputError.of(f"{key} is not {_KINDS[kind]}.")
        return value

    def require(self, key: str, kind: type[_Value]) -> _Value:
        if (value := self.get(key, kind)) is None:
            raise InputError.of(f"{self._what} has no {key}.")
        return value

    def whole(self, key: str, least: int, most: int, default: int | None = None) -> int:
        left_out = default is not None and self.get(key, int) is None
        value = default if default is not None and left_out else self.require(key, int)
        if not least <= value <= most:
            raise InputError.of(f"{key} is not from {least:,} to {most:,}.")
        return value

    def line(self, key: str, longest: int) -> str:
        """Text that others will be shown."""
        text = self.get(key, str) or ""
        if len(text) > longest:
            raise InputError.of(f"{key} is longer than {longest:,} characters.")
        return printable(text)

    def folder(self) -> Path:
        """It is only a name here: the work enters it, with its own rights."""
        folder = Path(for_a_process("folder", self.require("folder", str)))
        if not folder.is_absolute():
            raise InputError.of(f"folder is {quoted(str(folder))}, which is not an absolute path.")
        return folder

    def sources(self, *, with_folders: bool) -> list[Source]:
        sources = []
        for entry in self.get("files", list) or ():
            file = Body(entry, ("name", "folder", "text"), "A file")
            folder = file.folder() if with_folders else Path("/")
            name = file.line("name", 4096) or "the file"
            try:
                sources.append(Source(name, folder, file.require("text", str).encode()))
            except UnicodeEncodeError:
                raise InputError.of(f"{name} holds half of a character.") from None
        return sources


def for_a_process(what: str, value: object) -> str:
    """Bytes that are no UTF-8 come as the surrogates of `os.fsdecode`."""
    try:
        if isinstance(value, str) and b"\0" not in os.fsencode(value):
            return value
    except UnicodeEncodeError:
        pass
    raise InputError.of(f"{what} is not a string that a process can be given.")


class Query:
    """What follows the `?`."""

    def __init__(self, values: Mapping[str, str], *known: str) -> None:
        Body(dict(values), known, "The query")
        self.text = values.get

    def switch(self, key: str) -> bool:
        return bool(self.whole(key, 1))

    def whole(self, key: str, most: int = LARGEST) -> int | None:
        if (text := self.text(key)) is None:
            return None
        if text.isascii() and text.isdecimal() and len(text) < 20 and int(text) <= most:
            return int(text)
        bound = f" up to {most:,}" if most < LARGEST else ""
        raise InputError.of(f"{key} is {quoted(text)}, which is not a whole number{bound}.")

    def seconds(self, key: str) -> float | None:
        if (text := self.text(key)) is None:
            return None
        try:
            if 0 <= float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        raise InputError.of(f"{key} is {quoted(text)}, which is not a number of seconds.")
