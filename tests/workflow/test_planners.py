import threading
from dataclasses import replace

import pytest

from builders import cluster, node, resources, workflow
from dags import problem, task, wired
from moorage.model.cluster import Partition
from moorage.model.errors import InputError
from moorage.model.schedule import Objective, Slot
from moorage.search.budget import Budget, Meter
from moorage.workflow import planners
from moorage.workflow.baselines import dominant_clusters, upward_ranks
from moorage.workflow.encoding import encode
from moorage.workflow.planners import PLANNERS, plan_workflows, why_unplannable
from moorage.workflow.problem import Hold, WorkflowProblem

every_planner = pytest.mark.parametrize("planner", PLANNERS)


def plan(question, planner="search", steps=20_000, **budget):
    return plan_workflows(question, planner, Budget(steps=steps, **budget)).workflows["w"]


def nodes_of(planned):
    return {name: slot.node for name, slot in planned.tasks.items()}


def topcuoglu(model="ideal"):
    """The example of Topcuoglu, Hariri and Wu, IEEE TPDS 13(3), 2002."""
    seconds = [(14, 16, 9), (13, 19, 18), (11, 13, 19), (13, 8, 17), (12, 13, 10)]
    seconds += [(13, 16, 9), (7, 15, 11), (5, 11, 14), (18, 12, 20), (21, 7, 16)]
    inputs = [{}, {1: 18}, {1: 12}, {1: 9}, {1: 11}, {1: 14}, {3: 23}, {2: 19, 4: 27, 6: 15}]
    inputs += [{2: 16, 4: 23, 5: 13}, {7: 17, 8: 11, 9: 13}]
    tasks = [
        task(
            f"t{at}",
            on=dict(zip(("n1", "n2", "n3"), row, strict=True)),
            after={f"t{parent}": size for parent, size in parents.items()},
        )
        for at, (row, parents) in enumerate(zip(seconds, inputs, strict=True), 1)
    ]
    return problem(wired(3, model), *tasks)


def test_heft_has_the_ranks_of_its_paper():
    expected = [108, 77, 80, 80, 69, 63.333, 42.667, 35.667, 44.333, 14.667]
    assert upward_ranks(encode(topcuoglu())) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("planner", "makespan"), [("heft", 80), ("cpop", 86), ("search", 73)])
def test_the_makespans_of_the_heft_paper(planner, makespan):
    assert plan(topcuoglu(), planner).makespan == makespan


def test_cpop_keeps_the_longest_chain_on_the_node_that_is_best_for_it():
    nodes = nodes_of(plan(topcuoglu(), "cpop"))
    assert {nodes[name] for name in ("t1", "t2", "t9", "t10")} == {"n2"}


def test_list_does_not_look_at_data():
    tasks = task("a", 1), task("b", 1, after={"a": 50}), task("c", 1, after={"a": 50})
    assert plan(problem(wired(2), *tasks), "list").makespan == 52
    assert plan(problem(wired(2), *tasks), "mcp").makespan == 3


def test_eft_takes_what_ends_first_where_mcp_takes_what_is_urgent():
    question = problem(wired(2), task("a", 1), task("b", 1), task("long", 9))
    assert (plan(question, "eft").makespan, plan(question, "mcp").makespan) == (10, 9)


@pytest.mark.parametrize(("planner", "start"), [("heft", 0), ("mcp", 0), ("cpop", 0)])
def test_a_gap_is_filled(planner, start):
    first, second = task("a", on={"n1": 2}), task("b", on={"n2": 9}, after={"a": 3})
    planned = plan(problem(wired(2), first, second, task("c", on={"n2": 5})), planner)
    assert (planned.tasks["c"].start, planned.makespan) == (start, 14)


def test_fcp_tries_only_the_first_idle_node_and_the_sender():
    tasks = task("a", on={"n1": 1}), task("b", on={"n1": 9, "n2": 9, "n3": 1}, after={"a": 2})
    assert plan(problem(wired(3), *tasks), "fcp").tasks["b"].node == "n1"
    assert plan(problem(wired(3), *tasks), "heft").tasks["b"].node == "n3"


def test_dsc_joins_a_parent_only_to_start_sooner():
    children = (
        task("b", 5, after={"a": 9}),
        task("c", 1, after={"a": 7}),
        task("d", 1, after={"a": 2}),
    )
    question = problem(wired(4), task("a", 1), *children)
    assert dominant_clusters(encode(question)) == [0, 0, 0, 3]
    assert nodes_of(plan(question, "dsc-llb")) == {"a": "n1", "b": "n1", "c": "n1", "d": "n2"}


def fan(model):
    children = [task(f"c{at}", 6, after={"root": 5}) for at in range(6)]
    return problem(wired(6, model), task("root", 1), *children)


@pytest.mark.parametrize(("model", "searched"), [("shared", 22), ("one-port", 22)])
def test_a_classic_planner_is_held_to_the_real_network_and_the_search_plans_for_it(model, searched):
    heft = plan(fan(model), "heft")
    assert (heft.uncontended, heft.makespan) == (12, 32)
    assert plan(fan(model)).makespan == searched
    assert plan(fan("ideal")).bound < heft.bound <= searched


def test_the_critical_path_follows_data_and_nodes():
    tasks = task("a", on={"n1": 4}), task("b", on={"n2": 3}, after={"a": 2})
    later = task("c", on={"n2": 1}, after={"a": 3}), task("idle", on={"n3": 1})
    planned = plan(problem(wired(3), *tasks, *later), "heft")
    assert planned.critical_path == ("a", "b", "c")
    assert [each[:5] for each in planned.transfers] == [("a", "b", 2, 4, 6), ("a", "c", 3, 4, 7)]


@every_planner
@pytest.mark.parametrize(("asked", "makespan"), [({}, 10), ({"cpu": 2}, 20), ({"gpu": 1}, 40)])
def test_tasks_share_a_node_as_far_as_it_goes(planner, asked, makespan):
    planned = plan(problem(cluster(1, gpu=1), *(task(n, 10, **asked) for n in "abcd")), planner)
    assert planned.makespan == planned.bound == makespan


@every_planner
def test_only_the_nodes_that_a_task_can_use(planner):
    nodes = cluster(
        [node("slow", memory=8), node("fast", memory=1, speed=9), node("shut", speed=99)]
    )
    nodes = replace(nodes, partitions={"old": Partition(("slow",))})
    bound = task("a", 9, memory=2), task("b", 9, partition="old"), task("c", on={"slow": 9})
    others = task("d", 9, nodes=frozenset({"slow"})), task("e", 9, time_limit=2)
    planned = plan(problem(nodes, *bound, *others, closed=frozenset({2})), planner)
    assert nodes_of(planned) == {**dict.fromkeys("abcd", "slow"), "e": "fast"}


@every_planner
def test_the_rest_of_a_workflow_is_planned_around_what_runs(planner):
    tasks = (
        task("a", 1),
        task("b", 1),
        task("c", on={"n2": 2}, after={"a": 3}),
        task("d", on={"n1": 1}),
    )
    begun = {"w": {"a": Slot("n1", 0, 4), "b": Slot("n1", 4, 12)}}
    holds = [Hold("n2", resources(), 8)]
    planned = plan(problem(wired(2), *tasks, now=6, begun=begun, holds=holds), planner)
    times = {name: slot[1:3] for name, slot in planned.tasks.items()}
    assert times == {"a": (0, 4), "b": (4, 12), "c": (9, 11), "d": (12, 13)}


@pytest.mark.parametrize(
    ("objective", "value"),
    [
        ("makespan", 110),
        ("max-flow", 105),
        ("sum-flow", 125),
        ("sum-completion", 130),
        ("max-stretch", 1.15),
        ("sum-stretch", 2.15),
    ],
)
def test_each_objective_has_its_own_best_order(objective, value):
    flows = [workflow("long", task("a", 100)), workflow("short", task("a", 10), submit=5)]
    question = WorkflowProblem(flows, wired(1), objective=Objective(objective))
    schedule = plan_workflows(question, budget=Budget(steps=20_000))
    assert schedule.value == pytest.approx(value)
    assert 0.9 * value <= schedule.bound <= schedule.value


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({}, "has no runtime, and no history gives one"),
        ({"runtime": 1, "cpu": 2}, "cannot fit"),
        ({"runtime": 1, "gpu": 1}, "cannot fit"),
        ({"runtime": 9, "time_limit": 8}, "would overrun its time limit"),
    ],
)
def test_what_cannot_be_planned_is_named(options, why):
    flows = [
        workflow("w", task("a", 1), task("b", **options)),
        workflow("x", task("a", 1), after="w"),
    ]
    question = WorkflowProblem(flows, wired(2))
    assert why_unplannable(question) == {
        "w": f"its task b {why}",
        "x": "it comes after w, which is not planned",
    }
    with pytest.raises(InputError, match=why):
        plan_workflows(question)


def test_the_same_steps_and_seed_give_the_same_plan(monkeypatch):
    monkeypatch.delattr("moorage.search.budget.time")
    assert plan(topcuoglu("shared"), seed=3) == plan(topcuoglu("shared"), seed=3)


@pytest.mark.parametrize(("question", "most"), [(topcuoglu(), 100_000), (fan("ideal"), 50_000)])
def test_a_small_search_stalls_long_before_its_budget_ends(question, most, monkeypatch):
    spent = []
    monkeypatch.setattr(Meter, "spend", lambda _, steps: spent.append(steps))
    plan(question, steps=10**12)
    assert 0 < sum(spent) < most


def test_a_search_that_is_stopped_or_has_no_time_still_answers():
    stop = threading.Event()
    stop.set()
    assert plan_workflows(topcuoglu(), budget=Budget(3_600), stop=stop).value == 80
    assert plan_workflows(topcuoglu(), budget=Budget(0)).value <= 80


@pytest.mark.parametrize("model", ["ideal", "shared"])
def test_a_search_without_steps_is_no_worse_than_the_earlier_plan(model):
    earlier = plan(topcuoglu(model))
    assert plan(topcuoglu(model), steps=1).makespan > earlier.makespan
    again = replace(topcuoglu(model), earlier={"w": earlier.tasks})
    assert plan(again, steps=1).makespan <= earlier.makespan


@pytest.mark.parametrize("model", ["one-port", "shared"])
def test_many_workflows_with_heavy_data_each_get_a_node_however_small_the_budget(model):
    middle = [task(f"m{at}", 1 + at % 3, after={"first": 2}) for at in range(30)]
    tasks = [task("first", 1), *middle, task("last", 1, after={t.name: 2 for t in middle})]
    flows = [workflow(f"w{at}", *tasks) for at in range(80)]
    schedule = plan_workflows(WorkflowProblem(flows, wired(20, model)), budget=Budget(steps=1))
    assert schedule.value == schedule.bound == 4 * 62


def test_a_short_workflow_does_not_wait_where_that_gains_nothing():
    flows = [workflow("long", task("a", 50), task("b", 50)), workflow("w", task("a", 1))]
    assert plan(WorkflowProblem(flows, cluster(1, cpu=1))).makespan == 1


def test_the_bound_sees_that_wide_parents_take_turns_or_send_their_data():
    parents = [task(name, 10, cpu=4) for name in "abc"]
    last = task("last", 1, after=dict.fromkeys("abc", 100))
    planned = plan(problem(wired(3, cpu=4), *parents, last))
    assert planned.bound == planned.makespan == 31


def test_thousands_of_nodes_on_a_star():
    children = [task(f"c{at}", 1_000, after={"root": 1}) for at in range(100)]
    planned = plan(problem(wired(3_000, "shared"), task("root", 1), *children), "heft")
    assert planned.makespan == pytest.approx(1 + 99 + 1_000)


@every_planner
def test_the_planners_time_leaves_out_building_the_graph_and_the_plan(planner, monkeypatch):
    ticks = []

    def slowly(name, seconds):
        real = getattr(planners, name)
        monkeypatch.setattr(planners, name, lambda *given: ticks.append(seconds) or real(*given))

    monkeypatch.setattr(planners, "perf_counter", lambda: ticks.append(1) or sum(ticks))
    slowly("encode", 10)
    slowly("decode", 100)
    assert plan_workflows(topcuoglu(), planner, Budget(steps=100)).seconds == 1
