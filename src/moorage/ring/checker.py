"""Checks that a ring's plan can be kept. It shares no code with the planners."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from moorage.model.cluster import Cluster, Contention, Routing
from moorage.model.ring import Message, RingPlan
from moorage.network.topology import routing_of
from moorage.ring.topology import RingProblem

_SLACK = 1 + 1e-9


def faults_of(problem: RingProblem, plan: RingPlan) -> Iterator[str]:
    nodes = plan.nodes
    if len(set(nodes)) < len(nodes) or not set(nodes) <= set(problem.nodes):
        yield "a node is a member twice, or may not be one"
        return
    if problem.most and len(nodes) > problem.most:
        yield "it has too many members"
    if min(plan.shares) < 0 or not math.isclose(sum(plan.shares), 1):
        yield "the shares are not the whole of the work"
    if plan.bound > plan.step * _SLACK:
        yield "the bound is above the step"
    neighbors = [*pairwise([*nodes, nodes[0]])] if len(nodes) > 1 else []
    due = sorted(neighbors + [(b, a) for a, b in neighbors])
    if sorted((message.source, message.target) for message in plan.messages) != due:
        yield "the messages are not one from each member to each neighbor"
        return
    routing = routing_of(problem.cluster)
    yield from _link_faults(problem, plan, routing)
    yield from _time_faults(problem, plan, routing)


def _link_faults(problem: RingProblem, plan: RingPlan, routing: Routing) -> Iterator[str]:
    network = problem.cluster.network
    divided = network is not None and network.model is Contention.SHARED
    links = _channels_by_ends(problem.cluster)
    rates: dict[int, list[float]] = defaultdict(list)
    for message in plan.messages:
        if not _arrives(message, routing, links):
            yield f"the route from {message.source} does not lead to {message.target}"
        for at in message.path if problem.ring.exchange else ():
            rates[at].append(message.rate)
    for at, each in rates.items():
        channel = routing.channels[at]
        if (sum(each) if divided and channel.shared else max(each)) > channel.bandwidth * _SLACK:
            yield f"channel {at} carries more than its bandwidth"


def _channels_by_ends(cluster: Cluster) -> set[tuple[str, str, int]]:
    found, channel = set(), 0
    for link in cluster.network.links if cluster.network else ():
        back = channel + 1 if link.full_duplex else channel
        found |= {(link.ends[0], link.ends[1], channel), (link.ends[1], link.ends[0], back)}
        channel = back + 1
    return found


def _arrives(message: Message, routing: Routing, links: set[tuple[str, str, int]]) -> bool:
    if not links:
        return message.path == routing.route(message.source, message.target)
    hops = list(pairwise([message.source, *message.via, message.target]))
    return len(hops) == len(message.path) and all(
        (*hop, channel) in links for hop, channel in zip(hops, message.path, strict=True)
    )


def _time_faults(problem: RingProblem, plan: RingPlan, routing: Routing) -> Iterator[str]:
    ring, cluster = problem.ring, problem.cluster
    sending: dict[str, float] = defaultdict(float)
    for message in plan.messages if ring.exchange else ():
        latency = sum(routing.channels[at].latency for at in message.path)
        sending[message.source] += latency + ring.exchange / message.rate
    for name, share in zip(plan.nodes, plan.shares, strict=True):
        computing = share * ring.work / cluster.nodes[cluster.index[name]].speed
        if computing + sending[name] > plan.step * _SLACK:
            yield f"{name} needs longer than the step"
