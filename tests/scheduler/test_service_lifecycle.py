"""The states that a replica goes through, and the requests by which it gets its node."""

from builders import cluster, rule, service
from moorage.model import service_reasons as why
from moorage.report.reasons import _TEMPLATES, describe
from moorage.scheduler.services.replicas import TRANSITIONS, ReplicaState
from service_scenario import ServiceScenario


def states(s, name):
    return " ".join(each.after for each in s.scheduler.story(name))


def test_every_state_is_in_the_table_and_leads_to_removal():
    assert set(TRANSITIONS) == set(ReplicaState)
    assert [state for state, after in TRANSITIONS.items() if not after] == [ReplicaState.REMOVED]
    assert all(ReplicaState.REMOVED in after for after in TRANSITIONS.values() if after)


def test_the_log_tells_of_a_crash_a_failover_and_a_scale_down():
    s = ServiceScenario(cluster(2))
    s.launch(service("web"))
    s.crash("web/main/0")
    s.wait(1)
    assert states(s, "web") == "starting ready down starting ready"
    s.take_down(*s.nodes("web"))
    s.wait(60)
    assert states(s, "web").endswith("ready lost displaced assigned starting ready")
    s.scale("web", 0)
    assert states(s, "web").endswith("ready terminating removed")
    assert s.scheduler.story("web/main/0")[-2].cause == why.ScaledDown()


def test_a_drain_stops_a_replica_and_starts_the_same_one_elsewhere():
    s = ServiceScenario(cluster(2))
    s.launch(service("web"))
    s.drain(*s.nodes("web"))
    assert states(s, "web") == "starting ready stopping down starting ready"


def test_a_proposal_for_an_earlier_count_is_not_applied_to_a_later_one():
    s = ServiceScenario(cluster(4))
    s.launch(service("web", rule("web", max=0)))
    s.tell(s.scaled("web", 9))
    stale = s.answer()
    s.tell(s.scaled("web", 3))
    s.tell(stale)
    assert s.main_reason("web") == why.ScalingUp(why.BeingPlaced(), missing=2)
    s.solve_until_quiet()
    assert len(s.replicas("web")) == 3


def test_a_replica_restarts_once_if_its_retries_are_cut_and_restored_during_its_back_off():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", retries=5))
    s.crash("web/main/0")
    s.tell(s.revised(service("web", cpu=9, retries=0)), s.revised(service("web", retries=5)))
    s.wait(1)
    assert len(s.starts) == 2


def test_every_reason_has_a_wording():
    kinds = [each for name, each in vars(why).items() if not name.startswith("_")]
    own = {k for k in kinds if getattr(k, "__module__", "") == why.__name__} - {why.RolloutKind}
    assert own <= set(_TEMPLATES)
    blocked = why.RolloutBlocked(why.NoRoom("n1", "web/main"), why.Updating(2, outdated=1))
    assert describe(blocked) == (
        "keeps 1 old replica, as revision 2 cannot be placed: n1 has no room for web/main"
    )
