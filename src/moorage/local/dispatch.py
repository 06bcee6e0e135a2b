"""Attempts on their way to a keeper, and its news on the way back.

An attempt as the keeper needs it: its environment, limits, user and logs.

Who work runs as, in what environment and with which log: in a run, and under a server.
"""

import os
from collections.abc import Callable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from moorage.engine.base import Clock
from moorage.engine.environment import DEFAULT_VARIABLES, inheritable, log_stem, variables_of
from moorage.local import machine, users
from moorage.local.enforcement import Shares
from moorage.local.log_folder import LogFolder
from moorage.local.machine import Gpus, Holding
from moorage.local.shim.protocol import Account, LaunchRequest, Message, Outcome
from moorage.local.shim.spawn import CANNOT_RUN, NOT_FOUND
from moorage.model import wording
from moorage.model.attempt import Attempt, Kind, State, Submitter, Usage
from moorage.model.cluster import Cluster
from moorage.model.errors import InputError
from moorage.model.policy import DEFAULT_LOG_LIMIT
from moorage.model.resources import GPU, MILLI
from moorage.model.ring import RingProcess
from moorage.model.wording import duration, size
from moorage.model.work import Process
from moorage.scheduler.events import Delayed, Ended, Event, Ready, Started


class Setting(NamedTuple):
    """What an attempt gets from whoever it is run for."""

    account: Account | None
    """None for the keeper's own."""
    env: Mapping[str, str | None]
    """What the work's `env` is laid over."""
    workdir: str
    shared_folder: Path
    log_stem: str
    umask: int | None = None


def order_for(
    attempt: Attempt,
    nodes: list[str],
    setting: Setting,
    shares: Shares,
    devices: machine.Gpus,
    log_limit: int,
) -> LaunchRequest:
    """It takes its GPUs. `nodes` has the node of each rank."""
    process, limit = attempt.process, attempt.time_limit
    assert process
    ours = {
        # POSIX wants no `..` in it.
        "PWD": None if ".." in setting.workdir.split("/") else setting.workdir,
        "MOORAGE_LOGS": str(setting.shared_folder),
    }
    members = _member_variables(nodes, devices.take(attempt, nodes))
    if isinstance(process, RingProcess):
        members = [own | _ring_variables(process, nodes, rank) for rank, own in enumerate(members)]
    return LaunchRequest(
        id=attempt.id,
        command=list(process.command),
        workdir=setting.workdir,
        env={**setting.env, **dict(process.env), **ours, **variables_of(attempt, nodes)},
        members=members,
        log_stem=setting.log_stem,
        ready=list(process.ready) if process.ready else None,
        time_limit=limit,
        overtime="" if limit is None else f"reached its time limit of {duration(limit)}",
        overweight=f"needed more than its {size(attempt.request.memory)} of memory",
        limits=shares.of_member(attempt.request, process.most_processes),
        account=setting.account,
        umask=setting.umask,
        devices=devices.held_by(attempt.id),
        log_limit=log_limit,
    )


def _ring_variables(process: RingProcess, nodes: list[str], rank: int) -> dict[str, str]:
    return {
        "MOORAGE_RANK": str(rank),
        "MOORAGE_SHARE": str(process.shares[nodes[rank]]),
        "MOORAGE_SHARES": " ".join(map(str, process.shares.values())),
        "MOORAGE_PREVIOUS": nodes[rank - 1],
        "MOORAGE_NEXT": nodes[(rank + 1) % len(nodes)],
    }


def _member_variables(nodes: list[str], devices: list[str]) -> list[dict[str, str]]:
    members = [
        {"MOORAGE_NODE": node, machine.VARIABLE: own}
        for node, own in zip(nodes, devices, strict=True)
    ]
    if len(members) > 1:
        for rank, member in enumerate(members):
            member["MOORAGE_RANK"] = str(rank)
    return members


Settle = Callable[[Attempt, Process], Setting]
"""Raises `InputError` if the attempt cannot run for its user."""

_PROMPT = 0.5
"""Seconds after which an attempt that the keeper has not started is reported as delayed."""


class Dispatcher:
    def __init__(
        self,
        cluster: Cluster,
        shares: Shares,
        logs: Path,
        tell: Callable[..., None],
        post: Callable[[Event], None],
        *,
        services_stay: bool,
    ) -> None:
        """`tell` sends a message to the keeper, and `post` an event to the scheduler.

        If `services_stay` until all other work has ended, nothing can wait for their GPUs.
        """
        self.shares = shares
        self.log_limit = DEFAULT_LOG_LIMIT
        self.clock = Clock()
        self._cluster = cluster
        self._logs = logs
        self._tell = tell
        self._post = post
        self._services_stay = services_stay
        self._gpus = Gpus(cluster)
        self._staying: set[int] = set()
        self._held: dict[int, tuple[Attempt, Settle]] = {}
        """Those that wait for fractions to leave room on a GPU."""
        self._sent: set[int] = set()
        """Those that the keeper has been given, and has not started yet."""
        self._expected: dict[int, tuple[str, float]] = {}
        """Those of them that are not late yet, each with its name and the time when it will be."""

    @property
    def due(self) -> float | None:
        """When to call `report_delays`."""
        return next((late for _, late in self._expected.values()), None)

    def start(self, attempt: Attempt, settle: Settle) -> None:
        nodes = attempt.member_nodes or [self._cluster.nodes[0].name] * attempt.count
        was_held = self._held.pop(attempt.id, None)
        if attempt.process is None or not attempt.process.command:
            self._post(Ended(attempt.id, State.FAILED, NOT_FOUND, "it has no command"))
        elif not self._gpus.has(attempt, nodes):
            self._post(Ended(attempt.id, State.LOST, None, "its node no longer has the GPUs"))
        elif self._gpus.can_take(attempt, nodes):
            self._send(attempt, attempt.process, nodes, settle)
        elif self._gpus.could_take(attempt, nodes, self._staying):
            self._held[attempt.id] = attempt, settle
            if not was_held:
                reason = f"waits for {_wanted(attempt)}, as fractions hold a part of the devices"
                self._post(Delayed(attempt.id, attempt.name, reason))
        else:
            by_itself = not self._gpus.could_take(attempt, nodes, ())
            cause = "its members would overfill" if by_itself else "services hold a part of"
            reason = f"can never have {_wanted(attempt)}, as {cause} the devices"
            self._post(Ended(attempt.id, State.FAILED, CANNOT_RUN, reason, ran=False))

    def stop(self, attempt: int) -> None:
        if self._held.pop(attempt, None):
            reason = "stopped while it waited for a GPU"
            self._post(Ended(attempt, State.CANCELLED, None, reason, ran=False))
        else:
            self._tell("stop", attempt)

    def report_delays(self) -> None:
        now = self.clock.now()
        for attempt, (name, _) in list(takewhile(lambda e: e[1][1] <= now, self._expected.items())):
            del self._expected[attempt]
            self._post(Delayed(attempt, name, "waits for the keeper to start its command"))

    def hear(self, message: Message) -> Event:
        verb, attempt, *rest = message
        if verb == "ready":
            return Ready(attempt)
        now, awaited = self.clock.now(), attempt in self._sent
        self._sent.discard(attempt)
        self._expected.pop(attempt, None)
        if verb == "started":
            # A keeper of version 1 gives no time, and repeats old starts when it is adopted.
            return Started(attempt, min(rest[0], now) if rest else now if awaited else None)
        self._gpus.give_back(attempt)
        self._staying.discard(attempt)
        for held in list(self._held.values()):
            self.start(*held)
        end = Outcome(*rest)
        return Ended(
            attempt,
            State(end.state),
            end.exit_code,
            end.reason,
            self._logs / end.log if end.log else None,
            Usage(*end.usage or ()),
            end.at,
            lost_output=end.lost_output,
            began=end.began and min(end.began, now),
        )

    def begin_anew(self, running: Mapping[int, list[Holding]]) -> None:
        """Know of these attempts and their GPUs, and of nothing else."""
        self._held, self._sent, self._expected = {}, set(), {}
        self._gpus = Gpus(self._cluster)
        for attempt, holdings in running.items():
            self._gpus.retake(attempt, holdings)

    def _send(self, attempt: Attempt, process: Process, nodes: list[str], settle: Settle) -> None:
        try:
            setting = settle(attempt, process)
        except InputError as error:
            self._post(Ended(attempt.id, State.FAILED, CANNOT_RUN, error.complaints[0].cause))
            return
        if self._services_stay and attempt.kind is Kind.SERVICE:
            self._staying.add(attempt.id)
        self._sent.add(attempt.id)
        self._expected[attempt.id] = attempt.name, self.clock.now() + _PROMPT
        order = order_for(attempt, nodes, setting, self.shares, self._gpus, self.log_limit)
        self._tell("start", *order)


def _wanted(attempt: Attempt) -> str:
    whole, fraction = divmod(attempt.request[GPU], MILLI)
    parts = [wording.plural(whole, "whole GPU")] if whole else []
    parts += [f"{wording.number(fraction / MILLI)} of one GPU"] if fraction else []
    nodes = wording.some(node for node, _ in attempt.shares)
    return " and ".join(parts) + (" for each member" if attempt.count > 1 else "") + f" on {nodes}"


class RunTenants:
    """A run has one submitter, whose environment and umask are the keeper's."""

    def __init__(self, folder: LogFolder, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = environment
        self._users: dict[str, tuple[users.User | None, Path]] = dict.fromkeys(
            ("", users.own_name()), (None, folder.path)
        )

    def admit(self, name: str) -> str | None:
        if name in self._users:
            return None
        user = users.look_up(name)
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
    account = users.account_of(submitter.uid)
    env = inheritable(submitter.env)
    if submitter.uid == 0 and attempt.user not in ("", account.name):
        user = users.look_up(attempt.user)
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
