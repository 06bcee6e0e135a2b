"""The server's history, for the commands that are given no file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from moorage.model.errors import InputError

_ROUTES = {"history.csv": "/v1/history", "setup.yaml": "/v1/setup"}


@contextmanager
def files_or_history(files: Sequence[str], home: Path | None) -> Iterator[Sequence[str]]:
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
