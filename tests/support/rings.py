"""Rings on random networks, and plain references for their planners."""

import math
import random
from collections import defaultdict
from itertools import combinations, permutations

import highspy
import numpy as np

from moorage.model.cluster import Access, Channel, Cluster, Contention, Link, Network, Node, Routing
from moorage.model.resources import Resources
from moorage.model.ring import Ring
from moorage.model.work import TaskSpec
from moorage.network.topology import routing_of
from moorage.ring.topology import RingProblem

SHAPES = ("star", "tree", "mesh", "platform")


def ring_on(nodes, network, work=1.0, exchange=1.0, most=None):
    cluster = Cluster(tuple(nodes), network=network)
    ring = Ring(name="heat", step=TaskSpec(), work=work, exchange=exchange)
    return RingProblem(ring, cluster, list(cluster.index), most)


def nodes_of(*speeds):
    return [Node(f"n{at}", Resources(), speed=speed) for at, speed in enumerate(speeds)]


def random_problem(seed, size, shape, model=Contention.SHARED, spread=10):
    """Speeds and bandwidths differ by up to `spread`. Sending is dear in some, cheap in others."""
    chance = random.Random(seed)

    def amount():
        return spread ** chance.random()

    def link(*ends):
        return Link(ends, amount(), chance.choice([0, 0.05]), chance.random() < 0.7)

    nodes = [Node(f"n{n}", Resources(), speed=amount(), bandwidth=amount()) for n in range(size)]
    names = [node.name for node in nodes]
    network = Network(model=model, latency=chance.choice([0, 0.05]))
    if shape == "platform":
        network = Network(model=model, routing=_random_routing(chance, names, amount))
    elif shape != "star":
        routers = [f"r{at}" for at in range(2 + size // 4)]
        order = routers + names
        ends = [(name, chance.choice(order[: min(at, 5)])) for at, name in enumerate(order) if at]
        unlinked = [pair for pair in combinations(order, 2) if pair[::-1] not in ends]
        ends += chance.sample(unlinked, 1 + size // 5) if shape == "mesh" else []
        network = Network(model=model, links=tuple(link(*each) for each in ends))
    return ring_on(nodes, network, work=size * spread ** chance.uniform(0.3, 2))


def _random_routing(chance, names, amount):
    channels = tuple(Channel(amount(), 0.01, chance.random() < 0.8) for _ in range(len(names) + 2))
    between = tuple(
        tuple(tuple(chance.sample(range(len(channels)), chance.randint(1, 2))) for _ in names)
        for _ in names
    )
    return Routing(channels, {name: Access(at) for at, name in enumerate(names)}, between)


def least_step(work, speeds, sending):
    """By a linear program over the shares."""
    program = _program()
    step, shares = program.addVariable(), [program.addVariable() for _ in speeds]
    program.addConstr(sum(shares) == 1)
    for share, speed, seconds in zip(shares, speeds, sending, strict=True):
        program.addConstr(share * (work / speed) + seconds <= step)
    program.minimize(step)
    return program.val(step)


class BruteForce:
    """Every ring, by every route, at the best rates. It is for shared links."""

    def __init__(self, problem):
        self._problem, self._routing = problem, routing_of(problem.cluster)
        self._speed = {node.name: node.speed for node in problem.cluster.nodes}
        self._arcs, channel = defaultdict(list), 0
        for link in problem.cluster.network.links:
            self._arcs[link.ends[0]].append((link.ends[1], channel))
            self._arcs[link.ends[1]].append((link.ends[0], channel + link.full_duplex))
            channel += 1 + link.full_duplex

    def ring_below(self, step):
        """One whose step is shorter, if there is any."""
        if self._problem.ring.work / max(self._speed.values()) < step:
            return "one node"
        for order in self._orders():
            ends = [
                (a, order[(at + w) % len(order)]) for at, a in enumerate(order) for w in (1, -1)
            ]
            if self._routes_below(step, order, [list(self._paths(*each)) for each in ends]):
                return order
        return None

    def _routes_below(self, step, order, choices):
        """Settles one message after another. Until then, it counts by what all its routes share."""
        certain = [tuple(set(first).intersection(*others)) for first, *others in choices]
        if self._hope(order, choices, certain) >= step:
            return False
        if not (undecided := [m for m, paths in enumerate(choices) if len(paths) > 1]):
            return self.step(order, certain) < step
        m = undecided[0]
        narrowed = ([*choices[:m], [path], *choices[m + 1 :]] for path in choices[m])
        return any(self._routes_below(step, order, each) for each in narrowed)

    def step(self, order, paths):
        """At most 0.1% too low: a linear program, with tangents in the place of 1 / rate."""
        ring, channels, program = self._problem.ring, self._routing.channels, _program()
        step, shares = program.addVariable(), [program.addVariable() for _ in order]
        program.addConstr(sum(shares) == 1)
        seconds, crossing = [], defaultdict(list)
        for path in paths:
            widest = min(channels[at].bandwidth for at in path)
            rate, time = program.addVariable(ub=widest), program.addVariable()
            for at in widest / np.geomspace(1, 60, 70):
                slope, height = ring.exchange / at**2, 2 * ring.exchange / at
                program.addRow(height, math.inf, 2, [time.index, rate.index], [1, slope])
            seconds.append(time + sum(channels[at].latency for at in path))
            for at in path:
                crossing[at] += [rate] * channels[at].shared
        for at, rates in crossing.items():
            if rates:
                program.addConstr(sum(rates) <= channels[at].bandwidth)
        for rank, (name, share) in enumerate(zip(order, shares, strict=True)):
            computing = share * (ring.work / self._speed[name])
            program.addConstr(computing + seconds[2 * rank] + seconds[2 * rank + 1] <= step)
        program.minimize(step)
        return program.val(step)

    def _hope(self, order, choices, paths):
        """A quick bound: each message has to share just one of its links."""
        ring, channels = self._problem.ring, self._routing.channels
        speeds = [self._speed[name] for name in order for _ in "ab"]
        widest = [max(min(channels[at].bandwidth for at in p) for p in each) for each in choices]
        alone = [ring.exchange / width for width in widest]
        lags = [min(sum(channels[at].latency for at in p) for p in each) for each in choices]
        lost = sum(s * (a + lag) for s, a, lag in zip(speeds, alone, lags, strict=True))
        counted = set()
        for at, channel in sorted(enumerate(channels), key=lambda each: each[1].bandwidth):
            users = {m for m, path in enumerate(paths) if at in path and channel.shared} - counted
            divided = sum(speeds[m] ** 0.5 for m in users) ** 2 * ring.exchange / channel.bandwidth
            if (more := divided - sum(speeds[m] * alone[m] for m in users)) > 1e-9:
                lost, counted = lost + more, counted | users
        return (ring.work + lost) / (sum(speeds) / 2)

    def _orders(self):
        names = self._problem.nodes
        for size in range(2, (self._problem.most or len(names)) + 1):
            for first, *others in combinations(names, size):
                yield from ((first, *rest) for rest in permutations(others) if rest[0] <= rest[-1])

    def _paths(self, source, target, passed=()):
        if not self._arcs:
            yield self._routing.route(source, target)
        elif source == target:
            yield ()
        else:
            for end, channel in self._arcs[source]:
                if end not in passed:
                    onward = self._paths(end, target, (*passed, source))
                    yield from ((channel, *path) for path in onward)


class Greedy:
    """H1, or with `sharing` H2, as Legrand et al. tell them. It is for routes that are given."""

    def __init__(self, problem, sharing):
        self._problem, self._routing, self._sharing = problem, routing_of(problem.cluster), sharing
        self._speed = {node.name: node.speed for node in problem.cluster.nodes}

    def rings(self):
        """Each that it can end with, however it breaks ties."""
        for pair in self._best(combinations(self._speed, 2)):
            yield from self._grown([(max(self._speed, key=self._speed.get),), pair])

    def _grown(self, met):
        ring = met[-1]
        if not (outside := self._speed.keys() - set(ring)):
            yield from self._best(met)
            return
        gaps = range(len(ring))
        for larger in self._best((*ring[:at], n, *ring[at:]) for n in outside for at in gaps):
            yield from self._grown([*met, larger])

    def _best(self, orders):
        steps = {order: self._step(order) for order in orders}
        return [order for order, step in steps.items() if step <= min(steps.values()) * (1 + 1e-7)]

    def _step(self, order):
        ring, channels, size = self._problem.ring, self._routing.channels, len(order)
        ends = [(a, order[(at + w) % size]) for at, a in enumerate(order) for w in (1, -1)]
        paths = [self._routing.route(*each) for each in ends if size > 1]
        sending = dict.fromkeys(order, 0.0)
        for (source, _), path, rate in zip(ends, paths, self._rates(paths), strict=False):
            sending[source] += ring.exchange / rate + sum(channels[at].latency for at in path)
        lost = sum(self._speed[name] * seconds for name, seconds in sending.items())
        return max(*sending.values(), (ring.work + lost) / sum(map(self._speed.get, order)))

    def _rates(self, paths):
        """Max-min fair: the link that offers the least settles the messages on it, and so on."""
        channels, rates = self._routing.channels, {}

        def offer(at):
            if not (self._sharing and channels[at].shared):
                return channels[at].bandwidth
            users = [m for m, path in enumerate(paths) if at in path]
            left = channels[at].bandwidth - sum(rates.get(m, 0) for m in users)
            return left / sum(m not in rates for m in users)

        while rising := [m for m in range(len(paths)) if m not in rates]:
            rate, full = min((offer(at), at) for m in rising for at in paths[m])
            rates |= {m: rate for m in rising if full in paths[m]}
        return [rates[m] for m in range(len(paths))]


def _program():
    program = highspy.Highs()
    program.silent()
    return program
