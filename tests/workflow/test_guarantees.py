"""What holds for every problem: plans are legal and true, and bounds are bounds."""

from dataclasses import replace
from itertools import permutations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import cluster, workflow
from dags import clusters, problem, problems, starts_by_the_rule, task, task_lists, wired
from moorage.model.schedule import Objective
from moorage.network.routes import Routes
from moorage.search.budget import Budget
from moorage.workflow.checker import faults_of
from moorage.workflow.planners import PLANNERS, plan_workflows
from moorage.workflow.problem import WorkflowProblem, seconds_on

BUDGET = Budget(steps=5_000)
fewer = settings(max_examples=settings().max_examples // 3)


@fewer
@given(problems())
def test_every_plan_is_legal_and_is_what_following_it_gives(question):
    schedules = {name: plan_workflows(question, name, BUDGET) for name in PLANNERS}
    for schedule in schedules.values():
        assert not list(faults_of(question, schedule))
        for (flow, name), start in starts_by_the_rule(question, schedule).items():
            assert schedule.workflows[flow].tasks[name].start == pytest.approx(start)
        assert schedule.bound <= schedules["search"].value * (1 + 1e-9)
        assert schedules["search"].value <= schedule.value * (1 + 1e-9)


@fewer
@given(problems(), st.sampled_from(PLANNERS), st.floats(0, 1))
def test_the_rest_can_be_planned_at_any_moment(question, planner, part):
    first = plan_workflows(question, "heft").workflows
    now = part * max(plan.release + plan.makespan for plan in first.values())
    begun = {
        flow: {name: slot for name, slot in plan.tasks.items() if slot.start < now}
        for flow, plan in first.items()
    }
    rest = replace(question, now=now, begun=begun, earlier={"w0": first["w0"].tasks})
    schedule = plan_workflows(rest, planner, BUDGET)
    assert not list(faults_of(rest, schedule))
    assert schedule.bound <= schedule.value


def all_ends(question):
    """The workflows' ends for every order and all nodes, of one core each, on an ideal network."""
    nodes, routes = question.cluster.nodes, Routes(question.cluster)
    tasks = [(flow, each) for flow in question.workflows for each in flow.tasks]
    for order in permutations(tasks):
        keys = [(flow.name, each.name) for flow, each in order]
        if any((f.name, p) in keys[at:] for at, (f, t) in enumerate(order) for p in t.parents):
            continue
        for homes in product(range(len(nodes)), repeat=len(order)):
            free, ends, last = [0.0] * len(nodes), {}, {}
            for (flow, each), home in zip(order, homes, strict=True):
                inputs = ((*ends[flow.name, name], size) for name, size in each.parents.items())
                ready = [end + routes.seconds(source, home, size) for end, source, size in inputs]
                free[home] = max(flow.submit, free[home], *ready) + seconds_on(each, nodes[home])
                ends[flow.name, each.name] = free[home], home
                last[flow.name] = max(last.get(flow.name, 0), free[home])
            yield last


@fewer
@given(st.integers(2, 3), task_lists([], most=5, plain=True))
def test_list_keeps_grahams_ratio(count, tasks):
    question = problem(cluster(count, cpu=1), *tasks)
    best = min(ends["w"] for ends in all_ends(question))
    assert plan_workflows(question, "list").value <= (2 - 1 / count) * best + 1e-9


def test_list_can_be_as_bad_as_grahams_ratio_for_longest_first():
    question = problem(
        cluster(2, cpu=1), *(task(f"t{n}", t) for n, t in enumerate([3, 3, 2, 2, 2]))
    )
    assert plan_workflows(question, "list").value == 7
    assert plan_workflows(question, budget=Budget(steps=10**9)).value == 6


def value_of(question, ends):
    first, fastest = (
        min(f.submit for f in question.workflows),
        max(n.speed for n in question.cluster.nodes),
    )
    terms = []
    for flow in question.workflows:
        path = max(
            flow.remaining_paths({t.name: t.step.runtime / fastest for t in flow.tasks}).values()
        )
        since = first if question.objective in ("makespan", "sum-completion") else flow.submit
        terms.append(
            (ends[flow.name] - since) / (max(path, 10) if "stretch" in question.objective else 1)
        )
    return sum(terms) if question.objective.startswith("sum") else max(terms)


@fewer
@given(clusters(most=3, plain=True), st.sampled_from(Objective), st.data())
def test_the_search_finds_the_optimum_and_the_bound_is_not_above_it(nodes, objective, data):
    nodes = replace(nodes, network=replace(nodes.network, model=wired(1).network.model))
    sizes = data.draw(st.sampled_from([(5,), (3, 1), (2, 1, 1)]))
    flows = [
        workflow(
            f"w{at}",
            *data.draw(task_lists([], most, plain=True)),
            submit=data.draw(st.integers(0, 9)),
        )
        for at, most in enumerate(sizes)
    ]
    question = WorkflowProblem(flows, nodes, objective=objective)
    outcomes = {tuple(sorted(ends.items())) for ends in all_ends(question)}
    best = min(value_of(question, dict(ends)) for ends in outcomes)
    schedule = plan_workflows(question, budget=Budget(steps=50_000))
    assert schedule.bound <= best + 1e-9
    assert schedule.value == pytest.approx(best)


def tampered(model, change):
    tasks = [task("a", on={"n1": 2}), task("d", on={"n1": 2}, after={"a": 0})]
    tasks += [task("b", on={"n2": 1}, after={"a": 4}), task("c", on={"n3": 1}, after={"a": 4})]
    question = problem(wired(3, model), *tasks, task("e", on={"n1": 1}))
    schedule = plan_workflows(question, "heft")
    assert not list(faults_of(question, schedule))
    plan = change(schedule.workflows["w"])
    return " ".join(faults_of(question, replace(schedule, workflows={"w": plan})))


def with_slot(name, **changes):
    return lambda p: replace(p, tasks={**p.tasks, name: p.tasks[name]._replace(**changes)})


def with_transfers(**changes):
    return lambda p: replace(p, transfers=tuple(t._replace(**changes) for t in p.transfers))


@pytest.mark.parametrize(
    ("model", "change", "fault"),
    [
        ("ideal", with_slot("a", node="n2"), "may not run on n2"),
        ("ideal", with_slot("a", end=1), "too little time"),
        ("ideal", with_slot("a", start=-1), "before its release"),
        ("ideal", with_slot("d", start=1), "before a ends"),
        ("ideal", with_slot("b", start=5), "without the data of a"),
        ("ideal", with_slot("e", start=3), "too little cpu"),
        ("ideal", with_slot("e", start=0), "out of turn"),
        ("ideal", with_slot("e", end=99), "after the makespan"),
        ("ideal", with_transfers(end=5), "faster than the network"),
        ("ideal", lambda p: replace(p, tasks={}), "not those of the plan"),
        ("ideal", lambda p: replace(p, bound=99), "below its bound"),
        ("one-port", with_transfers(start=2, end=6), "the way out of n1 is overloaded"),
        ("shared", with_transfers(end=9), "is overloaded"),
    ],
)
def test_the_checker_sees_each_fault(model, change, fault):
    assert fault in tampered(model, change)
