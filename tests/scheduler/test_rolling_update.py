"""A changed service replaces its replicas one at a time, and leaves drained nodes in that way."""

from pathlib import Path

import pytest

from builders import cluster, container, job, node, rule, service
from moorage.model import service_reasons as why
from moorage.model.attempt import State
from moorage.model.work import Process
from moorage.scheduler.events import Cancelled, Ended, Held, Released
from service_scenario import ServiceScenario

APART = rule("web", max=0)


def runs(version, probed=False):
    return Process((version,), Path(), ready=("ping",) if probed else None)


def web(version, *rules, probed=False, count=3, **options):
    return service("web", *rules, count=count, process=runs(version, probed), **options)


def test_each_old_replica_ends_before_its_successor_starts_and_the_next_waits_until_that_is_ready():
    s = ServiceScenario(cluster(3, cpu=1))
    s.launch(web("v1", APART))
    s.submit(job("eager"))
    s.tell(s.revised(web("v2", APART, probed=True)))
    s.tell(s.answer())
    assert (len(s.stopping), s.revisions("web")) == (1, [0, 0, 0])
    s.confirm()
    s.wait(100)
    assert s.revisions("web") == [0, 0, 1]
    assert s.main_reason("web") == why.RolloutWaits(
        why.AwaitsReplica("web/main/2", is_ready=False), why.Updating(revision=1, outdated=2)
    )
    s.ready("web/main/2")
    assert s.revisions("web") == [0, 1, 1]
    s.ready("web/main/1")
    assert (s.revisions("web"), s.state("eager")) == ([1, 1, 1], "waiting")


def test_unchanged_containers_stay_and_a_new_one_starts_before_the_one_that_it_replaces_stops():
    s = ServiceScenario(cluster(2))
    s.launch(service("shop", containers=[container("db"), container("app", count=2)]))
    db = s.replicas("shop")["shop/db/0"]
    s.revise(service("shop", containers=[container("db"), container("api", count=2)]))
    assert list(s.replicas("shop")) == ["shop/api/0", "shop/app/0", "shop/app/1", "shop/db/0"]
    s.wait(10)
    assert list(s.replicas("shop")) == ["shop/api/0", "shop/api/1", "shop/db/0"]
    assert s.replicas("shop")["shop/db/0"] == db


@pytest.mark.parametrize("change", [{"cpu": 3}, {"gpu": 1}, {"count": 9}])
def test_nothing_is_stopped_for_a_revision_of_which_only_some_would_fit(change):
    s = ServiceScenario(cluster(2))
    s.launch(web("v1"))
    before = s.replicas("web")
    s.revise(web("v2", **change))
    s.wait(100)
    assert s.replicas("web") == before
    blocked = s.main_reason("web")
    assert (type(blocked), blocked.rollout) == (why.RolloutBlocked, why.Updating(1, outdated=3))
    assert blocked.reason.explanation.startswith("needs")


def test_it_goes_ahead_once_there_is_room():
    s = ServiceScenario(cluster(2))
    s.launch(web("v1", APART, count=2), service("other", cpu=3))
    s.revise(web("v2", APART, count=2, cpu=2))
    assert s.revisions("web") == [0, 0]
    s.scale("other", 0)
    s.wait(10)
    assert s.revisions("web") == [1, 1]


def test_the_old_replica_serves_while_jobs_leave_the_room_that_its_successor_needs():
    s = ServiceScenario(cluster(1))
    s.launch(web("v1", count=1))
    s.submit(job("a", runtime=5), job("b", cpu=2, runtime=10), job("next", runtime=1))
    s.revise(web("v2", count=1, cpu=4))
    s.wait(9)
    assert (s.revisions("web"), s.state("next")) == ([0], "waiting")
    assert s.main_reason("web").reason == why.AwaitsJobsOn("n1")
    s.wait(1)
    assert s.revisions("web") == [1]


def test_fewer_and_larger_replicas_take_the_room_of_those_that_go():
    s = ServiceScenario(cluster(1))
    s.launch(web("v1", count=4))
    s.revise(web("v2", count=2, cpu=2))
    s.wait(20)
    assert s.revisions("web") == [1, 1]


def test_a_new_constraint_restarts_only_the_replicas_that_must_move():
    s = ServiceScenario(cluster(2))
    s.drain("n2")
    s.launch(web("v1", count=2))
    s.drain()
    s.revise(web("v1", rule("web", max=1), count=2))
    assert len(s.starts) == 2
    s.revise(web("v1", APART, count=2))
    s.wait(10)
    assert (len(s.starts), s.nodes("web")) == (3, ["n1", "n2"])


def test_a_hold_pauses_a_rollover():
    s = ServiceScenario(cluster(1))
    s.launch(web("v1"))
    s.revise(web("v2"))
    s.command(Held("web"))
    s.wait(100)
    assert s.revisions("web") == [0, 0, 1]
    assert s.main_reason("web") == why.RevisionHeld(revision=1)
    s.command(Released("web"))
    s.wait(10)
    assert s.revisions("web") == [1, 1, 1]


def test_a_rebuild_between_a_stop_and_its_end_takes_no_second_replica_down():
    s = ServiceScenario(cluster(1, cpu=3))
    s.launch(web("v1", retries=0))
    s.tell(s.revised(web("v2", retries=0)))
    s.tell(s.answer())
    s.rebuild()
    s.tell(s.answer())
    assert len(s.stopping) == 1
    s.confirm()
    s.wait(10)
    assert (s.revisions("web"), len(s.starts)) == ([1, 1, 1], 6)


def test_replicas_leave_a_drained_node_one_at_a_time():
    s = ServiceScenario(cluster(2))
    s.drain("n2")
    s.launch(web("v1", count=2, probed=True))
    s.drain("n1")
    s.rebuild()
    s.wait(100)
    assert s.nodes("web") == ["n1", "n2"]
    s.ready("web/main/1")
    assert s.nodes("web") == ["n2", "n2"]


def test_a_replica_with_nowhere_to_go_stays_until_there_is_somewhere():
    s = ServiceScenario(cluster(3))
    s.drain("n3")
    s.launch(web("v1", APART, count=2))
    s.drain("n1", "n3")
    assert len(s.starts) == 2
    blocked = s.main_reason("web")
    assert (blocked.reason, blocked.rollout.nodes) == (why.NoOtherNode(), ("n1",))
    s.drain("n1")
    assert s.nodes("web") == ["n2", "n3"]


def test_a_replica_moves_where_those_that_need_it_still_have_it():
    nodes = [node("n1"), node("n2", tagged="ssd"), node("n3", cpu=64)]
    s = ServiceScenario(cluster(nodes, groups={"rack": {"r1": ["n1", "n2"], "r2": ["n3"]}}))
    s.drain("n2", "n3")
    s.launch(service("db"))
    s.drain()
    s.launch(service("app", rule("ssd", min=1), rule("db", min=1, scope="rack")))
    s.drain("n1")
    assert s.nodes("db") == ["n2"]


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_predecessor_that_crashes_restarts_only_once_its_abandoned_successor_has_ended(cancelled):
    s = ServiceScenario(cluster(1))
    s.launch(web("v1", count=1))
    s.revise(web("v2", count=1, probed=True))
    old, new = s.running
    s.tell(s.revised(web("v1", count=1)))
    s.tell(Ended(old, State.FAILED, 1))
    s.now += 5
    s.tell()
    assert (list(s.running), list(s.stopping)) == ([new], [new])
    if cancelled:
        s.tell(Cancelled("web"))
    s.confirm()
    s.wait(10)
    assert s.revisions("web") == ([] if cancelled else [2])
