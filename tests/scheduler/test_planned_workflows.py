"""Stories of planned workflows. The watchdog judges every decision."""

import random
from dataclasses import replace

import pytest

from builders import cluster, job, node, rule, service, task, workflow
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.cluster import Network, Partition
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit, PriorityWeights, QueuePolicy
from workflow_scenario import WorkflowScenario


def independent(name, count, runtime=100, **options):
    return workflow(name, *(task(f"t{i}", runtime=runtime, **options) for i in range(count)))


def unequal(*speeds, cpu=1):
    return cluster([node(f"n{i}", cpu, speed=speed) for i, speed in enumerate(speeds, 1)])


def only_on(node, name, runtime):
    return replace(task(name, nodes=frozenset([node])), runtime_on={node: runtime})


@pytest.mark.parametrize("preset", ["easy", "fcfs"])
def test_a_task_waits_for_the_fast_node_while_a_slow_one_is_idle(preset):
    s = WorkflowScenario(unequal(10, 1), preset)
    s.submit(independent("w", 2))
    assert s.reason("w/t0") == why.BeingPlanned()
    s.finish_planning()
    assert s.nodes("w") == ["n1"]
    assert [reason for _, reason in s.scheduler.reasons()] == [why.AwaitsPlannedTurn("n1", None)]
    s.play_out()
    assert s.planned_vs_actual("w") == (20, 20, 0)


def test_jobs_do_not_wait_for_the_planner():
    s = WorkflowScenario(unequal(1, 1))
    s.submit(independent("w", 2))
    s.submit(job("j", runtime=5))
    assert (s.state("j"), s.state("w")) == ("running", "waiting")


def test_lower_priorities_do_not_fill_the_cluster_meanwhile():
    s = WorkflowScenario(unequal(1, 1))
    s.submit(job("j", array=range(2), runtime=500), replace(independent("w", 2), priority=1))
    s.play_out()
    assert (s.started("w/t0"), s.started("w/t1"), s.started("j[0]")) == ([0], [0], [100])


def test_a_workflow_of_a_higher_priority_goes_first_whatever_the_objective():
    s = WorkflowScenario(unequal(1, 1), objective="sum-flow")
    s.submit(independent("short", 2, runtime=1), replace(independent("long", 2), priority=1))
    s.play_out()
    assert (s.planned_vs_actual("long")[1], s.planned_vs_actual("short")[1]) == (100, 101)


def test_workflows_that_are_present_together_are_planned_together():
    s = WorkflowScenario(unequal(1, 1), objective="sum-flow")
    s.submit(independent("long", 6))
    s.play(50)
    s.submit(independent("short", 2, runtime=10))
    s.play_out()
    assert s.planned_vs_actual("short") == (60, 60, 0)
    assert s.planned_vs_actual("long") == (300, 310, 1)


def test_a_stream_of_arrivals_is_not_planned_one_by_one():
    s = WorkflowScenario(unequal(1, 1), steps=0)
    for number in range(80):
        s.submit(independent(f"w{number}", 2))
        s.play(1)
    s.play_out()
    assert len(s.causes) < 30
    assert s.now == 8000


def test_a_task_waits_for_its_data():
    s = WorkflowScenario(replace(unequal(1, 1), network=Network(bandwidth=1)))
    first = only_on("n1", "a", 5)
    s.submit(workflow("w", first, replace(only_on("n2", "b", 5), parents={"a": 30})))
    s.play(5)
    assert s.reason("w/b") == why.AwaitsData("n2")
    s.deliver()
    assert s.nodes("w/b") == ["n2"]


def test_the_rest_moves_away_from_a_task_that_still_runs_long_after_its_estimate():
    s = WorkflowScenario(unequal(1, 1), takes=lambda a: 5000 if a.name == "w/t0" else a.runtime)
    s.submit(independent("w", 8))
    s.play_out()
    assert s.planned_vs_actual("w")[1] == 5000
    assert s.causes[1].trigger == "overrun"


def test_a_node_that_is_done_early_takes_work_from_the_others():
    s = WorkflowScenario(
        unequal(1, 1), takes=lambda a: 1 if a.member_nodes == ["n1"] else a.runtime
    )
    s.submit(independent("w", 8))
    s.play_out()
    assert s.planned_vs_actual("w")[1] <= 200
    assert s.causes[1].trigger == "ended_early"


def test_small_errors_count_once_they_add_up():
    s = WorkflowScenario(
        unequal(1, 1), takes=lambda a: a.runtime * (2 if a.member_nodes == ["n1"] else 1)
    )
    s.submit(independent("w", 120, runtime=10))
    s.play_out()
    assert s.causes[1] == why.Replan("node_behind", "n1")
    assert s.planned_vs_actual("w")[1] <= 840  # 800 at best, and 1,200 by the first plan


def test_noise_is_no_reason_to_plan_again():
    rng = random.Random(0)
    s = WorkflowScenario(unequal(1, 2, 3), takes=lambda a: a.runtime * rng.uniform(0.8, 1.2))
    s.submit(independent("w", 120))
    s.play_out()
    assert s.planned_vs_actual("w")[2] == 0


def test_estimates_that_are_all_wrong_cause_few_plans():
    s = WorkflowScenario(unequal(1, 1), takes=lambda a: 10 * a.runtime)
    s.submit(independent("w", 100))
    s.play_out()
    assert s.planned_vs_actual("w")[1] == 50_000
    assert s.planned_vs_actual("w")[2] < 50


def test_a_failed_task_is_tried_again_and_the_rest_planned_again():
    s = WorkflowScenario(unequal(1, 1))
    s.submit(workflow("w", task("a", runtime=9, retries=1), task("b", "a", runtime=9)))
    s.play(4)
    s.end("w/a", State.FAILED)
    s.play_out()
    assert s.causes == [why.Replan("arrival", "w"), why.Replan("failure", "w/a")]
    assert s.planned_vs_actual("w") == (18, 22, 1)


def test_what_was_planned_behind_a_skipped_task_goes_on():
    s = WorkflowScenario(unequal(1, 0.001))
    chain = [task("a", runtime=9), task("b", "a", runtime=9)]
    s.submit(workflow("w", *chain, task("c", runtime=1), task("d", "c", runtime=1)))
    s.finish_planning()
    (first,) = (attempt.name for attempt in s.running.values())
    s.end(first, State.FAILED)
    s.play_out()
    assert sorted(r.state for r in s.records) == ["failed", "skipped", "succeeded", "succeeded"]
    assert s.planned_vs_actual("w")[1] is None


def test_the_rest_leaves_a_node_that_is_down_and_returns_to_it():
    s = WorkflowScenario(unequal(1, 1))
    s.submit(independent("w", 8, retries=1))
    s.play(50)
    s.take_down("n2")
    s.play(150)
    s.take_down()
    s.play_out()
    assert s.planned_vs_actual("w") == (400, 500, 2)


def test_a_task_whose_only_node_is_down_holds_up_no_other():
    s = WorkflowScenario(cluster([node("n1", 1), node("gpu", 1, gpu=1)]))
    s.take_down("gpu")
    s.submit(workflow("w", task("g", gpu=1, runtime=9), task("c", runtime=9)))
    s.play(20)
    assert s.state("w/c") == "succeeded"
    assert s.reason("w/g").where.down
    s.take_down()
    s.play_out()
    assert s.planned_vs_actual("w")[1] == 29


def test_the_plan_goes_around_a_job_that_runs():
    s = WorkflowScenario(unequal(2, 1))
    s.submit(job("j", time_limit=1000))
    s.submit(independent("w", 2))
    s.play_out()
    assert s.planned_vs_actual("w") == (200, 200, 0)


def test_a_task_moves_when_other_work_has_taken_its_node():
    s = WorkflowScenario(unequal(2, 1))
    s.submit(workflow("w", only_on("n2", "a", 10), task("b", "a", runtime=100)))
    s.play(5)
    s.submit(job("j", time_limit=1000))
    s.play_out()
    assert s.causes[1] == why.Replan("node_taken", "w/b")
    assert s.planned_vs_actual("w")[1] < 115


def test_a_task_moves_when_a_new_service_has_taken_its_node():
    s = WorkflowScenario(cluster([node("n1", 2, speed=2), node("n2", 1)]))
    s.submit(workflow("w", only_on("n2", "a", 10), task("b", "a", runtime=100)))
    s.play(5)
    s.submit(service("db", cpu=2))
    s.play_out()
    assert s.planned_vs_actual("w") == (60, 110, 1)


def test_a_task_is_not_planned_where_a_service_forbids_its_tags():
    s = WorkflowScenario(cluster([node("n1", 4, speed=9), node("n2", 1)]))
    s.submit(service("db", rule("noisy", max=0), cpu=2))
    s.solve_until_quiet()
    s.submit(independent("w", 2, tagged="noisy"))
    s.play_out()
    assert s.planned_vs_actual("w") == (200, 200, 0)


def test_a_limit_holds_planned_tasks_back_and_is_no_reason_to_plan_again():
    policy = Policy(limits=(Limit(running=1),))
    s = WorkflowScenario(unequal(1, 1), policy=policy)
    s.submit(independent("w", 4))
    s.play_out()
    assert sorted(time for time, _ in s.starts) == [0, 100, 200, 300]
    assert s.planned_vs_actual("w") == (200, 400, 0)


def test_a_task_is_planned_within_its_partition():
    s = WorkflowScenario(replace(unequal(9, 1), partitions={"slow": Partition(("n2",))}))
    s.submit(independent("w", 2, partition="slow"))
    s.play_out()
    assert s.planned_vs_actual("w") == (200, 200, 0)


@pytest.mark.parametrize("preset", ["easy", "conservative", "shortest-backfill"])
def test_a_workflow_keeps_its_place_ahead_of_later_jobs(preset):
    s = WorkflowScenario(unequal(1, 1), preset)
    s.submit(independent("w", 6, time_limit=100))
    s.play(1)
    s.submit(job("j", array=range(4), runtime=100, time_limit=100))
    s.play_out()
    assert s.planned_vs_actual("w") == (300, 300, 0)


def test_a_new_plan_does_not_cost_a_waiting_task_its_age():
    s = WorkflowScenario(
        unequal(1, 1), policy=Policy(queue=QueuePolicy(order=PriorityWeights(age=1, size=0.001)))
    )
    s.submit(job("first", array=range(2), runtime=1000))
    s.submit(workflow("w", only_on("n1", "a", 10)))
    s.play(1)
    s.submit(job("later", array=range(2), runtime=1000))
    s.play_out()
    assert len(s.causes) > 1
    assert s.started("w/a") == [1000]


def test_data_that_has_arrived_keeps_a_task_on_its_node_when_plans_change():
    s = WorkflowScenario(replace(unequal(1, 1), network=Network(bandwidth=1)))
    far = replace(task("far", runtime=10), parents={"a": 500, "c": 0})
    blocker = replace(only_on("n1", "b", 600), parents={"a": 0})
    s.submit(workflow("w", only_on("n1", "a", 1), blocker, only_on("n2", "c", 550), far))
    s.play(501)
    assert [each.target for each in s.sending] == ["n2"]
    s.deliver()
    s.submit(workflow("other", task("t", runtime=0, cpu=0)))
    s.play_out()
    assert s.started("w/far") == [550]


def test_a_task_that_overruns_its_limit_on_every_node_still_starts():
    s = WorkflowScenario(unequal(1, 2))
    s.submit(independent("w", 1, time_limit=10))
    s.finish_planning()
    assert s.state("w") == "running"


def test_a_workflow_with_an_unknown_runtime_is_left_to_the_queue():
    s = WorkflowScenario(unequal(1, 1))
    s.submit(workflow("w", task("a"), task("b", runtime=5)))
    assert (s.causes, s.nodes("w")) == ([], ["n1", "n2"])


def test_on_one_node_no_core_idles_once_an_estimate_is_wrong():
    s = WorkflowScenario(cluster(1, cpu=2), takes=lambda a: 1000 if a.name == "w/a" else a.runtime)
    wide = [task("a", runtime=10), task("b", "a", runtime=50, cpu=2), task("c", "b", runtime=50)]
    s.submit(workflow("w", *wide, task("d", runtime=30)))
    s.play(11)
    assert s.state("w/d") == "running"
    s.play_out()
    assert s.planned_vs_actual("w") == (110, 1100, 0)
