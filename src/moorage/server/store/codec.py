"""Work and records as the JSON that the store holds.

The keys are the model's field names, so any change to those changes the schema. The tests list the
keys of each version, and notice. A field that was added since takes its default.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache, lru_cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from moorage.server.errors import DamagedRowError

_Value = TypeVar("_Value")
_Reader = Callable[[Any], Any]


def encode(value: object) -> str:
    """In ASCII, so that bytes which are no text survive in arguments and paths."""
    return json.dumps(value, default=_plain, separators=(",", ":"))


def decode(kind: type[_Value], text: str) -> _Value:
    read = _reader(kind)  # type: ignore[arg-type]
    try:
        value: _Value = read(parse(text))
    except (ValueError, TypeError, AttributeError) as error:
        raise DamagedRowError(text) from error
    return value


def parse(text: str) -> Any:  # noqa: ANN401 - any JSON
    try:
        return json.loads(text)
    except (ValueError, TypeError) as error:
        raise DamagedRowError(text) from error


def without_variables(spec: str) -> str:
    """The same work, but none of its processes has an `env`."""
    if '"env":[[' not in spec:
        return spec

    def emptied(keys: dict[str, Any]) -> dict[str, Any]:
        return keys | {"env": []} if isinstance(keys.get("env"), list) else keys

    try:
        return encode(json.loads(spec, object_hook=emptied))
    except ValueError:
        return ""  # It is damaged already, and what is left of the variables must not stay.


def _plain(value: object) -> object:
    if is_dataclass(value):
        return {f.name: getattr(value, f.name) for f in fields(value) if f.name != "origin"}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be stored")


def _same(value: object) -> object:
    return value


@cache
def _reader(kind: Any) -> _Reader:  # noqa: ANN401 - any annotation
    if get_origin(kind):
        return _generic_reader(get_origin(kind), get_args(kind))
    if is_dataclass(kind):
        return _dataclass_reader(kind)
    if kind is Path:
        return lru_cache(maxsize=256)(Path)  # A long queue has few folders.
    return kind if issubclass(kind, Enum) else _same


def _dataclass_reader(kind: Any) -> _Reader:  # noqa: ANN401 - any dataclass
    readers = {name: _reader(hint) for name, hint in get_type_hints(kind).items()}
    nested = [(name, read) for name, read in readers.items() if read is not _same]

    def read_fields(keys: dict[str, Any]) -> object:
        for name, read in nested:
            if keys.get(name) is not None:
                keys[name] = read(keys[name])
        return kind(**keys)

    return read_fields


def _generic_reader(origin: object, arguments: tuple[Any, ...]) -> _Reader:
    if origin in (Union, UnionType):
        (present,) = (each for each in arguments if each is not NoneType)
        return _reader(present)
    if origin is Mapping:
        read = _reader(arguments[1])
        return lambda keys: {key: read(value) for key, value in keys.items()}
    if origin is frozenset:
        empty: frozenset[str] = frozenset()
        return lambda values: frozenset(values) or empty
    if arguments[-1] is Ellipsis:
        read = _reader(arguments[0])
        return tuple if read is _same else lambda values: tuple(map(read, values))
    readers = [_reader(each) for each in arguments]
    return lambda values: tuple(read(v) for read, v in zip(readers, values, strict=True))
