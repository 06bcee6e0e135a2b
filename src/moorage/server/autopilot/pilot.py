"""Holds the reviews when they are due, and carries out what they decide."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial

from moorage.model.errors import MoorageError
from moorage.model.history import History
from moorage.model.queueing import DAY, HOUR, MINUTE, WEEK
from moorage.model.wording import duration
from moorage.server.autopilot.changes import AUTOPILOT, queue_changes
from moorage.server.autopilot.decisions import Decision, Situation, decide
from moorage.server.errands import Errands
from moorage.server.recent import recent
from moorage.server.view import View

_FORMAT = 1
_HORIZON = 90 * DAY
_MOST_ATTEMPTS = 50_000
_LONGEST_REVIEW = 6 * HOUR

_log = logging.getLogger(__name__)


class Pilot:
    """The steps of a review, for the server's loop or a simulation to take in turn."""

    def __init__(self, view: View) -> None:
        self._view = view

    def is_due(self) -> bool:
        """Also after another's change of the queue, and if the clock was set far back."""
        view = self._view
        memory = view.recall(AUTOPILOT)
        if not memory or memory["format"] != _FORMAT:
            return True
        changes = queue_changes(view.policies())
        unseen = bool(changes) and changes[-1].version.version > memory["version"]
        return unseen or not view.now() < memory["next"] <= view.now() + WEEK

    def history(self, now: float) -> History:
        """Not for the event loop."""
        return recent(self._view, now, _HORIZON, _MOST_ATTEMPTS)[0]

    def situation(self, history: History) -> Situation:
        view = self._view
        return Situation(view.now(), view.cluster, view.policy, tuple(view.policies()), history)

    def carry_out(self, situation: Situation, decision: Decision) -> None:
        """Unless the policy was changed meanwhile: then the review is due again."""
        view = self._view
        if view.policies()[-1].version != situation.versions[-1].version:
            return
        if decision.queue:
            view.set_policy(replace(view.policy, queue=decision.queue), AUTOPILOT, decision.note)
        self.note(decision)

    def note(self, decision: Decision) -> None:
        view = self._view
        memory = {
            "format": _FORMAT,
            "note": decision.note,
            "time": view.now(),
            "next": view.now() + decision.pause,
            "version": view.policies()[-1].version,
        }
        view.remember(AUTOPILOT, memory)


@asynccontextmanager
async def autopilot(view: View) -> AsyncIterator[None]:
    flying = asyncio.create_task(_fly(Pilot(view), view))
    try:
        yield
    finally:
        flying.cancel()
        await asyncio.wait([flying])


async def _fly(pilot: Pilot, view: View) -> None:
    while True:
        try:
            if pilot.is_due():
                history = await asyncio.to_thread(pilot.history, view.now())
                situation = pilot.situation(history)
                pilot.carry_out(situation, await decide_apart(situation))
        except Exception as error:
            note = f"The last review failed: {error}"
            _log.warning("Autopilot: %s", note, exc_info=not isinstance(error, MoorageError))
            with suppress(MoorageError):
                pilot.note(Decision(note, HOUR))
            await asyncio.sleep(HOUR)
        await asyncio.sleep(MINUTE)


async def decide_apart(situation: Situation) -> Decision:
    """In a process of its own, so that neither the server nor the work waits."""
    errands = Errands()
    try:
        async with asyncio.timeout(_LONGEST_REVIEW):
            return await errands.run(partial(_decide_on_one_core, situation))
    except TimeoutError:
        raise MoorageError(f"it was not done after {duration(_LONGEST_REVIEW)}.") from None
    finally:
        await errands.close()


def _decide_on_one_core(situation: Situation) -> Decision:
    """Its low priority counts for nothing against work in another cgroup."""
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    return decide(situation)
