"""On a cluster that others use too."""

from builders import cluster, job, resources, service
from moorage.model import job_reasons as why
from moorage.scheduler.events import ExternalLoadChanged, Refused
from scenario import Scenario


def others(**cores):
    return ExternalLoadChanged({node: resources(cpu) for node, cpu in cores.items()})


def test_a_job_waits_for_other_peoples_work_and_blocks_nobody():
    s = Scenario(cluster(1, cpu=4))
    s.tell(others(n1=3))
    s.submit(job("large", cpu=2), job("small", runtime=10))
    s.advance(10)
    assert (s.state("small"), s.scheduler.settled) == ("succeeded", False)
    assert s.reason("large") == why.OthersHoldRoom()
    s.tell(others())
    assert s.state("large") == "running"


def test_what_never_leaves_is_not_waited_for():
    s = Scenario(cluster(2, cpu=4))
    s.tell(
        ExternalLoadChanged({"n2": resources(1)}, {"n1": resources(1)}, barred=frozenset({"n2"}))
    )
    s.submit(job("whole", cpu=4))
    assert (s.state("whole"), s.scheduler.settled) == ("waiting", True)


def test_a_service_that_is_kept_out_holds_up_the_end_only_while_a_job_waits():
    s = Scenario(cluster(1, cpu=4))
    s.tell(others(n1=3))
    s.submit(service("db", cpu=2))
    s.solve_until_quiet()
    assert (s.scheduler.is_serving, s.scheduler.settled) == (True, True)
    s.submit(job("client", after="db"))
    assert not s.scheduler.settled
    s.tell(others())
    s.solve_until_quiet()
    assert s.state("client") == "running"


def test_a_refused_job_keeps_its_turn_and_leaves_no_record():
    s = Scenario(cluster(1, cpu=1))
    s.submit(job("first"), job("second"))
    (attempt,) = s.running
    s.refuse("first", ExternalLoadChanged({}, full=frozenset({"n1"})))
    s.tell(others(), Refused(attempt))  # Any event may come twice.
    assert [(a.name, a.number) for a in s.running.values()] == [("first", 1)]
    assert not s.records


def test_a_refused_replica_alone_is_placed_anew():
    s = Scenario(cluster(3, cpu=1))
    s.submit(service("web", count=2))
    s.solve_until_quiet()
    (taken,) = s.nodes("web/main/0")
    s.refuse("web/main/0", others(**{taken: 1}))
    s.solve_until_quiet()
    assert s.nodes("web") == sorted({"n1", "n2", "n3"} - {taken})
    assert sorted(s.scheduler.placement["web"]["main"]) == s.nodes("web")
    assert (len(s.starts), s.records) == (3, [])
