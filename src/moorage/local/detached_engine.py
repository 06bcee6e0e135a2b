"""The engine of a server: processes on this machine that outlive it.

Waiting inside asyncio for a channel to stir.
"""

import asyncio
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, cast

from moorage.local import machine, users
from moorage.local.dispatch import Dispatcher, submitted_log_stem, submitted_setting
from moorage.local.enforcement import Shares, enforcement_of, mortality
from moorage.local.log_folder import LogFolder, make_own
from moorage.local.machine import real_cores
from moorage.local.shim.logs import cut_so_far
from moorage.local.shim.protocol import VERSION, Channel, LaunchRequest, Message, Outcome
from moorage.local.shim_connector import ShimConnector, ShimSession
from moorage.local.shim_process import new_settings
from moorage.model.attempt import Attempt, State, Submitter
from moorage.model.cluster import Cluster
from moorage.model.host_check import Enforcement
from moorage.model.policy import CpuPolicy
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Ended, Event, Inspected, Ready


class ChannelWaiter:
    """For one waiter at a time."""

    def __init__(self) -> None:
        self._waiter: tuple[asyncio.Future[None], int] | None = None

    async def wait(self, channel: Channel, timeout: float | None) -> None:
        loop = asyncio.get_running_loop()
        future, descriptor = self._waiter = loop.create_future(), channel.fileno()
        loop.add_reader(descriptor, self.wake)
        if channel.congested:
            loop.add_writer(descriptor, self.wake)
        alarm = None if timeout is None else loop.call_later(timeout, self.wake)
        try:
            await future
        finally:
            if alarm:
                alarm.cancel()
            self.wake()

    def wake(self) -> None:
        """It lets go of the descriptor at once, which may then be closed."""
        if self._waiter:
            (future, descriptor), self._waiter = self._waiter, None
            future.get_loop().remove_reader(descriptor)
            future.get_loop().remove_writer(descriptor)
            if not future.done():
                future.set_result(None)


_FORGOTTEN = "its keeper left no word of it"
_LONGEST_MOVE = 60.0
_OLD_KEEPER = (
    "the server found the keeper of an older moorage, which neither caps logs nor protects memory "
    "requests. That keeper serves until the first moment at which nothing runs."
)


class DetachedLocalEngine:
    """A `LastingEngine`, and a context manager. Leaving it leaves the work running.

    The caller sees to it that a home has one at a time. `grace` and `probe_timeout` are those of
    `LocalEngine`, and count only when a keeper is started.
    """

    def __init__(
        self,
        cluster: Cluster,
        home: Path,
        logs: Path,
        *,
        cpu: CpuPolicy | None = None,
        grace: float = 5.0,
        probe_timeout: float = 30.0,
    ) -> None:
        self._cluster = cluster
        self._home, self._logs = home.absolute(), logs.absolute()
        self._patience = grace, probe_timeout
        shares = Shares.of(cluster, cpu or CpuPolicy(), real_cores())
        self._dispatcher = Dispatcher(
            cluster, shares, self._logs, self._tell, self._post, services_stay=False
        )
        self._stirring = ChannelWaiter()
        self._meeting: ShimSession | None = None
        self._events: list[Event] = []
        self._open: dict[int, Attempt] = {}
        """From their start until they are acknowledged."""
        self._entrusted: set[int] = set()
        """Those of them that a keeper was given."""
        self._heard: dict[int, Outcome] = {}
        """Those of them whose end it has told."""
        self._inspected: set[int] = set()
        """Those for which the keeper owes an answer."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            make_own(self._home / "keeper", 0o700)
            make_own(self._logs, 0o711 if users.can_switch() else 0o700)
            self._folder = folder = LogFolder(self._logs, probe=False)
            stack.callback(folder.close)
            self._lodge = ShimConnector(
                self._home / "keeper",
                lambda: new_settings(self._dispatcher.shares, folder, {}, *self._patience),
            )
            stack.callback(self._lodge.close)
            stack.callback(self._part)
            self._leave = stack.pop_all().close
        return self

    def __exit__(self, *_exception: object) -> None:
        self._leave()

    @property
    def enforcement(self) -> Enforcement:
        return enforcement_of(self._keeper.powers)

    @property
    def warnings(self) -> list[str]:
        """Of what the work would not survive, and what will not be as the files have it."""
        old = _OLD_KEEPER if self._keeper_is_old else None
        return [
            *mortality(self._keeper.pid),
            *filter(None, [machine.excess_warning(self._cluster), old]),
        ]

    @property
    def keeper_pid(self) -> int:
        """SIGTERM to it stops all work."""
        return self._keeper.pid

    def now(self) -> float:
        return self._dispatcher.clock.now()

    def adopt(self, running: Iterable[Attempt]) -> list[Attempt]:
        attempts = {attempt.id: attempt for attempt in running}
        heard = {id_: outcome for id_, outcome in self._heard.items() if id_ in attempts}
        self._meet(set(attempts), heard)
        known = self._keeper.known
        self._events, self._heard, self._entrusted = [], {}, set(known)
        self._inspected = set()
        self._dispatcher.begin_anew(known)
        self._open, unstarted = {}, []
        for attempt in attempts.values():
            if attempt.id not in known and not self.log_of(attempt).exists():
                unstarted.append(attempt)
                continue
            self._open[attempt.id] = attempt
            if attempt.id not in known:  # It ran, so the keeper's papers have been removed.
                self._hear(["ended", attempt.id, State.LOST, None, _FORGOTTEN, None])
        for message in self._keeper.news:
            self._hear(message)
        self._upgrade_if_idle()
        return unstarted

    def start(self, attempt: Attempt, submitter: Submitter) -> None:
        if attempt.id not in self._open:
            self._open[attempt.id] = attempt
            for rank in range(attempt.count):
                self._set_aside(self.log_of(attempt, rank))
            self._dispatcher.start(attempt, partial(submitted_setting, self._folder, submitter))

    def stop(self, attempt: int) -> None:
        self._dispatcher.stop(attempt)

    def acknowledge(self, attempts: Iterable[int]) -> None:
        done = [attempt for attempt in attempts if self._open.pop(attempt, None)]
        for attempt in done:
            self._entrusted.discard(attempt)
            self._heard.pop(attempt, None)
        if done:
            self._tell("forget", done)
            self._upgrade_if_idle()

    def probe(self, attempt: int) -> None:
        if not self._keeper_is_old:
            self._tell("probe", attempt)
        elif attempt in self._open and attempt not in self._heard:
            self._post(Ready(attempt))

    def inspect(self, attempt: int) -> None:
        if self._keeper_is_old:
            self._post(Inspected(attempt, exclusive=True))
        else:
            self._inspected.add(attempt)
            self._tell("inspect", attempt)

    def rehouse(self) -> bool:
        """Have the keeper move into the home, which has been made anew. Return whether it has."""
        if self._keeper_is_old:
            return False
        make_own(self._home / "keeper", 0o700)
        self._tell("lodge", str(self._home / "keeper"))
        channel, deadline = self._keeper.channel, self.now() + _LONGEST_MOVE
        while channel.connected and self.now() < deadline:
            # Other news is repeated to the next engine.
            for verb, *fields in channel.exchange(deadline - self.now()):
                if verb == "lodged":
                    return bool(fields[0])
        return False

    def send(self, transfer: Send) -> None:
        """All nodes see the same files."""
        self._post(Delivered(transfer.serial))

    def share(self, cpu: CpuPolicy) -> None:
        self._dispatcher.shares = Shares.of(self._cluster, cpu, real_cores())
        if self._meeting:
            self._tell_limits()

    def limit_logs(self, most: int) -> None:
        self._dispatcher.log_limit = most

    def log_of(self, attempt: Attempt, rank: int = 0) -> Path:
        member = f".rank{rank}" if attempt.count > 1 else ""
        return self._logs / f"{submitted_log_stem(attempt)}{member}.log"

    def poll(self) -> list[Event]:
        self._stirring.wake()  # The connection may be closed under a waiter.
        channel = self._keeper.channel
        while channel.connected and (messages := channel.exchange(0)):
            for message in messages:
                self._hear(message)
        if not channel.connected:
            self._replace_keeper()
        self._dispatcher.report_delays()
        events, self._events = self._events, []
        return events

    async def events(self) -> list[Event]:
        while not (events := self.poll()):
            due = self._dispatcher.due
            await self._stirring.wait(self._keeper.channel, due and due - self.now())
        return events

    @property
    def _keeper(self) -> ShimSession:
        assert self._meeting, "`adopt` comes first"
        return self._meeting

    @property
    def _keeper_is_old(self) -> bool:
        return self._keeper.version < VERSION

    def _upgrade_if_idle(self) -> None:
        """A keeper that has no work leaves as soon as it has no server either."""
        if self._keeper_is_old and not self._entrusted:
            self._part()
            self._meeting = self._lodge.meet((), {}, new=True)

    def _meet(self, running: set[int], heard: dict[int, Outcome]) -> None:
        """The old line stays open meanwhile, or an idle keeper would leave."""
        self._stirring.wake()
        meeting = self._lodge.meet(running, heard)
        self._part()
        self._meeting = meeting
        self._tell_limits()

    def _part(self) -> None:
        self._stirring.wake()
        if self._meeting:
            self._meeting.channel.flush()
            self._meeting.channel.close()

    def _replace_keeper(self) -> None:
        self._meet(self._entrusted, self._heard)
        for attempt in list(self._inspected):
            self._hear(["inspected", attempt, True])
        for attempt in self._entrusted - self._keeper.known.keys():
            self._hear(["ended", attempt, State.LOST, None, _FORGOTTEN, None])
        for message in self._keeper.news:
            self._hear(message)

    def _hear(self, message: Message) -> None:
        verb, attempt, *fields = message
        if verb == "inspected":
            self._inspected.discard(attempt)
            self._post(Inspected(attempt, *fields))
            return
        if attempt in self._heard or attempt not in self._open:
            return
        event = self._dispatcher.hear(message)
        if isinstance(event, Ended):
            self._heard[attempt] = Outcome(*fields)
            if event.log is None and (log := self.log_of(self._open[attempt])).exists():
                event = replace(event, log=log, lost_output=cut_so_far(log))
        self._post(event)

    def _tell(self, verb: str, *fields: object) -> None:
        if verb == "start":
            self._entrusted.add(cast(int, fields[0]))
            if self._keeper_is_old:
                fields = fields[: LaunchRequest._fields.index("log_limit")]
        channel = self._keeper.channel
        channel.send(verb, *fields)
        channel.flush()
        if channel.congested or verb == "start":  # The waiter has more to wait for.
            self._stirring.wake()

    def _tell_limits(self) -> None:
        shares = self._dispatcher.shares
        self._tell("limit", shares.of_all_work(), shares.widest)

    def _post(self, event: Event) -> None:
        self._events.append(event)
        self._stirring.wake()

    def _set_aside(self, log: Path) -> None:
        """One of that name is from a store that has been replaced, and may be another user's."""
        with suppress(OSError):
            log.rename(log.with_suffix(f".{log.lstat().st_ino}.old"))
