"""Where `score` and `advise` get their history: from files, from the server or from Slurm."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.model.errors import InputError

if TYPE_CHECKING:
    from moorage.engines.slurm.site.survey import Survey
    from moorage.model.advice import Advice

_ROUTES = {"history.csv": "/v1/history", "setup.yaml": "/v1/setup"}


@dataclass
class Recorded:
    """The files and flags that say whose history is meant."""

    files: Sequence[str]
    home: Path | None
    on: str | None
    since: str | None
    _survey: "Survey | None" = None

    @contextmanager
    def sources(self, *, to_replay: bool = False) -> Iterator[Sequence[str]]:
        if self.since is not None and not self.on:
            raise InputError.of("--since is for the history that --on slurm fetches.")
        if self.home and self.on:
            raise InputError.of("--home and --on slurm each name a history.", "Leave out one.")
        if not self.on:
            with _files_or_history(self.files, self.home) as sources:
                yield sources
            return
        from moorage.cli.slurm_site import fetched

        with fetched(self.files, self.since, to_replay=to_replay) as (self._survey, sources):
            yield sources

    def completed(self, advice: "Advice") -> "Advice":
        """For a cluster that was asked itself, with the diff of its slurm.conf."""
        if self._survey is None:
            return advice
        from moorage.cli.slurm_site import with_diff

        return with_diff(advice, self._survey)


@contextmanager
def _files_or_history(files: Sequence[str], home: Path | None) -> Iterator[Sequence[str]]:
    """The files; or if there are none, files with what the server has run, and on what."""
    if files:
        if home:
            raise InputError.of("--home is for the server's history.", "Leave out it or the files.")
        yield files
        return
    from tempfile import TemporaryDirectory

    from moorage.cli.talking import client_for
    from moorage.server.client import NoServerError

    client = client_for(home)
    with TemporaryDirectory(prefix="moorage-") as folder:
        paths = [Path(folder, name) for name in _ROUTES]
        for path in paths:
            try:
                with path.open("wb") as file:
                    file.writelines(client.stream(_ROUTES[path.name]))
            except NoServerError as error:
                cause = str(error).partition("\n")[0]
                raise NoServerError(f"{cause}\nGive a FILE with a job log or a history.") from None
        with paths[0].open("rb") as history:
            if not (history.readline() and history.readline()):
                raise InputError.of("The server has no history yet.", "Ask once work has ended.")
        yield [str(path) for path in paths]
