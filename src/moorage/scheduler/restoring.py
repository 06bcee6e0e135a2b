"""Reads from the facts about some work where each of its runs stood."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from moorage.model.attempt import Kind, Record
from moorage.scheduler.events import Submitted
from moorage.scheduler.lobby import Lobby
from moorage.scheduler.runs import RETRIED, Run, Unit


@dataclass(slots=True)
class _Place:
    drawn: float
    """When it took its place in the queue."""
    eligible: float
    alone: bool = False
    """Whether it did so as a retry, and not with the rest of its unit."""
    admitted: bool = False


@dataclass
class Restoring:
    """Gathers all work that comes back in one turn, as its order in the queue is among itself."""

    _places: dict[Run, _Place] = field(default_factory=dict)

    def read(self, unit: Unit, facts: Submitted) -> list[tuple[Run, Record]]:
        """The last record of each run that has ended or runs, the first to end first."""
        since = max(unit.submit, facts.since or unit.submit)
        for run in unit.runs:
            self._places[run] = _Place(since, since)
        if not facts.past:
            return []
        latest = dict(self._attempts(unit, facts))
        ends = {run.name: record.end or since for run, record in latest.items()}
        for run in unit.runs:
            parents = (
                f"{unit.work.name}/{name}" for name in (run.task.parents if run.task else ())
            )
            events = (ends.get(name, since) for name in (run.name, *parents))
            self._places[run].eligible = max(since, *events)
        gone = [(run, r) for run, r in latest.items() if r.last or not r.state.final]
        return sorted(gone, key=lambda each: (each[1].end is None, each[1].end or 0.0))

    def takes(self, run: Run) -> bool:
        """Whether this run, which has passed the gate, is one that `line_up` will admit."""
        if place := self._places.get(run):
            place.admitted = True
        return place is not None

    def line_up(self, lobby: Lobby) -> None:
        """Give out tickets in the order in which they were drawn, and queue the oldest first."""
        places, self._places = self._places, {}
        present = [
            run for run, place in places.items() if place.admitted or run in run.unit.running
        ]
        # At one instant, retries came before arrivals.
        for run in sorted(present, key=lambda run: (places[run].drawn, not places[run].alone)):
            if places[run].alone:
                run.ticket = lobby.draw()
            lobby.ticket_of(run)
        for run in sorted(present, key=lambda run: places[run].eligible):
            if places[run].admitted:
                lobby.admit(run, places[run].eligible)

    def _attempts(self, unit: Unit, facts: Submitted) -> Iterator[tuple[Run, Record]]:
        runs = {run.name: run for run in unit.runs}
        for record in sorted(facts.past, key=lambda record: record.attempt.number):
            run, end = runs[record.attempt.name], record.end
            run.tries, run.eligible = record.attempt.number, record.eligible
            if record.state.final:
                run.count_attempt(record)
            place = self._places[run]
            if record.state in RETRIED and run.kind is Kind.JOB and end and end > place.drawn:
                place.drawn, place.alone = end, True
            yield run, record
