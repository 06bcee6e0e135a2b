"""A consistent copy of a store, whether or not its server runs.

The caller's own process reads the store, so the rights on that file decide who may have a copy.
"""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from moorage.model.errors import InputError
from moorage.server.store.database import (
    Watermark,
    copy_database,
    examine,
    is_copy,
    reader,
    unusable,
)


def back_up(store: Path, target: Path) -> None:
    """Replaces an earlier backup at `target`, but no other file, and never with a harmed store."""
    try:
        os.close(os.open(store, os.O_RDONLY))
        reached = Watermark.beside(store)  # First, since a live store moves on.
    except PermissionError:
        cause = f"Only the user of the server may read {store}, which holds everyone's environment."
        raise InputError.of(cause, "Run this as that user.") from None
    except OSError as error:
        raise unusable(store, error) from None
    if not store.stat().st_size:
        raise InputError.of(f"{store} is empty, so there is nothing to back up.")
    with closing(reader(store)) as source:
        try:
            examine(source, store, reached, accept_loss=False)
        except sqlite3.Error as error:
            raise unusable(store, error) from None
        try:
            _refuse_to_overwrite(target, store)
            copy_database(source, target, backed_up=time.time())
        except (OSError, sqlite3.Error) as error:
            cause = f"Cannot write {target}: {getattr(error, 'strerror', None) or error}."
            raise InputError.of(cause, "Name another file.") from None


def _refuse_to_overwrite(target: Path, store: Path) -> None:
    if target.parent.samefile(store.parent) and target.name.startswith(store.name):
        raise InputError.of(f"{target} has a name that the store uses.", "Name another file.")
    plain = target.is_file() and not target.is_symlink()
    if os.path.lexists(target) and not (plain and (is_copy(target) or not target.stat().st_size)):
        raise InputError.of(f"{target} exists, and is not an earlier backup.", "Name another file.")
