"""Workflow problems in a line or at random, and a textbook replay of their plans."""

import math
from collections import Counter
from dataclasses import replace

from hypothesis import strategies as st

from builders import cluster, node, resources, step, workflow
from moorage.model.cluster import Contention, Link, Network
from moorage.model.schedule import Objective
from moorage.model.work import Task
from moorage.network.topology import routing_of
from moorage.workflow.problem import WorkflowProblem, seconds_on


def task(name, runtime=None, on=None, after=None, **options):
    """`after` gives each parent's bytes, and `on` the runtime by node."""
    own = step(runtime=runtime, **options)
    return Task(name=name, step=own, parents=after or {}, runtime_on=on or {})


def wired(nodes, model="ideal", bandwidth=1.0, cpu=1, **network):
    joined = Network(model=Contention(model), bandwidth=bandwidth, **network)
    return replace(cluster(nodes, cpu=cpu), network=joined)


def problem(nodes, *tasks, **options):
    return WorkflowProblem([workflow("w", *tasks)], nodes, **options)


@st.composite
def networks(draw, names):
    model = draw(st.sampled_from(Contention))
    bandwidths, latencies = st.sampled_from([0.5, 1.0, 3.0]), st.sampled_from([0.0, 0.0, 0.25])
    if draw(st.booleans()):
        return Network(model=model, bandwidth=draw(bandwidths), latency=draw(latencies))
    ends = draw(st.permutations([*names, "router"]))
    pairs = [(end, draw(st.sampled_from(ends[:at]))) for at, end in enumerate(ends) if at]
    pairs += [(ends[0], ends[-1])] * draw(st.booleans())
    links = (Link(pair, draw(bandwidths), draw(latencies), draw(st.booleans())) for pair in pairs)
    return Network(model=model, links=tuple(links))


@st.composite
def clusters(draw, most=4, plain=False):
    """A plain one has nodes of one core. The first node of any other holds every task."""
    nodes = [
        node(
            f"n{at}",
            cpu=1 if plain else draw(st.integers(2 if at == 0 else 1, 4)),
            memory=None if plain or at == 0 else draw(st.sampled_from([None, 2, 4])),
            gpu=0 if plain else draw(st.integers(at == 0, 2)),
            speed=draw(st.sampled_from([1.0, 1.0, 2.0, 3.0])),
        )
        for at in range(draw(st.integers(1, most)))
    ]
    nodes = [replace(each, bandwidth=draw(st.sampled_from([None, None, 2.0]))) for each in nodes]
    return replace(cluster(nodes), network=draw(networks([each.name for each in nodes])))


@st.composite
def task_lists(draw, names, most=8, plain=False):
    tasks, seconds = [], st.sampled_from([0.0, 1.0, 2.0, 3.0, 7.5, 20.0])
    for at in range(draw(st.integers(1, most))):
        parents = sorted(draw(st.sets(st.integers(0, at - 1), max_size=3))) if at else ()
        after = {f"t{parent}": draw(st.sampled_from([0, 1, 4, 9])) for parent in parents}
        each = task(f"t{at}", draw(seconds), after=after)
        if not plain:
            request = resources(
                *(draw(st.sampled_from(c)) for c in ([1, 2, 0.5], [0, 3], [0, 0, 1]))
            )
            allowed = draw(st.none() | st.sets(st.sampled_from(names)).map(lambda s: s | {"n0"}))
            own = replace(each.step, request=request, nodes=allowed and frozenset(allowed))
            on = draw(st.dictionaries(st.sampled_from(names), seconds, max_size=2))
            each = replace(each, step=own, runtime_on=on)
        tasks.append(each)
    return draw(st.permutations(tasks))


@st.composite
def problems(draw):
    plain = draw(st.booleans())
    nodes, flows = draw(clusters(plain=plain)), []
    for at in range(draw(st.sampled_from([1, 1, 2, 3]))):
        after = draw(st.sampled_from([(), (), *(flow.name for flow in flows)]))
        tasks = draw(task_lists(list(nodes.index), plain=plain))
        flows.append(
            workflow(f"w{at}", *tasks, submit=draw(st.sampled_from([0, 2, 9])), after=after)
        )
    return WorkflowProblem(flows, nodes, objective=draw(st.sampled_from(Objective)))


def fair_rates(routes, channels):
    """Raises all rates together, and stops each when a channel of its route is full."""
    rates, rising = dict.fromkeys(routes, 0.0), set(routes)
    while rising:
        room = {}
        for key in rising:
            for at in routes[key]:
                users = [k for k in routes if at in routes[k]] if channels[at].shared else [key]
                spare = channels[at].bandwidth - sum(rates[k] for k in users)
                room[key] = min(room.get(key, math.inf), spare / len(rising.intersection(users)))
        rise = min(room.values())
        rates |= {key: rates[key] + rise for key in rising}
        rising = {key for key in rising if room[key] > rise + 1e-12}
    return rates


def arrivals(nodes, sends):
    """When each send arrives. A send is its time, turn, source, target and size."""
    routing, model = routing_of(nodes), nodes.network.model
    routes = {key: routing.route(*send[2:4]) for key, send in sends.items()}
    lag = {key: sum(routing.channels[at].latency for at in routes[key]) for key in sends}
    width = {key: min(routing.channels[at].bandwidth for at in routes[key]) for key in sends}
    alone = {key: lag[key] + sends[key][4] / width[key] for key in sends}
    if model is Contention.IDEAL:
        return {key: sends[key][0] + alone[key] for key in sends}
    ends, now, busy = {}, 0.0, Counter()
    left = {key: send[4] for key, send in sends.items()}
    while left:
        sent = sorted((key for key in left if sends[key][0] <= now), key=lambda key: sends[key][1])
        events = [sends[key][0] for key in left if key not in sent]
        if model is Contention.ONE_PORT:
            for key in sent:
                out, into = ("out", sends[key][2]), ("in", sends[key][3])
                if max(busy[out], busy[into]) <= now:
                    ends[key] = busy[out] = busy[into] = now + alone[key]
                    del left[key]
            now = min([*events, *(time for time in busy.values() if time > now)])
            continue
        rates = fair_rates({key: routes[key] for key in sent}, routing.channels)
        then = min([*events, *(now + left[key] / rates[key] for key in sent)])
        for key in sent:
            left[key] -= rates[key] * (then - now)
            if left[key] < 1e-9:
                ends[key] = then + lag[key]
                del left[key]
        now = then
    return ends


def starts_by_the_rule(question, schedule):
    """When each task could start if all else in the schedule happens as it says."""
    nodes, plans = question.cluster, schedule.workflows
    sends = {
        (name, t.parent, t.child): (
            *(plan.tasks[t.parent].end, t.turn),
            *(plan.tasks[t.parent].node, plan.tasks[t.child].node, t.size),
        )
        for name, plan in plans.items()
        for t in plan.transfers
    }
    arrived = arrivals(nodes, sends) if sends else {}
    runs = [(plans[f.name].tasks[t.name], f, t) for f in question.workflows for t in f.tasks]
    starts = {}
    for slot, flow, each in runs:
        home, tasks = nodes.nodes[nodes.index[slot.node]], plans[flow.name].tasks
        assert math.isclose(slot.end, slot.start + seconds_on(each, home))
        before = [(s, t) for s, _, t in runs if s.node == slot.node and s.turn < slot.turn]
        ready = max(
            flow.submit,
            *(s.end for name in flow.after for s in plans[name].tasks.values()),
            *(arrived.get((flow.name, name, each.name), tasks[name].end) for name in each.parents),
            *(s.start for s, _ in before),
            0,
        )
        starts[flow.name, each.name] = min(
            time
            for time in (ready, *(s.end for s, _ in before if s.end > ready))
            if _fits(home, [each, *(t for s, t in before if s.end > time)])
        )
    return starts


def _fits(home, tasks):
    return all(
        sum(each.step.request[name] for each in tasks) <= home.capacity[name]
        for name, _ in tasks[0].step.request.items()
    )
