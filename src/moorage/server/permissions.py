"""Identifies the user who makes a request, and says what they may do."""

import os
import pwd
import socket
from typing import NamedTuple

from moorage.server.errors import ForbiddenError
from moorage.server.home import uid_on
from moorage.server.work_index import Item


class Caller(NamedTuple):
    """The user who makes a request. The operator is the user that the server runs as."""

    uid: int
    name: str
    home: str = "~"
    operator: bool = False

    def must_operate(self, doing: str) -> None:
        if not self.operator:
            raise ForbiddenError(f"Only root may {doing}.")

    def owns(self, item: Item) -> bool:
        """Return true if they may change the item. What root submitted for them is theirs too."""
        return self.uid == item.uid or self.may_read(item.work.user)

    def may_read(self, user: str) -> bool:
        """Return true if they may see the commands, folders and environments of a user's work."""
        return self.operator or self.name == user

    def must_own(self, item: Item, doing: str) -> None:
        if not self.owns(item):
            raise ForbiddenError(f"Only {item.work.user} and root may {doing} {item.work.name}.")


def caller_on(connection: socket.socket) -> Caller:
    return caller_of(uid_on(connection), os.geteuid())


def caller_of(uid: int, server: int) -> Caller:
    """Admit a user, or raise `ForbiddenError`. `server` is the uid that the server runs as."""
    if server not in (0, uid):
        # Even root is refused. Its work would run with the rights of this server's user.
        raise ForbiddenError("This is a personal server, and admits only its owner.")
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        if uid != server:
            raise ForbiddenError(f"The user {uid} has no account on this machine.") from None
        return Caller(uid, str(uid), operator=True)  # This is common in containers.
    return Caller(uid, entry.pw_name, entry.pw_dir, operator=uid == server)
