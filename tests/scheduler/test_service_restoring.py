"""A new scheduler takes services over from their records."""

from builders import cluster, job, node, rule, service
from moorage.model import service_reasons as why
from moorage.scheduler.events import Cancelled
from service_scenario import ServiceScenario


def test_running_replicas_retake_their_room_and_their_tags():
    s = ServiceScenario(cluster(2))
    s.launch(service("web", rule("noisy", max=0), cpu=3))
    s.rebuild()
    assert (len(s.starts), s.solving) == (1, None)
    s.submit(job("wide", cpu=2, count=3), job("loud", tagged="noisy"))
    assert s.state("wide") == "waiting"
    assert s.nodes("loud") not in ([], s.nodes("web"))


def test_after_a_reboot_replicas_come_back_before_jobs_and_use_no_retry():
    s = ServiceScenario(cluster(2))
    s.launch(service("web", rule("web", min=1), count=2, cpu=2, retries=0))
    s.submit(job("wide", cpu=4, count=2))
    nodes = s.nodes("web")
    s.rebuild(reboot=True)
    s.wait(1)
    assert (s.nodes("web"), s.state("wide")) == (nodes, "waiting")


def test_quick_ends_are_counted_on_and_a_failure_is_carried_through():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=2, retries=1))
    s.crash("web/main/0")
    s.rebuild()
    s.confirm()
    s.confirm = lambda: None
    s.crash("web/main/0")
    s.stopping.clear()
    s.rebuild()
    del s.confirm
    s.confirm()
    ending = s.conclusions["web"]
    assert (ending.state, ending.exit_code) == ("failed", 1)
    assert ending.reason == why.ServiceFailed(why.Crashed("exited with 1", 2), "web/main/0")


def test_nothing_of_a_cancelled_service_starts_again():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=2))
    s.crash("web/main/0")
    s.tell(Cancelled("web"))
    s.rebuild()
    s.confirm()
    assert (len(s.starts), s.conclusions["web"].state) == (2, "cancelled")


def test_a_scale_that_was_stored_is_carried_out():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=2))
    for count in (4, 1):
        s.tell(s.scaled("web", count))
        s.rebuild()
        s.wait(1)
        assert len(s.replicas("web")) == count


def test_a_replica_that_was_dropped_while_it_was_down_stays_away():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=2))
    s.crash("web/main/0")
    s.scale("web", 1)
    s.rebuild()
    s.wait(1)
    assert (list(s.replicas("web")), len(s.starts)) == (["web/main/1"], 2)


def test_a_replica_moves_off_a_node_that_the_cluster_no_longer_has():
    s = ServiceScenario(cluster(2))
    s.launch(service("web", rule("web", max=0, weight=1), count=2))
    s.rebuild(cluster=cluster([node("n1")]))
    s.wait(1)
    assert s.nodes("web") == ["n1", "n1"]


def test_a_node_that_comes_back_smaller_gets_only_the_replicas_that_it_holds():
    s = ServiceScenario(cluster(2))
    s.drain("n2")
    s.launch(service("web", count=2, cpu=2))
    s.drain()
    s.rebuild(reboot=True, cluster=cluster(2, cpu=2))
    s.wait(1)
    assert sorted(s.nodes("web")) == ["n1", "n2"]


def test_a_replica_waits_if_its_node_comes_back_without_gpus():
    s = ServiceScenario(cluster(1, gpu=1))
    s.launch(service("web", gpu=1))
    s.rebuild(reboot=True, cluster=cluster(1))
    s.wait(1)
    assert len(s.starts) == 1
    s.rebuild(cluster=cluster(1, gpu=1))
    s.wait(1)
    assert s.nodes("web") == ["n1"]


def test_replicas_that_need_each_other_return_together_when_their_node_opens_again():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", rule("web", min=1), count=2))
    s.drain("n1")
    s.rebuild(reboot=True)
    s.rebuild()
    s.wait(100)
    first = s.main_reason("web")
    assert (first.name, type(first.reason), first.reason.node) == (
        "web/main/0",
        why.Displaced,
        "n1",
    )
    s.drain()
    assert s.nodes("web") == ["n1", "n1"]
