"""A period of a history, and the calendar that ties the history's clock to dates."""

from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

UNIX_TIMES = (5e8, 5e9)
"""1985 to 2128. A log's own clock starts near zero, and does not run for sixteen years."""


@dataclass(frozen=True)
class Interval:
    """The time from `since` to before `until`, in seconds on a history's clock."""

    since: float
    until: float

    @property
    def seconds(self) -> float:
        return self.until - self.since


@dataclass(frozen=True)
class Calendar:
    """Converts between dates and a history's seconds. By default, those are Unix time."""

    epoch: float = 0.0
    """The Unix time at which the history's clock reads 0."""
    zone: tzinfo | None = None
    """The zone of a date that names none. None stands for this machine's."""
    naive: bool = False
    """True if the log has local times without a zone, which are read as if in UTC."""
    changes: tuple[tuple[float, int], ...] = ()
    """In a naive log: what the clock read when it was changed, and how far it was put forward."""

    def seconds_at(self, date: datetime) -> float:
        zone = date.tzinfo or (UTC if self.naive else self.zone)
        reading = date.replace(tzinfo=zone).timestamp()
        return reading - self.epoch - sum(step for at, step in self.changes if reading >= at)

    def has_date(self, seconds: float) -> bool:
        """False if the history counts from a start of its own, whose date is unknown."""
        return UNIX_TIMES[0] < seconds + self.epoch < UNIX_TIMES[1]

    def worded(self, period: Interval) -> str:
        return f"from {self._moment(period.since)} to {self._moment(period.until)}"

    def _moment(self, seconds: float) -> str:
        if not self.has_date(seconds):
            return f"second {seconds:,.0f}"
        reading = seconds + self.epoch
        for at, step in self.changes:
            reading += step if reading >= at else 0
        date = datetime.fromtimestamp(reading, UTC)
        return f"{date:%F %T}" if self.naive else f"{date.astimezone(self.zone):%F %T %Z}"
