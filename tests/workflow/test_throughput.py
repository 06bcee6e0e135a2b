import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import cluster, node, step, task, workflow
from moorage.model.cluster import Contention, Link, Network
from moorage.model.work import Task
from moorage.search.budget import Budget
from moorage.workflow.planners import PLANNERS, plan_workflows
from moorage.workflow.problem import WorkflowProblem
from moorage.workflow.throughput import throughput_bound

bound_of = partial(throughput_bound, budget=Budget(steps=10**9))


def on(name, seconds, **parents):
    return Task(name=name, step=step(), runtime_on=seconds, parents=parents)


def wired(names, **network):
    return replace(cluster([node(name, cpu=1) for name in names]), network=Network(**network))


def test_where_speed_alone_tells_nodes_apart_each_keeps_its_copies_to_itself():
    flow = workflow(
        "w", task("a", runtime=4), Task(name="b", step=step(runtime=6), parents={"a": 99})
    )
    nodes = cluster([node("slow", cpu=2), node("fast", cpu=1, speed=3)])
    slow_network = replace(nodes, network=Network(bandwidth=1))
    assert bound_of(flow, slow_network) == pytest.approx((2 + 3) / 10)


def test_the_scarcest_resource_decides_and_services_take_their_part():
    flow = workflow("w", task("a", runtime=10, gpu=1), task("b", runtime=10))
    nodes = cluster([node("plain", cpu=8), node("gpu", cpu=8, gpu=2)])
    assert bound_of(flow, nodes) == pytest.approx(2 / 10)
    free = np.array([[0, 0, 0], [1500, 0, 2000]])
    assert bound_of(flow, nodes, free) == pytest.approx(1 / 20)


@pytest.mark.parametrize(
    ("model", "rate"),
    # Shipping 1/8 a second fills the link. With the rest of its time each node does both tasks.
    [(Contention.IDEAL, 1), *((m, 1 / 8 + 2 * (7 / 8) / 4) for m in list(Contention)[1:])],
)
def test_nodes_do_what_they_are_best_at_as_far_as_the_network_allows(model, rate):
    flow = workflow("w", on("a", {"p": 1, "q": 3}), on("b", {"p": 3, "q": 1}, a=8))
    assert bound_of(flow, wired("pq", model=model, bandwidth=1)) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("model", "rate"), [(Contention.SHARED, 3 / 100), (Contention.ONE_PORT, 6 / 100)]
)
def test_equal_nodes_have_a_port_each_but_share_the_link_between_switches(model, rate):
    flow = workflow("w", on("a", dict.fromkeys("pq", 1)), on("b", dict.fromkeys("xyz", 1), a=100))
    links = [Link((name, "west" if name in "pq" else "east"), 5) for name in "pqxyz"]
    nodes = wired("pqxyz", model=model, links=(*links, Link(("west", "east"), 3)))
    assert bound_of(flow, nodes) == pytest.approx(rate)


def test_out_of_budget_the_bound_is_weaker_but_holds():
    flow = workflow("w", on("a", {"p": 1}), on("b", {"q": 1}, a=8))
    assert throughput_bound(flow, wired("pq", bandwidth=1), budget=Budget(steps=0)) == 1


def test_work_that_takes_no_time_has_no_bound():
    assert bound_of(workflow("w", task("a", runtime=0)), cluster()) == math.inf


@st.composite
def streams(draw):
    """A cluster of which some nodes are alike, and a workflow whose tasks prefer some nodes."""
    kinds = st.tuples(st.integers(1, 2), st.sampled_from([1.0, 3.0]))
    sizes = draw(st.lists(kinds, min_size=2, max_size=4))
    nodes = [node(f"n{n}", cpu=cpu, speed=speed) for n, (cpu, speed) in enumerate(sizes)]
    names = [each.name for each in nodes]
    links = [
        Link((name, f"s{n % 2}"), 2, full_duplex=draw(st.booleans()))
        for n, name in enumerate(names)
    ]
    wiring = draw(st.sampled_from([{"bandwidth": 2}, {"links": (*links, Link(("s0", "s1"), 1))}]))
    network = Network(model=draw(st.sampled_from(["one-port", "shared"]).map(Contention)), **wiring)
    tasks = []
    for n in range(draw(st.integers(2, 4))):
        seconds = dict.fromkeys(draw(st.sets(st.sampled_from(names), min_size=1)), 1.0 + n)
        parents = {f"t{p}": draw(st.integers(0, 9)) for p in range(n)}
        elsewhere = step(runtime=draw(st.sampled_from([None, 9.0])))
        tasks.append(Task(name=f"t{n}", step=elsewhere, runtime_on=seconds, parents=parents))
    return replace(cluster(nodes), network=network), workflow("w", *tasks)


@settings(max_examples=settings().max_examples // 15)
@given(streams())
def test_no_planner_beats_the_bound(stream):
    nodes, flow = stream
    bound = bound_of(flow, nodes)
    problem = WorkflowProblem([replace(flow, name=f"w{n}") for n in range(25)], nodes)
    for planner in PLANNERS:
        assert 25 / plan_workflows(problem, planner, Budget(steps=5_000)).value <= bound * (
            1 + 1e-6
        )
