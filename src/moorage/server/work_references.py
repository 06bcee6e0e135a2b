"""Finds the work that a user refers to by an id, a name, or the name of a part."""

import re
import unicodedata
from typing import NamedTuple

from moorage.files.diagnostics import quoted
from moorage.model.attempt import Attempt
from moorage.model.errors import InputError
from moorage.model.identity import PartId, SubmissionId
from moorage.model.wording import some
from moorage.model.work import Job, Service, Work, Workflow
from moorage.server.core import Core
from moorage.server.errors import UnknownWorkError
from moorage.server.permissions import Caller
from moorage.server.work_index import Item

_ID = re.compile(r"([0-9]{1,18})(?::(.+))?", re.DOTALL)
_PART = re.compile(r"(.+?)(/.+|\[[0-9]{1,18}\])", re.DOTALL)


class Target(NamedTuple):
    """The item, or the one part of it, that a request is about."""

    item: Item
    part: str = ""
    """The part's name, as in `sweep[3]`. Empty for the whole item."""

    @property
    def label(self) -> str:
        """The scheduler's name for it."""
        return str(SubmissionId(self.item.id, self.part or self.item.name))

    def includes(self, attempt: Attempt) -> bool:
        if not self.part:
            return attempt.work_id == self.item.id
        return PartId.parse(self.label).includes(PartId.parse(attempt.name))


def find(core: Core, caller: Caller, reference: str) -> Target:
    if not reference.isprintable():  # SQLite refuses unpaired surrogates.
        reference = reference.encode(errors="replace").decode()
    reference = unicodedata.normalize("NFC", reference)
    if item := _whole(core, caller, reference):
        return Target(item)
    split = _PART.fullmatch(reference)
    if not (split and (item := _whole(core, caller, split[1]))):
        yours = "" if reference[:1].isdecimal() else " among yours"
        raise UnknownWorkError(f"There is no work {quoted(reference)}{yours}.")
    is_index = split[2].startswith("[")
    part = item.name + (f"[{int(split[2][1:-1])}]" if is_index else split[2])
    if not (_has_part(item.work, part) or core.store.attempts_of(item.id, part, 1, started=False)):
        raise UnknownWorkError(f"{item.work.name} has no part {quoted(split[2].lstrip('/'))}.")
    return Target(item, part)


def find_whole(core: Core, caller: Caller, reference: str) -> Item:
    item, part = find(core, caller, reference)
    if part:
        cause = f"{quoted(reference)} is only a part of {item.work.name}."
        raise InputError.of(cause, f"Name the whole, {item.id}.")
    return item


def has_ended(core: Core, target: Target) -> bool:
    """Return true once no further attempt will start. A replica ends with its service."""
    if target.item.id not in core.index.items:
        return True
    if not target.part or target.item.kind == "service":
        return False
    last = core.store.attempts_of(target.item.id, target.part, 1, started=False)
    return any(record.state.final and record.last for record in last)


def by_id(core: Core, item: int) -> Item | None:
    return core.index.items.get(item) or core.store.item(item)


def _whole(core: Core, caller: Caller, reference: str) -> Item | None:
    """Find an item by its id, its name, or `ID:NAME`.

    A name means the caller's one unfinished item of that name, or else their newest.
    """
    numbered = _ID.fullmatch(reference)
    item = by_id(core, int(numbered[1])) if numbered else None
    if numbered and item and numbered[2] in (None, item.name):
        return item
    live = core.store.named(caller.uid, reference, 5, ended=False)
    if len(live) > 1:
        cause = f"Several of yours are called {quoted(reference)}: {some(map(str, live))}."
        raise InputError.of(cause, "Name one by its id.")
    ids = live or core.store.named(caller.uid, reference, 1, ended=True)
    return by_id(core, ids[0]) if ids else None


def _has_part(work: Work, name: str) -> bool:
    part = PartId.parse(name)
    if isinstance(work, Job):
        return not part.part and part.index in (work.array or ())
    if isinstance(work, Workflow):
        return any(name == str(PartId(part.work, task.name)) for task in work.tasks)
    assert isinstance(work, Service)
    count = next((each.count for each in work.containers if each.name == part.part), None)
    return count is not None and str(part) == name and (part.index is None or part.index < count)
