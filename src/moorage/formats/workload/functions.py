"""A site's own term of the score: a function in a Python file."""

import runpy
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from moorage.formats.complaints import printable
from moorage.model.errors import InputError, Origin
from moorage.model.history import History
from moorage.model.scoring import SiteTerm

_ONE_AT_A_TIME = threading.RLock()
"""A search scores on several threads, which a site's code should not have to know."""


@dataclass(frozen=True)
class SiteFunction:
    """Its file runs at the first call, so that reading a workload runs nobody's code."""

    file: Path
    name: str
    origin: Origin | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    def __reduce__(self) -> tuple[type, tuple[Path, str, Origin | None]]:
        """Another process runs the file for itself."""
        return SiteFunction, (self.file, self.name, self.origin)

    def __call__(self, history: History) -> float | None:
        with _ONE_AT_A_TIME:
            function = self._function
            with self._running():
                return function(history)

    @cached_property
    def _function(self) -> SiteTerm:
        if not self.file.is_file():
            remedy = "Check the path, which starts at the workload file's folder."
            raise self._error("is in a file that does not exist", remedy)
        with self._running():
            function: SiteTerm | None = runpy.run_path(str(self.file)).get(self.name)
        if not callable(function):
            raise self._error("does not exist", f"Write def {self.name}(history) in that file.")
        return function

    @contextmanager
    def _running(self) -> Iterator[None]:
        """What it prints must not get into the JSON on standard output."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.file)]
            where = f" on line {lines[-1]}" if lines else ""
            cause = f"failed{where} with {type(error).__name__}: {error}".removesuffix(".")
            raise self._error(cause, "It gets a history, and returns a number.") from error

    def _error(self, predicate: str, remedy: str) -> InputError:
        return InputError.of(printable(f"the function {self} {predicate}."), remedy, self.origin)
