"""Simulates a ring through slowdowns, and rebalances it never, always or when that pays."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from moorage.model.cluster import Cluster, Network, Node, Routing, Slowdown
from moorage.model.ring import Mark, RebalanceMove, RebalanceRule, RebalanceTrace, RingPlan
from moorage.network.transfers import Transfers
from moorage.ring.evaluation import balance, step_of
from moorage.ring.planners import fixed_ring
from moorage.ring.rebalance_policy import Hysteresis, MoveEstimate
from moorage.ring.redistribution import one_way, two_way, whole_shares
from moorage.ring.topology import RingProblem

Factors = frozenset[tuple[str | frozenset[str], float]]
"""Factors by node, or by the two ends of a link. Those of 1 are left out."""

Shares = Mapping[str, float]
"""Each node's share, in the order of the ring, around which the data lies in that order."""
Parts = dict[tuple[str, str], float]
"""Parts of the data, by the node that has it and the node that is to have it."""

_Arcs = tuple[NDArray[np.float64], NDArray[np.float64]]
_NOTHING = 1e-12

_ITEMS = 10_000
"""The data moves between neighbors in so many equal pieces."""

_ROUNDING = 1e-4
"""The planner's own tolerance lies below this drift."""


@dataclass(frozen=True)
class Conditions:
    """The factors by which slowdowns change speeds and bandwidths at one time."""

    speeds: Factors = frozenset()
    bandwidths: Factors = frozenset()

    def of(self, cluster: Cluster) -> Cluster:
        speeds, bandwidths = dict(self.speeds), dict(self.bandwidths)
        network = cluster.network

        def changed(node: Node) -> Node:
            own = node.bandwidth or (network and network.bandwidth)
            bandwidth = own * bandwidths.get(node.name, 1) if own else None
            return replace(node, speed=node.speed * speeds.get(node.name, 1), bandwidth=bandwidth)

        if network and bandwidths:
            network = _narrowed(network, bandwidths)
        return replace(cluster, nodes=tuple(map(changed, cluster.nodes)), network=network)

    def speeds_of(self, cluster: Cluster, names: Iterable[str]) -> list[float]:
        return [cluster.nodes[cluster.index[n]].speed * self._speeds.get(n, 1) for n in names]

    @cached_property
    def _speeds(self) -> Mapping[str | frozenset[str], float]:
        return dict(self.speeds)


class Timeline:
    """The conditions over time."""

    def __init__(self, slowdowns: Sequence[Slowdown]) -> None:
        changes = defaultdict(list)
        for index, each in enumerate(slowdowns):
            changes[each.at].append(index)
            changes[each.until].append(index)
        self._times: list[float] = []
        self._conditions = [Conditions()]
        active: set[int] = set()
        for time in sorted(changes.keys() - {math.inf}):
            for index in changes[time]:
                active ^= {index}
            conditions = _together([slowdowns[index] for index in sorted(active)])
            if conditions != self._conditions[-1]:
                self._times.append(time)
                self._conditions.append(conditions)

    def __len__(self) -> int:
        """Return how often the conditions change."""
        return len(self._times)

    def at(self, time: float) -> tuple[Conditions, float]:
        """Return the conditions at that time, and until when they hold."""
        index = bisect_right(self._times, time)
        return self._conditions[index], self._times[index] if index < len(self) else math.inf

    def end_of(self, start: float, seconds_under: Callable[[Conditions], float]) -> float:
        """Return the end of something that goes on at the pace which the conditions allow."""
        now, left = start, 1.0
        while True:
            conditions, until = self.at(now)
            whole = seconds_under(conditions)
            if now + left * whole <= until:
                return now + left * whole
            now, left = until, left - (until - now) / whole


def _together(slowdowns: Iterable[Slowdown]) -> Conditions:
    speeds: dict[str | frozenset[str], float] = {}
    bandwidths: dict[str | frozenset[str], float] = {}
    for each in slowdowns:
        keys: Sequence[str | frozenset[str]] = [frozenset(each.link)] if each.link else each.nodes
        for key in keys:
            speeds[key] = speeds.get(key, 1) * each.speed
            bandwidths[key] = bandwidths.get(key, 1) * each.bandwidth
    return Conditions(
        *(frozenset(f for f in of.items() if f[1] != 1) for of in (speeds, bandwidths))
    )


def _narrowed(network: Network, factors: Mapping[str | frozenset[str], float]) -> Network:
    """Scale the links. One between two nodes gets the lower of their factors, and its own."""
    if network.routing:
        return replace(network, routing=_narrowed_routing(network.routing, factors))
    links = []
    for link in network.links:
        of_ends = min((factors[end] for end in link.ends if end in factors), default=1)
        factor = of_ends * factors.get(frozenset(link.ends), 1)
        links.append(replace(link, bandwidth=link.bandwidth * factor))
    return replace(network, links=tuple(links))


def _narrowed_routing(routing: Routing, factors: Mapping[str | frozenset[str], float]) -> Routing:
    """Scale each host's own links: the first of its routes out, and the last of those in."""
    by_channel: dict[int, list[float]] = defaultdict(list)
    for name, (site, out, back) in routing.access.items():
        if name in factors:
            ways_out = [out] if out else routing.between[site]
            ways_in = [back] if back else [row[site] for row in routing.between]
            for at in {way[0] for way in ways_out if way} | {way[-1] for way in ways_in if way}:
                by_channel[at].append(factors[name])
    channels = list(routing.channels)
    for at, each in by_channel.items():
        channels[at] = channels[at]._replace(bandwidth=channels[at].bandwidth * min(each))
    return replace(routing, channels=tuple(channels))


def parts_to_move(old: Shares, new: Shares) -> Parts:
    """Return what must move, with the new ring turned and mirrored so that the most stays."""
    held = _arcs(old)
    _, names, wanted = max(_rotations(old, new), key=lambda rotation: rotation[0])
    common = _overlap((held[0][:, None], held[1][:, None]), wanted)
    sources = list(old)
    return {
        (sources[i], names[j]): float(common[i, j])
        for i, j in np.argwhere(common > _NOTHING)
        if sources[i] != names[j]
    }


def seconds_to_move(parts: Parts, data: float, cluster: Cluster) -> float:
    """Time the parts, which all go straight to their nodes at once and share the network."""
    if not (cluster.network and data):
        return 0.0
    transfers, now = Transfers[None](cluster), 0.0
    for (source, target), part in parts.items():
        transfers.send(None, source, target, part * data)
    while transfers:
        now = transfers.advance(math.inf)
        transfers.arrived()
    return now


def _rotations(old: Shares, new: Shares) -> Iterator[tuple[float, list[str], _Arcs]]:
    """Yield what stays, the members and their arcs, wherever two starts or two ends line up.

    Between those rotations, what stays is convex in the rotation, so one of them is the best.
    """
    starts, ends = _arcs(old)
    rank = {name: at for at, name in enumerate(old)}
    for way in (new, dict(reversed(list(new.items())))):
        names, (begins, stops) = list(way), _arcs(way)
        both = [at for at, name in enumerate(names) if name in rank]
        before = [rank[names[at]] for at in both]
        for rotation in (0.0, *(starts[before] - begins[both]), *(ends[before] - stops[both])):
            turned = begins + rotation, stops + rotation
            kept = _overlap((starts[before], ends[before]), (turned[0][both], turned[1][both]))
            yield float(kept.sum()), names, turned


def _arcs(shares: Shares) -> _Arcs:
    edges = np.cumsum([0, *shares.values()], dtype=float)
    return edges[:-1], edges[1:]


def _overlap(one: _Arcs, other: _Arcs) -> NDArray[np.float64]:
    """Intersect arcs on a circle of length 1. The other's arcs may lie up to one lap away."""
    laps = [
        np.minimum(one[1], other[1] + lap) - np.maximum(one[0], other[0] + lap)
        for lap in (-1, 0, 1)
    ]
    total: NDArray[np.float64] = np.clip(laps, 0, None).sum(axis=0)
    return total


@dataclass(frozen=True)
class Layout:
    """A ring at some moment."""

    plan: RingPlan
    """The plan that gives the members and their order."""
    planned_under: Conditions
    shares: tuple[float, ...]

    @property
    def by_node(self) -> dict[str, float]:
        return dict(zip(self.plan.nodes, self.shares, strict=True))


class LayoutModel:
    """What a ring's iterations and moves take under any conditions.

    Routes and rates follow the bandwidths at no cost. Only data is slow to move.
    """

    def __init__(
        self, problem: RingProblem, plan: RingPlan, planner: Callable[[RingProblem], RingPlan]
    ) -> None:
        """`plan` is for the cluster as it is, and `planner` makes those for other conditions."""
        self._problem, self._planner = problem, planner
        self.ring = problem.ring
        self.first = Layout(plan, Conditions(), plan.shares)
        self.best = cache(self._best)
        """The ring that the planner would choose."""
        self._routed = cache(self._route)

    def step(self, layout: Layout, conditions: Conditions) -> float:
        return step_of(self.ring.work, *self._speeds_and_sending(layout, conditions), layout.shares)

    def balanced(self, layout: Layout, conditions: Conditions) -> Layout:
        """Return the same ring, with the best shares."""
        shares = balance(self.ring.work, *self._speeds_and_sending(layout, conditions)).shares
        return replace(layout, shares=shares)

    def moving(self, old: Layout, new: Layout) -> Callable[[Conditions], float]:
        """Return the seconds that the move takes, as a function of the conditions."""
        if old.plan.nodes == new.plan.nodes:
            return partial(self._between_neighbors, old, new)
        parts = parts_to_move(old.by_node, new.by_node)
        data, cluster = self.ring.data or 0.0, self._problem.cluster
        return lambda conditions: seconds_to_move(parts, data, conditions.of(cluster))

    def _best(self, conditions: Conditions) -> Layout:
        if conditions == self.first.planned_under:
            return self.first
        plan = self._planner(replace(self._problem, cluster=conditions.of(self._problem.cluster)))
        return Layout(plan, conditions, plan.shares)

    def _speeds_and_sending(
        self, layout: Layout, conditions: Conditions
    ) -> tuple[Sequence[float], Sequence[float]]:
        """Return each member's speed, and its seconds of sending."""
        plan = layout.plan
        if conditions.bandwidths != layout.planned_under.bandwidths:
            changed = replace(layout.planned_under, bandwidths=conditions.bandwidths)
            plan = self._routed(plan.nodes, changed, self.ring.exchange)
        return conditions.speeds_of(self._problem.cluster, plan.nodes), plan.sending

    def _route(self, nodes: tuple[str, ...], conditions: Conditions, exchange: float) -> RingPlan:
        ring = replace(self.ring, exchange=exchange)
        return fixed_ring(RingProblem(ring, conditions.of(self._problem.cluster), nodes))

    def _between_neighbors(self, old: Layout, new: Layout, conditions: Conditions) -> float:
        """Time a redistribution, at the rates that the ring's own messages would get."""
        if not (data := self.ring.data):
            return 0.0
        plan = self._routed(old.plan.nodes, Conditions(bandwidths=conditions.bandwidths), data)
        seconds = [data / _ITEMS / message.rate for message in plan.messages]
        forward, backward = seconds[::2], [*seconds[3::2], seconds[1]]
        held, wanted = (whole_shares(each.shares, _ITEMS) for each in (old, new))
        if self.ring.rebalance.one_way:
            return one_way(held, wanted, forward).seconds
        return two_way(held, wanted, forward, backward).seconds


class _Option(NamedTuple):
    layout: Layout
    estimate: MoveEstimate


def simulate_ring(
    model: LayoutModel, timeline: Timeline, start: float, when: RebalanceRule
) -> RebalanceTrace:
    """Simulate all iterations, in one pass of the loop for each change of conditions."""
    run = _Run(model, timeline, start)
    while run.remaining:
        conditions, until = timeline.at(run.now)
        most = run.remaining
        if when is RebalanceRule.IT_PAYS:
            most = run.move_if_it_pays(conditions)
        elif when is RebalanceRule.ALWAYS:
            run.move_if_faster(conditions)
        run.iterate(conditions, until, most)
    return RebalanceTrace(tuple(run.moves), tuple(run.marks))


class _Run:
    def __init__(self, model: LayoutModel, timeline: Timeline, start: float) -> None:
        self._ring, self._layout = model.ring, model.first
        self._model, self._timeline = model, timeline
        self._start = self.now = start
        self._done = 0
        self._hysteresis = Hysteresis()
        self._first_wanted: Layout | None = None
        self.moves: list[RebalanceMove] = []
        self.marks = [Mark(0.0, 0)]

    @property
    def remaining(self) -> int:
        return self._ring.iterations - self._done

    def iterate(self, conditions: Conditions, until: float, most: int) -> None:
        """Run the iterations that end before the next change, or else the one that spans it."""
        step = partial(self._model.step, self._layout)
        fitting = (until - self.now) / step(conditions)
        count = max(1, math.floor(min(most, self.remaining, fitting)))
        self._done += count
        self._reach(self._timeline.end_of(self.now, lambda each: count * step(each)))

    def move_if_faster(self, conditions: Conditions) -> None:
        if options := list(self._options(conditions, 0.0, 0.0)):
            self._move(max(options, key=lambda each: each.estimate.gain).layout, conditions)

    def move_if_it_pays(self, conditions: Conditions) -> int:
        """Move if that pays. Return the iterations after which to look again in any case."""
        drifts = self._ring.rebalance
        options = self._options(conditions, drifts.shares, drifts.ring)
        paying = [each for each in options if each.estimate.pays(self.remaining)]
        if not (paying and self._drift_lasts(conditions)):
            self._hysteresis.reset()
            self._first_wanted = None
        if not paying:
            return self.remaining
        layout, estimate = max(paying, key=lambda each: each.estimate.net(self.remaining))
        if (wait := self._hysteresis.due(self._done, estimate) - self._done) > 0:
            self._first_wanted = self._first_wanted or layout
            return wait
        self._hysteresis.moved(self._done, estimate)
        self._first_wanted = None
        self._move(layout, conditions)
        return self.remaining

    def _drift_lasts(self, conditions: Conditions) -> bool:
        """Return whether the move first wanted would still help. Under noise, some move pays."""
        step = partial(self._model.step, conditions=conditions)
        return self._first_wanted is not None and step(self._first_wanted) < step(self._layout)

    def _options(self, conditions: Conditions, shares: float, ring: float) -> Iterator[_Option]:
        """Yield new shares and a new ring, each if the drift is beyond its threshold."""
        model, old = self._model, self._layout
        step = partial(model.step, conditions=conditions)
        balanced = model.balanced(old, conditions)
        candidates = [(balanced, shares)]
        best = model.best(conditions)
        if step(balanced) > step(best) * (1 + _ROUNDING):
            candidates.append((best, ring))
        for new, threshold in candidates:
            if step(old) > step(new) * (1 + max(threshold, _ROUNDING)):
                cost = model.moving(old, new)(conditions)
                yield _Option(new, MoveEstimate(cost, step(old) - step(new)))

    def _move(self, new: Layout, conditions: Conditions) -> None:
        old, began = self._layout, self.now
        self._layout = new
        self._reach(self._timeline.end_of(began, self._model.moving(old, new)))
        self.moves.append(
            RebalanceMove(
                kind="shares" if new.plan.nodes == old.plan.nodes else "ring",
                at=began - self._start,
                iteration=self._done,
                seconds=self.now - began,
                step_before=self._model.step(old, conditions),
                step_after=self._model.step(new, conditions),
                nodes=new.plan.nodes,
                shares=new.shares,
            )
        )

    def _reach(self, time: float) -> None:
        self.now = time
        self.marks.append(Mark(time - self._start, self._done))
