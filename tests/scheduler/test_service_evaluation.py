"""Evaluations: stale proposals, reservations, and what makes the solver try again."""

from builders import cluster, job, node, rule, service
from moorage.model import service_reasons as why
from moorage.model.attempt import State
from moorage.model.job_reasons import ServicesHoldRoom
from scenario import Scenario


def test_a_stale_proposal_is_solved_again():
    s = Scenario(cluster(2, cpu=4))
    s.submit(service("db", count=2, cpu=3))
    s.submit(job("sort", cpu=2, time_limit=60))  # starts while the solver is still thinking
    s.finish_solving()
    assert s.state("db") == "waiting"
    assert s.solving.cause == why.Evaluate("stale")
    s.advance(60)
    s.finish_solving()
    assert s.nodes("db") == ["n1", "n2"]


def test_the_second_cycle_takes_other_nodes_if_some_are_free():
    s = Scenario(cluster(2, cpu=4))
    s.submit(service("db", cpu=3))
    stale = s.answer()
    (taken,) = stale.proposal.now["db"]["main"]
    s.submit(job("a", cpu=4), job("b", cpu=4))
    s.end("b" if taken == 0 else "a")
    s.tell(stale)
    s.finish_solving()
    assert s.nodes("db") == [f"n{2 - taken}"]


def test_a_reservation_and_the_jobs_around_it_name_each_other():
    s = Scenario(cluster(1, cpu=4))
    s.submit(job("first", cpu=2, time_limit=10), service("db", cpu=3))
    s.solve_until_quiet()
    s.submit(job("late", cpu=1))
    assert s.details("db")[1:] == [why.JobsOnReservedNodes(("first",))]
    assert ServicesHoldRoom(("db",)) in s.details("late")


def test_a_service_that_lost_to_jobs_has_its_nodes_reserved():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("db", cpu=3))
    s.submit(job("stream", array=range(100), time_limit=10))
    s.solve_until_quiet()
    assert s.reason("db") == why.NodesReserved(("n1",))
    s.advance(10)
    assert s.started("db/main/0") == [10]
    assert len(s.nodes("stream")) == 1
    assert s.cycles == 2


def test_a_late_service_reserves_the_nodes_that_drain_first():
    s = Scenario(cluster(3, cpu=4))
    s.submit(job("endless", cpu=4), job("long", cpu=4, time_limit=900))
    s.submit(job("short", cpu=4, time_limit=30), job("more", array=range(9), time_limit=999))
    s.submit(service("db", cpu=4))
    s.finish_solving()
    s.advance(30)
    assert s.nodes("db") == ["n3"]


def test_reserved_services_start_apart_unless_an_affinity_ties_them():
    s = Scenario(cluster([node("a", cpu=2, gpu=1), node("b", cpu=3)]))
    s.submit(job("slow", cpu=2, gpu=1, time_limit=90), job("quick", cpu=3, time_limit=10))
    tied = service("tied", rule("model", min=1, scope="rack"))
    s.submit(service("model", cpu=2, gpu=1), service("alone", cpu=2), tied)
    s.solve_until_quiet()
    s.advance(90)
    assert [s.started(f"{name}/main/0") for name in ("alone", "tied")] == [[10], [90]]


def test_a_reservation_keeps_forbidden_tags_away_too():
    s = Scenario(cluster(1, cpu=8))
    s.submit(job("scan", array=range(50), cpu=3, tagged="noisy", time_limit=10))
    s.submit(service("db", rule("noisy", max=0)))
    s.finish_solving()
    s.advance(10)
    assert (s.state("db"), s.nodes("scan")) == ("running", [])


def test_services_that_arrive_during_a_cycle_are_placed_together_in_the_next():
    s = Scenario(cluster(2))
    s.submit(service("first"))
    s.submit(service("x", rule("y", min=1)))
    s.submit(service("y", rule("x", min=1)))
    s.solve_until_quiet()
    assert s.nodes("x") == s.nodes("y") != []
    assert s.cycles == 2


def test_a_newcomer_stays_off_the_nodes_of_a_service_that_forbids_it():
    s = Scenario(cluster(2))
    s.submit(service("picky", rule("t", max=0)))
    s.finish_solving()
    s.submit(service("newcomer", count=3, tagged="t"))
    s.finish_solving()
    assert len(s.nodes("newcomer")) == 3
    assert not set(s.nodes("newcomer")) & set(s.nodes("picky"))


def test_a_service_without_room_is_tried_again_when_another_goes():
    s = Scenario(cluster(1, cpu=4))
    s.submit(service("old", cpu=3, retries=0))
    s.finish_solving()
    s.submit(service("new", cpu=3))
    s.finish_solving()
    assert s.state("new") == "waiting"
    s.end("old/main/0", State.FAILED)
    s.finish_solving()
    assert s.state("new") == "running"


def test_a_service_that_wants_a_job_is_tried_again_when_that_starts():
    s = Scenario(cluster(2))
    s.submit(service("sidecar", rule("trainer", min=1)))
    s.finish_solving()
    s.submit(job("train", tagged="trainer"))
    s.finish_solving()
    assert s.nodes("sidecar") == s.nodes("train")
