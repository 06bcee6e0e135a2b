"""Commands for services: scale, cancel, hold, release and priority."""

from dataclasses import replace

from builders import cluster, container, job, rule, service
from moorage.model import service_reasons as why
from moorage.model.attempt import State
from moorage.model.job_reasons import OnHold, Preempted
from moorage.model.policy import Policy
from moorage.scheduler.events import Cancelled, Held, Released, Reprioritized
from moorage.scheduler.user_tags import qualify_tags
from service_scenario import ServiceScenario

RACKS = {"rack": {"r1": ["n1", "n2"], "r2": ["n3", "n4"]}}


def test_a_service_grows_whole_or_not_at_all_and_its_old_replicas_are_untouched():
    s = ServiceScenario(cluster(3))
    s.launch(service("web", rule("web", max=0), count=2))
    first = s.replicas("web")
    s.scale("web", 4)
    assert s.replicas("web") == first
    growth = s.main_reason("web")
    assert (type(growth), growth.missing, growth.code) == (why.ScalingUp, 2, "no_placement")
    assert s.scheduler.status("web").parts == {State.RUNNING: 2, State.WAITING: 2}
    s.scale("web", 3)
    assert s.nodes("web") == ["n1", "n2", "n3"]
    assert first.items() < s.replicas("web").items()
    assert s.main_reason("web") == why.ReadyReplicas(3, wanted=3, outdated=0)


def test_new_replicas_reserve_what_jobs_still_hold():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", cpu=2), job("long", cpu=2, runtime=10))
    s.scale("web", 2)
    s.submit(job("next", runtime=1))
    s.wait(20)
    assert (len(s.replicas("web")), s.state("next")) == (2, "waiting")


def test_the_highest_indices_go_first_and_their_room_goes_to_jobs_once_they_have_ended():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=4))
    s.submit(job("sort", cpu=2))
    s.tell(s.scaled("web", 2))
    s.tell(s.answer())
    assert (len(s.stopping), s.state("sort")) == (2, "waiting")
    s.confirm()
    assert (list(s.replicas("web")), s.state("sort")) == (["web/main/0", "web/main/1"], "running")
    assert s.reason("web/main/3") == why.ScaledDown()


def test_the_replica_that_another_service_needs_is_not_dropped():
    for needed in ("n1", "n2", "n3"):
        s = ServiceScenario(cluster(3))
        s.launch(service("db", rule("db", max=0), count=3))
        s.drain(*{"n1", "n2", "n3"} - {needed})
        s.launch(service("app", rule("db", min=1)))
        s.drain()
        s.scale("db", 1)
        assert s.nodes("db") == [needed]
        s.scale("db", 0)
        blocked = s.main_reason("db")
        assert blocked.rollout == why.ScalingDown(surplus=1)
        assert (blocked.code, blocked.reason.container) == ("constraint", "app/main")
        assert blocked.reason.node == needed
        s.command(Cancelled("app"))
        assert s.nodes("db") == []


def test_replicas_that_need_each_other_are_dropped_together():
    s = ServiceScenario(cluster(4, groups=RACKS))
    s.launch(service("web", rule("web", max=0), rule("web", min=1, scope="rack"), count=4))
    s.scale("web", 2)
    assert s.nodes("web") in (["n1", "n2"], ["n3", "n4"])


def test_scaling_down_keeps_a_soft_spread():
    s = ServiceScenario(cluster(2))
    s.launch(service("web", rule("web", max=0, weight=1), count=6))
    s.scale("web", 2)
    assert s.nodes("web") == ["n1", "n2"]


def test_a_service_of_no_replicas_lives_on():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=2))
    s.scale("web", 0)
    s.rebuild()
    assert not s.running
    assert not s.conclusions
    s.scale("web", 1)
    assert s.replicas("web")["web/main/0"].number == 2


def test_a_cancelled_service_concludes_once_it_has_ended_and_is_forgotten():
    s = ServiceScenario(cluster(1))
    s.launch(service("web", count=4), service("late", cpu=4, priority=-1))
    s.tell(Cancelled("web", "was cancelled by ana"))
    assert not s.conclusions
    assert s.main_reason("web") == why.ServiceStopping("was cancelled by ana")
    s.confirm()
    s.solve_until_quiet()
    assert (s.conclusions["web"].state, s.state("late")) == ("cancelled", "running")
    assert (s.scheduler.status("web"), s.scheduler.placement) == (None, {})


def test_cancelling_a_service_that_waits_skips_what_comes_after_it():
    s = ServiceScenario(cluster(1))
    s.launch(service("db", cpu=9), service("web", after="db"))
    s.command(Cancelled("db"))
    assert [each.state for each in s.conclusions.values()] == ["cancelled", "skipped"]


def test_a_held_service_gives_up_its_reservation_and_priority_decides_after_the_release():
    s = ServiceScenario(cluster(1))
    s.launch(job("long", cpu=3, runtime=10))
    s.launch(service("a", cpu=4))
    s.command(Held("a"))
    s.submit(job("small", runtime=1))
    assert (s.state("small"), s.main_reason("a")) == ("running", OnHold())
    s.launch(service("b", cpu=4, priority=1))
    s.command(Released("a"))
    s.command(Reprioritized("a", 2))
    s.wait(10)
    assert (s.state("a"), s.state("b")) == ("running", "waiting")


def test_a_service_that_still_waits_is_placed_as_its_latest_revision():
    s = ServiceScenario(cluster(1))
    s.submit(service("web", cpu=2))
    s.revise(service("web", containers=[container("app", count=3), container("none", count=0)]))
    assert s.revisions("web") == [1, 1, 1]


def test_a_name_in_a_constraint_counts_its_owners_service_and_the_operators_counts_all():
    s = ServiceScenario(cluster(1), constraints=[rule("web", subject="web", max=1)])
    for number, user in enumerate(["ana", "bob", "eve"]):
        web = service("web", rule("web/main", subject="web", max=0), user=user)
        s.launch(replace(qualify_tags(web, own=()), name=f"{number}:web"))
    assert [s.state(f"{number}:web") for number in range(3)] == ["running", "running", "waiting"]
    s.command(Cancelled("2:web"))
    s.command(Cancelled("1:web"))
    s.scale("0:web", 2)
    assert "ana's web/main" in s.main_reason("0:web").reason.explanation


def preempting(nodes):
    return ServiceScenario(cluster(nodes), policy=replace(Policy(), preemption=True))


def test_a_service_stops_the_fewest_jobs_and_none_if_it_would_not_fit():
    s = preempting(3)
    s.submit(job("small", array=range(4), preemptible=True))
    s.submit(job("large", cpu=3, preemptible=True), job("tiny", preemptible=True))
    s.submit(job("firm", cpu=4))
    s.launch(service("huge", cpu=4, count=3))
    assert not s.records
    s.command(Cancelled("huge"))
    s.launch(service("web", cpu=3))
    assert [r.attempt.name for r in s.records] == ["huge", "large"]
    assert s.state("web") == "running"


def test_scaling_and_rollover_preempt_too():
    s = preempting(1)
    s.launch(service("web"))
    s.submit(job("sweep", array=range(3), preemptible=True))
    s.scale("web", 2)
    assert [record.reason for record in s.records] == [Preempted(by="web")]
    s.revise(service("web", count=2, cpu=2))
    s.wait(10)
    assert (s.revisions("web"), s.nodes("sweep")) == ([2, 2], [])
