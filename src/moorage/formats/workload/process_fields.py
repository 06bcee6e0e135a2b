"""The kinds of value that a process is given: its command, its environment and its folder."""

import re
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated

from moorage.formats.complaints import BadValueError
from moorage.formats.workload.fields import scalar, several, texts
from moorage.model import work

HOME: ContextVar[str] = ContextVar("HOME", default="~")
"""What `~` stands for, while a server reads the file of another user."""


def for_process(text: str) -> str:
    if "\0" in text:
        raise BadValueError("holds a NUL character, which no process can be given", "Remove it.")
    return text


def _command(value: object) -> work.Command:
    words = [for_process(text) for text in texts(value)]
    if not words or not words[0].strip():
        raise BadValueError("is empty", "Write a shell line, or a program and its arguments.")
    return tuple(words) if isinstance(value, list) else ("sh", "-c", *words)


def _variable(text: str) -> str:
    if not text or "=" in for_process(text):
        raise BadValueError("is not the name of a variable", "Write NAME: value.")
    return text


def folder(text: str) -> Path:
    try:
        first, slash, rest = for_process(text).partition("/")
        return Path(HOME.get() + slash + rest if first == "~" else text).expanduser()
    except RuntimeError:
        raise BadValueError.of(text, "is in nobody's home", "Write the whole path.") from None


def _image(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise BadValueError.of(text, "is not the name of an image", "Write one like python:3.13.")
    return text


Command = Annotated[work.Command, several(_command)]
Environment = dict[Annotated[str, scalar(_variable)], Annotated[str, scalar(for_process)]]
Folder = Annotated[Path, scalar(folder)]
Image = Annotated[str, scalar(_image)]
