"""Answers `Solve` and `Plan` beside the queue."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from moorage.engines.planning import Planning
from moorage.scheduler.actions import Plan, Solve
from moorage.scheduler.events import Event, Planned, Proposed
from moorage.scheduler.proposal import Proposal, propose
from moorage.search.budget import Budget
from moorage.server.errands import Errands

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Searches:
    placer: str
    planner: str
    budget: Budget


class Solvers:
    """Services and workflows have a process each, so that neither waits for the other."""

    def __init__(self, searches: Searches, deliver: Callable[[Event], None]) -> None:
        self._searches = searches
        self._deliver = deliver
        self._errands = {Solve: Errands(), Plan: Errands()}
        self._underway: set[asyncio.Task[None]] = set()

    def ask(self, action: Solve | Plan) -> None:
        task = asyncio.create_task(self._see_to(action))
        self._underway.add(task)
        task.add_done_callback(self._underway.discard)

    def forget(self) -> None:
        for task in self._underway:
            task.cancel()

    async def close(self) -> None:
        self.forget()
        await asyncio.gather(*self._underway, return_exceptions=True)
        for errands in self._errands.values():
            await errands.close()

    async def _see_to(self, action: Solve | Plan) -> None:
        for _ in range(2):  # The process may have been killed, as for want of memory.
            try:
                event = await self._errands[type(action)].run(
                    partial(answer, action, self._searches)
                )
                break
            except Exception:
                _log.exception("A search has failed.")
        else:
            event = _no_answer(action)
        self._deliver(event)


def answer(action: Solve | Plan, searches: Searches) -> Event:
    if isinstance(action, Solve):
        proposal = propose(action.snapshot, searches.budget, None, searches.placer)
        return Proposed(action.cycle, proposal)
    return Planning(searches.planner, searches.budget).answer(action)


def _no_answer(action: Solve | Plan) -> Event:
    """Without any, the scheduler would never ask again."""
    if isinstance(action, Plan):
        return Planned(action.serial, {})
    names = (service.name for service in action.snapshot.problem.services)
    unplaced = dict.fromkeys(names, "the search for a place has failed; see the server's log")
    return Proposed(action.cycle, Proposal({}, {}, unplaced))
