"""What a plan promises, the scheduler and the simulated network keep."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import moorage
from builders import cluster, node, task, workflow
from moorage.model.cluster import Contention, Link, Network
from moorage.model.policy import Policy, with_preset
from moorage.model.schedule import Objective
from moorage.model.workload import Workload
from moorage.workflow.planners import PLANNERS

STEPS = 3000


@st.composite
def workflows(draw, name, nodes):
    """Small whole numbers and zeros, because ties are where two simulators part ways."""
    tasks = []
    for number in range(draw(st.integers(1, 9))):
        parents = draw(st.sets(st.sampled_from([t.name for t in tasks]))) if tasks else ()
        options = {"cpu": draw(st.sampled_from([1, 1, 2, 0])), "runtime": draw(st.integers(0, 6))}
        own = draw(st.dictionaries(st.sampled_from(nodes), st.integers(0, 6), max_size=1))
        sizes = {parent: draw(st.integers(0, 6)) for parent in sorted(parents)}
        tasks.append(replace(task(f"t{number}", **options), parents=sizes, runtime_on=own))
    return workflow(name, *tasks)


@st.composite
def workloads(draw, model, names):
    speeds = draw(st.lists(st.sampled_from([1, 2, 3]), min_size=1, max_size=4))
    nodes = [node(f"n{i}", 2 - i % 2, speed=speed) for i, speed in enumerate(speeds)]
    latency = draw(st.sampled_from([0, 0.5]))
    network = Network(model=model, bandwidth=draw(st.sampled_from([1, 3])), latency=latency)
    if draw(st.booleans()):
        links = [Link((each.name, f"switch{i % 2}"), 3, latency) for i, each in enumerate(nodes)]
        network = Network(model=model, links=(*links, Link(("switch0", "switch1"), 2)))
    submit = draw(st.sampled_from([0, 7]))
    flows = [draw(workflows(name, [each.name for each in nodes])) for name in names]
    return Workload(
        cluster=replace(cluster(nodes), network=network),
        workflows=tuple(replace(flow, submit=submit) for flow in flows),
        policy=with_preset(Policy(), draw(st.sampled_from(["easy", "fcfs", "conservative"]))),
    )


def check(workload, **choices):
    plans = moorage.plan(workload, steps=STEPS, seed=3, **choices).workflows
    outcome = moorage.simulate(workload, steps=STEPS, seed=3, **choices)
    history = outcome.history
    ran = zip(history.name.tolist(), history.nodes.tolist(), history.start.tolist(), strict=True)
    for name, where, start in ran:
        flow, _, each = name.partition("/")
        slot = plans[flow].tasks[each]
        assert (where, start) == (slot.node, pytest.approx(slot.start)), name
    for name, plan in plans.items():
        promise = outcome.workflows[name]
        assert (promise.promised, promise.replans) == (plan.makespan, 0)
        assert promise.reached == pytest.approx(plan.makespan)


@pytest.mark.parametrize("model", Contention)
@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), planner=st.just("search") | st.sampled_from(PLANNERS))
def test_a_workflow_alone_runs_just_as_planned(model, data, planner):
    check(data.draw(workloads(model, ["w"])), planner=planner)


@settings(max_examples=settings().max_examples // 3)
@given(data=st.data(), model=st.sampled_from(Contention), objective=st.sampled_from(Objective))
def test_so_do_workflows_that_arrive_together(data, model, objective):
    check(data.draw(workloads(model, ["v", "w"])), goal=objective)
