"""Plays a ring through changing conditions, and rebalances it never, always or when that pays."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from moorage.model.ring_courses import Course, Mark, Move, When
from moorage.ring.conditions import Conditions, Timeline
from moorage.ring.layouts import Layout, Layouts
from moorage.ring.rule import Offer, Patience

_ROUNDING = 1e-4
"""The planner's own tolerance lies below this drift."""


class _Option(NamedTuple):
    layout: Layout
    offer: Offer


def play(layouts: Layouts, timeline: Timeline, start: float, when: When) -> Course:
    """It takes one turn for each change, however many iterations there are."""
    player = _Player(layouts, timeline, start)
    while player.remaining:
        conditions, until = timeline.at(player.now)
        most = player.remaining
        if when is When.IT_PAYS:
            most = player.move_if_it_pays(conditions)
        elif when is When.ALWAYS:
            player.move_if_faster(conditions)
        player.iterate(conditions, until, most)
    return Course(tuple(player.moves), tuple(player.marks))


class _Player:
    def __init__(self, layouts: Layouts, timeline: Timeline, start: float) -> None:
        self._ring, self._layout = layouts.ring, layouts.first
        self._layouts, self._timeline = layouts, timeline
        self._start = self.now = start
        self._done = 0
        self._patience = Patience()
        self._first_wanted: Layout | None = None
        self.moves: list[Move] = []
        self.marks = [Mark(0.0, 0)]

    @property
    def remaining(self) -> int:
        return self._ring.iterations - self._done

    def iterate(self, conditions: Conditions, until: float, most: int) -> None:
        """Those that end before the next change, or else the one that spans it."""
        step = partial(self._layouts.step, self._layout)
        fitting = (until - self.now) / step(conditions)
        count = max(1, math.floor(min(most, self.remaining, fitting)))
        self._done += count
        self._reach(self._timeline.end_of(self.now, lambda each: count * step(each)))

    def move_if_faster(self, conditions: Conditions) -> None:
        if options := list(self._options(conditions, 0.0, 0.0)):
            self._move(max(options, key=lambda each: each.offer.gain).layout, conditions)

    def move_if_it_pays(self, conditions: Conditions) -> int:
        """Gives the iterations after which to look again, even if nothing changes."""
        drifts = self._ring.rebalance
        options = self._options(conditions, drifts.shares, drifts.ring)
        paying = [each for each in options if each.offer.pays(self.remaining)]
        if not (paying and self._drift_lasts(conditions)):
            self._patience.calm()
            self._first_wanted = None
        if not paying:
            return self.remaining
        layout, offer = max(paying, key=lambda each: each.offer.net(self.remaining))
        if (wait := self._patience.due(self._done, offer) - self._done) > 0:
            self._first_wanted = self._first_wanted or layout
            return wait
        self._patience.moved(self._done, offer)
        self._first_wanted = None
        self._move(layout, conditions)
        return self.remaining

    def _drift_lasts(self, conditions: Conditions) -> bool:
        """Under noise some move always pays. It is the same drift while the same move would."""
        step = partial(self._layouts.step, conditions=conditions)
        return self._first_wanted is not None and step(self._first_wanted) < step(self._layout)

    def _options(self, conditions: Conditions, shares: float, ring: float) -> Iterator[_Option]:
        """New shares and a new ring, each if the drift is beyond its threshold."""
        layouts, old = self._layouts, self._layout
        step = partial(layouts.step, conditions=conditions)
        balanced = layouts.balanced(old, conditions)
        candidates = [(balanced, shares)]
        best = layouts.best(conditions)
        if step(balanced) > step(best) * (1 + _ROUNDING):
            candidates.append((best, ring))
        for new, threshold in candidates:
            if step(old) > step(new) * (1 + max(threshold, _ROUNDING)):
                cost = layouts.moving(old, new)(conditions)
                yield _Option(new, Offer(cost, step(old) - step(new)))

    def _move(self, new: Layout, conditions: Conditions) -> None:
        old, began = self._layout, self.now
        self._layout = new
        self._reach(self._timeline.end_of(began, self._layouts.moving(old, new)))
        self.moves.append(
            Move(
                kind="shares" if new.plan.nodes == old.plan.nodes else "ring",
                at=began - self._start,
                iteration=self._done,
                seconds=self.now - began,
                step_before=self._layouts.step(old, conditions),
                step_after=self._layouts.step(new, conditions),
                nodes=new.plan.nodes,
                shares=new.shares,
            )
        )

    def _reach(self, time: float) -> None:
        self.now = time
        self.marks.append(Mark(time - self._start, self._done))
