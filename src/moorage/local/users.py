"""The users that work runs as."""

import os
import pwd
from collections.abc import Mapping
from dataclasses import dataclass, replace

from moorage.local.shim.protocol import Account
from moorage.model.errors import InputError
from moorage.model.workload import Workload

_LOCALE = (
    *("ALL", "ADDRESS", "COLLATE", "CTYPE", "IDENTIFICATION", "MEASUREMENT", "MESSAGES"),
    *("MONETARY", "NAME", "NUMERIC", "PAPER", "TELEPHONE", "TIME"),
)
_PASSED_ON = frozenset(["PATH", "LANG", "LANGUAGE", "TZ", *(f"LC_{name}" for name in _LOCALE)])
"""The only variables of root's that reach another user's work. ssh carries secrets in other
LC_*."""


@dataclass(frozen=True)
class User:
    """Someone other than the one who runs moorage."""

    account: Account
    login: dict[str, str]
    """The variables that a login would set."""

    def environment(self, roots: Mapping[str, str]) -> dict[str, str]:
        """Return the environment of the user's work, if root submitted it with these variables."""
        return {name: value for name, value in roots.items() if name in _PASSED_ON} | self.login


def own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Many containers have no entry for their user.
        return str(os.geteuid())


def with_own_name(workload: Workload) -> Workload:
    """Give our name to work that names no user, so that it shares our limits and fair share."""
    name = own_name()
    return replace(
        workload,
        services=tuple(replace(each, user=each.user or name) for each in workload.services),
        jobs=tuple(replace(each, user=each.user or name) for each in workload.jobs),
        workflows=tuple(replace(each, user=each.user or name) for each in workload.workflows),
        rings=tuple(replace(each, user=each.user or name) for each in workload.rings),
    )


def can_switch() -> bool:
    return os.geteuid() == 0


def look_up(name: str) -> User:
    """Find a user by name. Raise `InputError` if work cannot run as this user."""
    if not can_switch():
        cause = f"only root can run work as {name}, and moorage runs as {own_name()}."
        raise InputError.of(cause, "Leave out user, or run moorage as root or as that user.")
    try:
        entry = pwd.getpwnam(name)
    except (KeyError, ValueError):
        cause = f"this machine has no user called {name}."
        raise InputError.of(cause, "Leave out user, or name one that exists.") from None
    login = {
        "HOME": entry.pw_dir,
        "USER": entry.pw_name,
        "LOGNAME": entry.pw_name,
        "SHELL": entry.pw_shell or "/bin/sh",
    }
    return User(_account(entry), login)


def account_of(uid: int) -> Account:
    """Look up an account as it is now. Raise `InputError` if work cannot run under it."""
    if uid == os.geteuid():
        return Account(own_name(), uid, os.getegid(), os.getgroups())
    if not can_switch():
        raise InputError.of(f"only root can run work as the user {uid}.")
    try:
        return _account(pwd.getpwuid(uid))
    except KeyError:
        raise InputError.of(f"the user {uid} has no account on this machine.") from None


def _account(entry: pwd.struct_passwd) -> Account:
    groups = os.getgrouplist(entry.pw_name, entry.pw_gid)
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid, groups)
