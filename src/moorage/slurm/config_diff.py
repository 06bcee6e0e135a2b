"""Turns advice into a diff of slurm.conf and the files that it includes. Nothing is written.

A typo there can end slurmctld, so one of Slurm's clients reads the new text first.
"""

import difflib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from moorage.files import limits
from moorage.model.errors import InputError, Origin
from moorage.slurm.commands import SlurmError, call, plain_environment

_INCLUDE = re.compile(r'^[ \t]*include[ \t]+"?([^=\s"#]+)"?[^\n]*', re.IGNORECASE | re.MULTILINE)
# The first group is what stands before it in its line. A value may go on after a backslash.
_SETTING = r'^((?:[^#\n]*[ \t])?){key}[ \t]*=[ \t]*(?:"[^"\n]*"|(?:\\\r?\n|[^\s#])*)'


@dataclass(frozen=True)
class ConfFiles:
    """The text of slurm.conf and of every file that it includes."""

    top: Path
    cluster: str
    """The cluster's name, for which `%c` stands in an Include."""
    texts: dict[Path, str]

    @classmethod
    def read(cls, top: Path, cluster: str) -> Self:
        files, unread = cls(top, cluster, {}), [top]
        while unread:
            if (path := unread.pop()) not in files.texts:
                files.texts[path] = text = _text_of(path)
                unread += map(files._included, _INCLUDE.finditer(text))
        return files

    def with_lines(self, lines: Iterable[str]) -> Self:
        """Return a copy with these lines set.

        Each `Key=value` replaces that setting where it stands, or else goes at the end. `#Key=`
        takes the setting out.
        """
        texts = dict(self.texts)
        for line in lines:
            _set(texts, self.top, line)
        return type(self)(self.top, self.cluster, texts)

    def as_one(self, path: Path | None = None, depth: int = 0) -> str:
        """Return the text with each included file in the place of its Include."""
        if depth > limits.NESTING:
            raise InputError.of("includes itself.", origin=Origin(str(path)))
        text = self.texts[path or self.top]
        return _INCLUDE.sub(lambda line: self.as_one(self._included(line), depth + 1), text)

    def diff(self, new: Self) -> str:
        """Return a unified diff, for `patch -p0` in the folder of slurm.conf."""
        return "".join(line for path in self.texts for line in self._diff_of(path, new))

    def _diff_of(self, path: Path, new: Self) -> Iterator[str]:
        name = os.path.relpath(path, self.top.parent)
        before, after = (re.findall(r"[^\n]*\n|[^\n]+", each.texts[path]) for each in (self, new))
        for line in difflib.unified_diff(before, after, name, name):
            yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    def _included(self, line: re.Match[str]) -> Path:
        return self.top.parent / line[1].replace("%c", self.cluster)


def checked_diff(conf: Path, cluster: str, lines: Iterable[str]) -> str:
    """Return the diff that sets these lines. Raises `SlurmError` if Slurm refuses the result."""
    old = ConfFiles.read(conf, cluster)
    new = old.with_lines(lines)
    with TemporaryDirectory(prefix="moorage-") as folder:
        copy = Path(folder, "slurm.conf")
        copy.write_bytes(new.as_one().encode(errors="surrogateescape"))
        for other in conf.parent.iterdir():  # Slurm looks for its other files beside this one.
            if other.name != copy.name:
                Path(folder, other.name).symlink_to(other.absolute())
        try:
            env = plain_environment() | {"SLURM_CONF": str(copy)}
            call("sinfo", "--noheader", "--summarize", env=env)
        except SlurmError as error:
            cause = f"Slurm's sinfo fails on a copy of {conf} with the advised lines: {error.said}"
            raise SlurmError(cause, error.said) from None
    return old.diff(new)


def _set(texts: dict[Path, str], top: Path, line: str) -> None:
    key = line.lstrip("#").partition("=")[0]
    pattern = re.compile(_SETTING.format(key=key), re.IGNORECASE | re.MULTILINE)
    setting = "" if line.startswith("#") else line
    if holders := [path for path, text in texts.items() if pattern.search(text)]:
        for path in holders:
            texts[path] = pattern.sub(lambda found: found[1] + setting, texts[path])
    elif setting:
        ending = "\r\n" if "\r\n" in texts[top] else "\n"
        texts[top] += ending * (not texts[top].endswith("\n")) + setting + ending


def _text_of(path: Path) -> str:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except OSError as error:
        raise InputError.of(
            f"cannot be read: {error.strerror}.", origin=Origin(str(path))
        ) from None
