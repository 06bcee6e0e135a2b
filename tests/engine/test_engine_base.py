"""An engine that fills in three methods gets the rest from its base class."""

import threading
from math import inf

from moorage.engine.base import Engine
from moorage.model.attempt import Attempt, Kind, State
from moorage.model.resources import Resources
from moorage.scheduler.actions import Send
from moorage.scheduler.events import Delivered, Ended, Shutdown, Started

JOB = Attempt(id=1, work_id=1, kind=Kind.JOB, name="job", request=Resources())


class SmallestEngine(Engine):
    def _launch(self, attempt):
        self.post(Started(attempt.id))

    def stop(self, attempt):
        self.post(Ended(attempt, State.CANCELLED))

    def _poll(self, until):
        self._sleep(until)


def test_an_attempt_starts_once_and_events_keep_their_order():
    engine = SmallestEngine()
    engine.start(JOB)
    engine.start(JOB)
    engine.send(Send(7, "n1", "n2", 1.0, 0, "a test"))
    engine.stop(JOB.id)
    assert engine.wait(None) == [Started(1), Delivered(7), Ended(1, State.CANCELLED)]
    assert engine.wait(-inf) == []


def test_a_post_from_another_thread_ends_the_wait():
    engine = SmallestEngine()
    threading.Timer(0.01, engine.post, [Shutdown()]).start()
    assert engine.wait(None) == [Shutdown()]


def test_a_wake_up_without_an_event_does_not_end_the_wait_early():
    engine = SmallestEngine()
    engine.hurry()
    until = engine.now() + 0.02
    assert engine.wait(until) == []
    assert engine.now() >= until


def test_a_warning_is_shown_once_for_each_text_or_kind():
    shown = []
    engine = SmallestEngine(shown.append)
    for text, kind in [("a", None), ("a", None), ("b", 0), ("c", 0)]:
        engine._warn_once(text, kind)
    assert shown == ["a", "b"]
