"""From what a user calls some work to the work."""

import re
import unicodedata
from typing import NamedTuple

from moorage.files.diagnostics import quoted
from moorage.model.errors import InputError
from moorage.model.wording import some
from moorage.model.work import Job, Service, Work, Workflow
from moorage.server.core import Core
from moorage.server.errors import UnknownWorkError
from moorage.server.identity import Caller
from moorage.server.work import Item, id_in, name_in

_ID = re.compile(r"([0-9]{1,18})(?::(.+))?", re.DOTALL)
_PART = re.compile(r"(.+?)(/.+|\[[0-9]{1,18}\])", re.DOTALL)


class Found(NamedTuple):
    item: Item
    part: str = ""
    """As its attempts are named, as in `sweep[3]`. Empty for the whole."""

    @property
    def label(self) -> str:
        return f"{self.item.id}:{self.part or self.item.name}"

    def includes(self, attempt: str) -> bool:
        """True if an attempt of this labelled name belongs to it."""
        if not self.part:
            return id_in(attempt) == self.item.id
        return attempt == self.label or attempt.startswith(f"{self.label}/")


def find(core: Core, caller: Caller, reference: str) -> Found:
    if not reference.isprintable():  # SQLite takes no halves of characters.
        reference = reference.encode(errors="replace").decode()
    reference = unicodedata.normalize("NFC", reference)
    if item := _whole(core, caller, reference):
        return Found(item)
    split = _PART.fullmatch(reference)
    if not (split and (item := _whole(core, caller, split[1]))):
        yours = "" if reference[:1].isdecimal() else " among yours"
        raise UnknownWorkError(f"There is no work {quoted(reference)}{yours}.")
    index = split[2].startswith("[")
    part = item.name + (f"[{int(split[2][1:-1])}]" if index else split[2])
    if not (_has(item.work, split[2]) or core.store.attempts_of(item.id, part, 1, started=False)):
        raise UnknownWorkError(f"{item.work.name} has no part {quoted(split[2].lstrip('/'))}.")
    return Found(item, part)


def find_whole(core: Core, caller: Caller, reference: str) -> Item:
    item, part = find(core, caller, reference)
    if part:
        cause = f"{quoted(reference)} is only a part of {item.work.name}."
        raise InputError.of(cause, f"Name the whole, {item.id}.")
    return item


def has_ended(core: Core, found: Found) -> bool:
    """True once no further attempt of it will start. A replica ends with its service."""
    if found.item.id not in core.roster.items:
        return True
    if not found.part or found.item.kind == "service":
        return False
    last = core.store.attempts_of(found.item.id, found.part, 1, started=False)
    return any(record.state.final and record.last for record in last)


def by_id(core: Core, item: int) -> Item | None:
    return core.roster.items.get(item) or core.store.item(item)


def _whole(core: Core, caller: Caller, reference: str) -> Item | None:
    """An id, a name, or both as the reasons write them.

    A name means the caller's one unfinished item of that name, or else their newest.
    """
    numbered = _ID.fullmatch(reference)
    item = by_id(core, int(numbered[1])) if numbered else None
    if numbered and item and numbered[2] in (None, name_in(item.work.name)):
        return item
    live = core.store.named(caller.uid, reference, 5, ended=False)
    if len(live) > 1:
        cause = f"Several of yours are called {quoted(reference)}: {some(map(str, live))}."
        raise InputError.of(cause, "Name one by its id.")
    ids = live or core.store.named(caller.uid, reference, 1, ended=True)
    return by_id(core, ids[0]) if ids else None


def _has(work: Work, suffix: str) -> bool:
    if isinstance(work, Job):
        return suffix[0] == "[" and int(suffix[1:-1]) in (work.array or ())
    if isinstance(work, Workflow):
        return any(suffix == f"/{task.name}" for task in work.tasks)
    assert isinstance(work, Service)
    name, _, index = suffix[1:].partition("/")
    count = next((each.count for each in work.containers if each.name == name), None)
    return count is not None and (not index or index in map(str, range(count)))
