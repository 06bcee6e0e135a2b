"""What the engine and the keeper say to each other. A message is a list that starts with a verb.

    engine: configure, *Settings    first, and once
            start, *Order
            stop, ID
            hurry                   no grace period from here on
    keeper: configured, *Powers     first, and once
            started, ID, TIME
            ready, ID
            ended, ID, *Outcome

When the engine's end closes, or at SIGTERM, the keeper stops all work in good order and exits.

A server's keeper lasts: it outlives the engine's end, and takes the next one on its socket.

    engine: last, Lease, *Settings  in place of configure
            adopt, IDS              these are the store's running attempts; let go of all others
            forget, IDS             their outcomes are in the store
            limit, Limits, WIDEST   as in Settings
            probe, ID               run its ready command anew, and say `ready` again
            inspect, ID
            lodge, FOLDER           its own has been removed, and this is the new one
    keeper: hello, VERSION          first on every connection, in all versions
            adopted, PID, Powers, [[ID, DEVICES], ...]
                                    those that it knows; it then repeats its news of each
            inspected, ID, EXCLUSIVE
            lodged, SUCCESS

Version 1 lacks `probe`, `inspect` and `lodge`, the time of a start, `Order.log_limit`, and the
fields of `Outcome` after `at`.
"""

import signal
from typing import Any, NamedTuple

Message = list[Any]

VERSION = 2
"""Of all that is said here. A keeper can run for months, while moorage is upgraded around it. So
any change takes a new number, and the engine must go on speaking the older ones."""

ABORT = signal.SIGUSR1
"""Kill all work and exit. It is a signal so that it overtakes the starts that are on their way."""


class Limits(NamedTuple):
    """Of one cgroup. Zero stands for no limit."""

    weight: float
    """In vcores."""
    quota: float = 0.0
    """In real cores."""
    period: float = 0.1
    memory: int = 0
    processes: int = 0


class Settings(NamedTuple):
    run: int
    """Tells this keeper's processes from those of any other; see `procfs.mark`."""
    cgroup: str
    """The name of the cgroup that holds all work."""
    limits: Limits
    """Of all work together."""
    widest: float
    """No member weighs more."""
    logs: int
    """The descriptor of their folder."""
    logs_path: str
    """Where that is made again if it is removed. It has no links."""
    environment: dict[str, str]
    """What every order's `env` is laid over."""
    grace: float
    probe_timeout: float

    @classmethod
    def of(cls, fields: Message) -> "Settings":
        settings = cls(*fields)
        return settings._replace(limits=Limits(*settings.limits))


class Powers(NamedTuple):
    """What the keeper can enforce."""

    version: int
    """Of the cgroups that it makes, or 0 if it makes none."""
    folders: list[str]
    """Beneath which it makes them."""
    limits: list[str]
    """Those fields of `Limits` that have their effect."""
    obstacle: str = ""
    """Why the others have none: `system`, `rights`, `company` or `controllers`."""


class Account(NamedTuple):
    name: str
    uid: int
    gid: int
    groups: list[int]


class Order(NamedTuple):
    id: int
    command: list[str]
    workdir: str
    env: dict[str, str | None]
    """None takes a variable away."""
    members: list[dict[str, str]]
    """For each rank, the variables that are its own."""
    log_stem: str
    ready: list[str] | None
    time_limit: float | None
    overtime: str
    """The reason to give if the time limit is reached."""
    overweight: str
    """The reason to give if the memory limit is."""
    limits: Limits
    """Of each member."""
    account: Account | None
    """None for the keeper's own."""
    umask: int | None
    """None for the keeper's own."""
    devices: list[tuple[str, int, int]]
    """The GPUs that it holds. The keeper only remembers them for the next engine."""
    log_limit: int
    """In bytes, for each of its logs."""

    @classmethod
    def of(cls, fields: Message) -> "Order":
        order = cls(*fields)
        account = order.account and Account(*order.account)
        return order._replace(limits=Limits(*order.limits), account=account)


class Usage(NamedTuple):
    """None for what could not be measured."""

    cpu_seconds: float | None = None
    peak_memory: int | None = None
    throttled_seconds: float | None = None


class Outcome(NamedTuple):
    state: str
    exit_code: int | None
    reason: str
    log: str | None
    """The name of a file in the folder of logs."""
    usage: Usage | None = None
    at: float | None = None
    """Unix time, from a keeper that lasts."""
    lost_output: str = ""
    began: float | None = None
    """Unix time, for a server that has not heard `started`."""


class Lease(NamedTuple):
    """What a keeper needs in order to last."""

    folder: int
    """The descriptor of the folder for its socket and its papers."""
    lock: int
    """The descriptor by which it holds that folder."""
    outcomes: list[tuple[int, Outcome]]
    """Of the attempts of the keeper before it."""
