"""Removes old logs, so that a home does not fill its disk. The history is kept for good."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from moorage.server.core import Core
from moorage.server.home import for_server

REQUEST_KEYS_KEPT = 90 * 86_400.0
"""Seconds for which a repeated submission is recognized by its key."""
_BATCH = 200
_ENTRIES = 5_000


def forgetting(core: Core) -> Iterator[None]:
    """Removes what has expired. It yields after every small step, to let the queue go on."""
    now = core.engine.now()
    before = now - core.policies.policy.log_retention
    yield from _expire_logs(core, before)
    yield from _expire_user_files(core, before, now)
    core.store.forget_leftovers(now - REQUEST_KEYS_KEPT)


def _expire_logs(core: Core, before: float) -> Iterator[None]:
    while expired := core.store.expired_attempts(before, _BATCH):
        # The files go first, since nothing leads to them once the attempts are marked.
        for record in expired:
            for rank in range(0 if record.start is None else record.attempt.count):
                log = core.engine.log_of(record.attempt, rank)
                for file in (log, log.with_suffix(".ready.log")):
                    with suppress(OSError):
                        file.unlink()
        core.store.mark_logs_expired([record.attempt.id for record in expired])
        yield


def _expire_user_files(core: Core, before: float, now: float) -> Iterator[None]:
    """Each folder among the logs is the `MOORAGE_LOGS` of the user who owns it."""
    with suppress(OSError), os.scandir(for_server(core.store.path.parent).logs) as entries:
        for count, entry in enumerate(entries, 1):
            if entry.is_dir(follow_symlinks=False):
                yield from _expire_folder(core, Path(entry), before, now)
            elif count % _ENTRIES == 0:
                yield


def _expire_folder(core: Core, folder: Path, before: float, now: float) -> Iterator[None]:
    """All of a user's work shares it, so a file stays while the logs of a possible writer do."""
    user = ""
    with suppress(OSError):
        if any(folder.iterdir()):
            with suppress(KeyError):  # The account is gone.
                user = folder.owner()
            uid = folder.stat().st_uid
            first = core.store.first_submit_kept(uid, user, before)
            # A file's times come from a coarser clock, and can be slightly early.
            yield from _remove_older(folder, uid, now if first is None else first - 1.0)


def _remove_older(folder: Path, uid: int, time: float) -> Iterator[None]:
    """The server may be root, so it follows no link, and removes only what is this user's.

    It goes by the change time, which `tar` and `cp -p` do not set back.
    """
    emptied: set[str] = set()
    with suppress(RecursionError):
        for path, folders, files, descriptor in os.fwalk(folder, topdown=False):
            for count, name in enumerate([*files, *folders], 1):
                with suppress(OSError):
                    found = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                    is_old = found.st_ctime < time or f"{path}/{name}" in emptied
                    if is_old and found.st_uid == uid:
                        remove = os.rmdir if stat.S_ISDIR(found.st_mode) else os.unlink
                        remove(name, dir_fd=descriptor)
                        emptied.add(path)
                if count % _BATCH == 0:
                    yield
            yield
