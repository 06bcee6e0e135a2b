"""Replicas and jobs whose nodes go down, and come back."""

from builders import cluster, job, node, rule, service
from moorage.model import service_reasons as why
from scenario import Scenario
from service_scenario import ServiceScenario


def spread_over_three(nodes):
    s = Scenario(cluster(nodes))
    s.submit(service("db", rule("db", max=0), count=3))
    s.finish_solving()
    return s


def test_as_many_lost_replicas_as_fit_are_placed_again_after_the_failover_time():
    s = spread_over_three(nodes=4)
    first, second, _ = s.nodes("db")
    s.take_down(first, second)
    s.advance(59)
    assert (len(s.nodes("db")), s.solving) == (1, None)
    s.advance(1)
    s.finish_solving()
    assert len(s.nodes("db")) == 2
    s.take_down()
    s.finish_solving()
    assert len(set(s.nodes("db"))) == 3


def test_a_replica_whose_node_is_back_in_time_starts_there_again():
    s = spread_over_three(nodes=4)
    before = s.nodes("db")
    s.take_down(before[0])
    s.advance(10)
    s.take_down()
    assert (s.nodes("db"), s.cycles) == (before, 1)


def test_a_lost_job_is_retried_elsewhere_and_one_that_needs_the_node_waits_for_it():
    s = Scenario(cluster(2, cpu=2))
    s.submit(job("sort", retries=1, runtime=5), job("once"))
    s.take_down("n1")
    s.submit(job("wide", count=2, cpu=2), job("tiny", cpu=0))
    assert (s.nodes("sort"), s.nodes("tiny"), s.state("once")) == (["n2"], ["n2"], "lost")
    s.advance(5)
    assert s.reason("wide").where.down
    s.take_down()
    assert s.state("wide") == "running"


def spread_over_zones():
    nodes = [node("a"), node("b"), node("c"), node("spare", cpu=0.5)]
    zones = {"zone": {"a": ["a"], "b": ["b"], "c": ["c", "spare"]}}
    s = ServiceScenario(cluster(nodes, groups=zones))
    s.launch(service("web", rule("web", max_skew=1, scope="zone"), count=6))
    return s


def test_replicas_of_a_zone_that_is_down_return_in_the_others_and_can_be_updated_there():
    s = spread_over_zones()
    s.take_down("c", "spare")
    s.wait(60)
    assert s.nodes("web") == ["a"] * 3 + ["b"] * 3
    s.revise(service("web", rule("web", max_skew=1, scope="zone"), count=6, cpu=0.75))
    s.wait(60)
    assert s.revisions("web") == [1] * 6


def test_a_zone_that_is_up_and_full_keeps_them_down_and_the_reason_names_max_skew():
    s = spread_over_zones()
    s.take_down("c")
    s.wait(60)
    displaced = s.main_reason("web").reason
    assert (type(displaced), displaced.node) == (why.Displaced, "c")
    assert "max_skew" in displaced.reason.explanation
    s.shut_down()
    assert "max_skew" in s.scheduler.unplaced["web"].reason.explanation
