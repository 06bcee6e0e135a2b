"""Who work runs as, in what environment and with which log: in a run, and under a server."""

import os
from collections.abc import Mapping
from pathlib import Path

from moorage.engines.local import accounts
from moorage.engines.local.folder import LogFolder
from moorage.engines.local.keeper.messages import Account
from moorage.engines.local.orders import Setting
from moorage.engines.log_names import log_stem
from moorage.engines.variables import DEFAULT_VARIABLES, inheritable
from moorage.model.attempt import Attempt, Submitter
from moorage.model.errors import InputError
from moorage.model.work import Process


class RunTenants:
    """A run has one submitter, whose environment and umask are the keeper's."""

    def __init__(self, folder: LogFolder, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = environment
        self._users: dict[str, tuple[accounts.User | None, Path]] = dict.fromkeys(
            ("", accounts.own_name()), (None, folder.path)
        )

    def admit(self, name: str) -> str | None:
        if name in self._users:
            return None
        user = accounts.look_up(name)
        try:
            own = self._folder.admit(user.account, user.account.name)
            barrier = self._folder.barrier(user.account)
        except OSError as error:
            raise _no_folder(user.account, self._folder, error) from error
        self._users[name] = user, own
        if barrier is None:
            return None
        return f"{name} cannot reach the logs, since {barrier} is closed to them. See --logs."

    def setting(self, attempt: Attempt, process: Process) -> Setting:
        self.admit(attempt.user)
        user, folder = self._users[attempt.user]
        env: dict[str, str | None] = {}
        if user:
            env = dict.fromkeys(self._environment) | DEFAULT_VARIABLES
            env |= user.environment(self._environment)
        return Setting(
            account=user.account if user else None,
            env=env,
            workdir=_plain_path(process.workdir),
            shared_folder=folder,
            log_stem=log_stem(attempt),
        )


def submitted_setting(
    folder: LogFolder, submitter: Submitter, attempt: Attempt, process: Process
) -> Setting:
    """Nothing is cached, since accounts and groups change while a server runs."""
    account = accounts.account_of(submitter.uid)
    env = inheritable(submitter.env)
    if submitter.uid == 0 and attempt.user not in ("", account.name):
        user = accounts.look_up(attempt.user)
        account, env = user.account, user.environment(env)
    try:
        # A name can pass to another user.
        own = folder.admit(account, str(account.uid))
    except OSError as error:
        raise _no_folder(account, folder, error) from error
    return Setting(
        account=None if account.uid == os.geteuid() else account,
        env=DEFAULT_VARIABLES | env,
        # Not resolved, for that would look into folders with the server's rights.
        workdir=str(process.workdir),
        shared_folder=own,
        log_stem=submitted_log_stem(attempt),
        umask=submitter.umask & 0o777,
    )


def submitted_log_stem(attempt: Attempt) -> str:
    return f"{attempt.work_id}.{attempt.id}"


def _no_folder(account: Account, folder: LogFolder, error: OSError) -> InputError:
    cause = f"cannot make a folder for {account.name} in {folder.path}: {error.strerror}."
    return InputError.of(cause, "Use another folder for the logs.")


def _plain_path(path: Path) -> str:
    """POSIX wants PWD absolute and without `..`, which only the file system can resolve."""
    return os.path.realpath(path) if ".." in path.parts else str(path.absolute())
