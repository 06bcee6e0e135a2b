"""Keeps a home from filling its disk by removing old logs, and says what fills a full one.

The history is kept for good.
"""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from moorage.engine.base import DetachedEngine
from moorage.model.queue_policy import DAY
from moorage.model.wording import size
from moorage.server.home import for_server
from moorage.server.store.database import journal_of
from moorage.server.store.store import Store

_REQUEST_KEY_RETENTION = 90 * DAY
"""Seconds for which a repeated submission is recognized by its key."""
_BATCH = 200
"""How many logs or files are removed in one step."""
_SCAN_BATCH = 5_000
"""How many entries of the folder of logs are passed over in one step."""
_BLOCK = 512
_MOST_FILES = 100_000
"""How many files the advice looks at. The server answers nobody meanwhile."""


def remove_expired(store: Store, engine: DetachedEngine, retention: float) -> Iterator[None]:
    """Remove old logs and request keys. Yield after every small step, to let the queue go on."""
    now = engine.now()
    before = now - retention
    yield from _expire_logs(store, engine, before)
    yield from _expire_user_files(store, before, now)
    store.forget_leftovers(now - _REQUEST_KEY_RETENTION)


def _expire_logs(store: Store, engine: DetachedEngine, before: float) -> Iterator[None]:
    while expired := store.expired_attempts(before, _BATCH):
        # The files go first, since nothing leads to them once the attempts are marked.
        for record in expired:
            for rank in range(0 if record.start is None else record.attempt.count):
                log = engine.log_of(record.attempt, rank)
                for file in (log, log.with_suffix(".ready.log")):
                    with suppress(OSError):
                        file.unlink()
        store.mark_logs_expired([record.attempt.id for record in expired])
        yield


def _expire_user_files(store: Store, before: float, now: float) -> Iterator[None]:
    """Clean each folder among the logs, which is the `MOORAGE_LOGS` of the user who owns it."""
    with suppress(OSError), os.scandir(for_server(store.path.parent).logs) as entries:
        for count, entry in enumerate(entries, 1):
            if entry.is_dir(follow_symlinks=False):
                yield from _expire_folder(store, Path(entry), before, now)
            elif count % _SCAN_BATCH == 0:
                yield


def _expire_folder(store: Store, folder: Path, before: float, now: float) -> Iterator[None]:
    """Remove a user's old files. A file stays while the logs of any possible writer do."""
    user = ""
    with suppress(OSError):
        if any(folder.iterdir()):
            with suppress(KeyError):  # The account is gone.
                user = folder.owner()
            uid = folder.stat().st_uid
            first = store.first_submit_kept(uid, user, before)
            # A file's times come from a coarser clock, and can be slightly early.
            yield from _remove_older(folder, uid, now if first is None else first - 1.0)


def _remove_older(folder: Path, uid: int, time: float) -> Iterator[None]:
    """Remove this user's files that were last changed before the time.

    The server may be root, so it follows no link and leaves other users' files. It goes by the
    change time, which `tar` and `cp -p` do not set back.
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


def full_disk_advice(store: Path, disk: os.statvfs_result) -> str:
    """Say what is largest in the home. Anyone may read this, so it names no file of a user's."""
    home = store.parent
    if disk.f_files and not disk.f_favail:
        return f"It has no inodes left. Remove files from it, such as old logs in {home / 'logs'}."
    taken: Counter[str] = Counter()
    for path, length in islice(_files_in(home), _MOST_FILES):
        taken[path] += length
    whole = disk.f_blocks * disk.f_frsize
    share = f"The home takes {size(taken.total())} of its {size(whole)}"
    taken.pop(str(journal_of(store)), None)  # The store holds that room in reserve.
    if 4 * taken.total() < whole:
        return f"{share}, so make room outside the home."
    ((path, length),) = taken.most_common(1)
    remedy = "Make room on the disk, or move the home to a larger one."
    if Path(path).is_dir():
        remedy = "Its owner or root can remove files from that folder."
    elif Path(path).parent != home:
        remedy = "Its owner or root can empty it with `truncate -s 0`."
    return f"{share}, and the most of that is {path}, with {size(length)}. {remedy}"


def _files_in(home: Path) -> Iterator[tuple[str, int]]:
    """Yield each file's path and size. A file in a user's folder is given that folder's path."""
    folders = [(str(home), 0, "")]
    while folders:
        folder, depth, shown = folders.pop()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                path = entry.path if depth < 2 else shown
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append((entry.path, depth + 1, path))
                    yield path, entry.stat(follow_symlinks=False).st_blocks * _BLOCK
