"""What fills the disk of a home, and what to do about it."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from moorage.model.wording import size
from moorage.server.database import journal_of

_BLOCK = 512
_MOST_FILES = 100_000
"""How many are looked at, since the server answers nobody meanwhile."""


def full_disk_advice(store: Path, disk: os.statvfs_result) -> str:
    """Names what is largest in its home. Anyone may read it, so it names no file of a user's."""
    home = store.parent
    if disk.f_files and not disk.f_favail:
        return f"It has no inodes left. Remove files from it, such as old logs in {home / 'logs'}."
    taken: Counter[str] = Counter()
    for path, length in islice(_files_in(home), _MOST_FILES):
        taken[path] += length
    whole = disk.f_blocks * disk.f_frsize
    share = f"The home takes {size(taken.total())} of its {size(whole)}"
    taken.pop(str(journal_of(store)), None)  # That is the room which the store keeps in hand.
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
    """Each file's path and bytes. One that lies in a user's folder goes by that folder's path."""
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
