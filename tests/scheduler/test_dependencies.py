from pathlib import Path

import pytest

from builders import cluster, job, rule, service, task, workflow
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.work import Process
from moorage.report.reasons import describe
from scenario import Scenario

PROBED = Process(("serve",), Path(), ready=("ping",))


def test_a_job_is_retried_from_the_back_of_the_queue():
    s = Scenario(cluster(1, cpu=1))
    s.submit(job("flaky", retries=1), job("other", runtime=5))
    s.end("flaky", State.FAILED)
    s.advance(5)
    s.end("flaky", State.TIMED_OUT)
    assert s.started("flaky") == [0, 5]
    assert s.state("flaky") == "timed_out"


def test_what_comes_after_a_failure_is_skipped_however_long_the_chain():
    s = Scenario(cluster(1))
    s.submit(job("j0"), *(job(f"j{n + 1}", after=f"j{n}") for n in range(3000)))
    s.end("j0", State.FAILED)
    assert s.reason("j1") == why.DependencyFailed("j0", State.FAILED)
    assert s.reason("j3000") == why.DependencyFailed("j2999", State.SKIPPED)


def test_after_an_array_means_after_every_index():
    s = Scenario(cluster(1, cpu=2))
    s.submit(job("sum", after="part"), job("part", array=[1, 2, 5], runtime=10))
    s.advance(20)
    assert s.started("sum") == [20]


def test_tasks_go_by_their_longest_remaining_path():
    s = Scenario(cluster(1, cpu=1))
    tasks = [
        task("leaf", runtime=5),
        task("root", runtime=1),
        task("trunk", runtime=9, after="root"),
    ]
    s.submit(workflow("w", *tasks), job("then", after="w"))
    s.advance(15)
    assert [action.attempt.name for _, action in s.starts] == [
        "w/root",
        "w/trunk",
        "w/leaf",
        "then",
    ]


def test_a_failed_task_skips_its_descendants_and_not_its_siblings():
    s = Scenario(cluster(1, cpu=1))
    s.submit(workflow("w", task("a"), task("b", after="a"), task("c")), job("then", after="w"))
    s.end("w/a", State.FAILED)
    assert [s.state(name) for name in ("w/b", "w/c", "then")] == ["skipped", "running", "skipped"]


def test_after_a_service_means_after_every_replica_is_ready():
    s = Scenario(cluster(2))
    s.submit(service("db", count=2, process=PROBED), job("load", after="db"))
    s.finish_solving()
    s.ready("db/main/0")
    assert s.reason("load") == why.AwaitsDependencies(("db",))
    assert not s.scheduler.settled
    s.ready("db/main/1")
    assert s.state("load") == "running"


def test_a_replica_is_restarted_on_its_node_with_back_off_and_then_given_up():
    s = Scenario(cluster(2))
    s.submit(service("db", count=2, process=PROBED, retries=3), job("load", after="db"))
    s.finish_solving()
    for _ in range(4):
        s.end("db/main/0", State.FAILED)
        s.advance(10)
    assert s.started("db/main/0") == [0, 0.25, 10.5, 21]
    assert len({a.attempt.shares for _, a in s.starts if a.attempt.index == 0}) == 1
    states = [s.state(name) for name in ("db/main/0", "db/main/1", "load")]
    assert states == ["failed", "cancelled", "skipped"]


def test_a_replica_that_ran_steadily_is_forgiven():
    s = Scenario(cluster(1))
    s.submit(service("db", retries=1))
    s.finish_solving()
    for _ in range(5):
        s.end("db/main/0", State.FAILED)
        s.advance(60)
    assert s.state("db") == "running"


def test_a_service_that_comes_after_another_keeps_its_nodes_meanwhile():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("web", cpu=2, after="db"), service("db", process=PROBED))
    s.finish_solving()
    s.submit(job("flood", array=range(9), runtime=50))
    s.ready("db/main/0")
    assert (s.state("web"), s.nodes("flood"), s.cycles) == ("running", ["n1"], 1)


@pytest.mark.parametrize("priority", [0, 5])
def test_a_service_never_takes_the_place_of_one_that_it_comes_after(priority):
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("db", cpu=3), service("web", cpu=2, after="db", priority=priority))
    s.finish_solving()
    assert (s.state("db"), s.state("web")) == ("running", "waiting")


def test_nor_that_of_a_third_when_what_it_comes_after_cannot_fit():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("db", cpu=5), service("web", cpu=2, after="db"), service("other", cpu=3))
    s.finish_solving()
    assert s.state("other") == "running"
    assert describe(s.reason("web")) == "comes after db, which is left out"


def test_a_service_gains_no_priority_from_one_that_cannot_follow_it():
    s = Scenario(cluster(1, cpu=4))
    pair = service("db", cpu=3), service("web", cpu=3, after="db", priority=1)
    s.submit(*pair, service("x", cpu=2), service("y", cpu=2))
    s.finish_solving()
    assert (s.state("x"), s.state("y")) == ("running", "running")


def test_an_affinity_to_a_service_that_comes_after_a_job_waits_for_that_job():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("db", after="init"), service("web", rule("db", min=1)))
    s.finish_solving()
    s.submit(job("init", cpu=4, runtime=5))
    s.advance(5)
    s.finish_solving()
    assert s.started("web/main/0") == s.started("db/main/0") == [5]


def test_a_service_that_comes_after_a_job_leaves_that_job_room():
    s = Scenario(cluster(1, gpu=1))
    s.submit(service("serve", gpu=1, after="train"))
    s.finish_solving()
    s.submit(job("train", gpu=1, runtime=5))
    s.advance(5)
    s.finish_solving()
    assert (s.started("train"), s.started("serve/main/0")) == ([0], [5])


def test_at_the_end_services_have_succeeded_and_the_unplaced_say_why():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("db"), service("huge", cpu=5), job("load", after="huge"))
    s.finish_solving()
    s.shut_down()
    assert [s.state(name) for name in ("db", "huge", "load")] == ["succeeded", "skipped", "skipped"]
    assert "5 cores" in describe(s.scheduler.unplaced["huge"])
    assert s.scheduler.finished


def test_an_interrupt_cancels_what_runs_and_what_waits():
    s = Scenario(cluster(1, cpu=1))
    s.submit(job("a", retries=3), job("b"), job("c", after="b"))
    s.shut_down(interrupted=True)
    s.submit(job("late"))
    assert {s.state(name) for name in ("a", "b", "c", "late")} == {"cancelled"}
    assert s.scheduler.finished
