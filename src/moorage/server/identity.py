"""Who is calling, and what they may do."""

import os
import pwd
import socket
from typing import NamedTuple

from moorage.server.errors import ForbiddenError
from moorage.server.home import uid_on
from moorage.server.work import Item


class Caller(NamedTuple):
    uid: int
    name: str
    home: str = "~"
    operator: bool = False

    def must_operate(self, doing: str) -> None:
        if not self.operator:
            raise ForbiddenError(f"Only root may {doing}.")

    def owns(self, item: Item) -> bool:
        """What root has submitted for a user is that user's too."""
        return self.uid == item.uid or self.may_read(item.work.user)

    def may_read(self, user: str) -> bool:
        """True if the commands, folders and environments of this user's work are open to them."""
        return self.operator or self.name == user

    def must_own(self, item: Item, doing: str) -> None:
        if not self.owns(item):
            raise ForbiddenError(f"Only {item.work.user} and root may {doing} {item.work.name}.")


def caller_on(line: socket.socket) -> Caller:
    return caller_of(uid_on(line), os.geteuid())


def caller_of(uid: int, server: int) -> Caller:
    """`server` is the user that the server runs as."""
    if server not in (0, uid):
        # Root too: its work would run with the rights of this server's user, and be theirs to read.
        raise ForbiddenError("This is a personal server, and admits only its owner.")
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        if uid != server:
            raise ForbiddenError(f"The user {uid} has no account on this machine.") from None
        return Caller(uid, str(uid), operator=True)  # as in many containers
    return Caller(uid, entry.pw_name, entry.pw_dir, operator=uid == server)
