import pytest

from builders import cluster, job, node, rule, service
from moorage.model.work import OWN_MEMBERS
from scenario import Scenario

RACKS = {"rack": {"a": ["n1", "n2"], "b": ["n3", "n4"]}}


def in_one_rack(name, count, **options):
    return job(name, count=count, rules=[rule(OWN_MEMBERS, min=count - 1, scope="rack")], **options)


def test_a_gang_waits_for_a_whole_rack_and_reserves_it():
    s = Scenario(cluster(4, cpu=1, groups=RACKS))
    s.submit(*(job(f"j{n}", time_limit=limit) for n, limit in enumerate([99, 5, 5, 20])))
    s.advance(5)
    s.submit(in_one_rack("train", 2, time_limit=10), job("long", array=[0, 1], time_limit=50))
    assert (s.state("train"), s.nodes("long")) == ("waiting", ["n2"])
    s.advance(15)
    assert s.nodes("train") == ["n3", "n4"]


@pytest.mark.parametrize("weight", [None, 1])
def test_a_gang_finds_the_one_rack_that_holds_it(weight):
    names = [f"n{number}" for number in range(1, 41)]
    racks = {"a": names[:12], "b": names[12:24], "c": names[24:]}
    s = Scenario(cluster(40, cpu=1, groups={"rack": racks}))
    s.submit(job("mpi", count=16, rules=[rule(OWN_MEMBERS, min=15, scope="rack", weight=weight)]))
    s.submit(in_one_rack("next", 12), in_one_rack("large", 17))
    assert (s.nodes("mpi"), s.state("next")) == (racks["c"], "running")
    assert (s.reason("large").members, s.reason("large").fit) == (17, 0)


def test_each_index_of_an_array_is_a_gang_of_its_own():
    s = Scenario(cluster(4, cpu=3, groups=RACKS))
    s.submit(in_one_rack("train", 4, array=range(3)))
    racks = [{node in RACKS["rack"]["a"] for node in s.nodes(f"train[{n}]")} for n in range(3)]
    assert sorted(map(sorted, racks)) == [[], [False], [True]]


def test_a_running_gang_binds_jobs_and_services_that_come_later():
    s = Scenario(cluster(2, cpu=4))
    s.submit(job("quiet", rules=[rule("noisy", max=0)], runtime=9), job("scan", tagged="noisy"))
    s.submit(service("db", tagged="noisy"))
    s.solve_until_quiet()
    assert s.nodes("scan") == s.nodes("db") != s.nodes("quiet")


def test_a_soft_constraint_chooses_nodes_and_never_waits():
    s = Scenario(cluster([node("plain", cpu=1), node("fast", cpu=1, tagged="ssd")]))
    s.submit(job("io", array=[0, 1], rules=[rule("ssd", min=1, weight=1)]))
    assert (s.nodes("io[0]"), s.nodes("io[1]")) == (["fast"], ["plain"])


def test_a_gang_that_its_constraints_rule_out_blocks_nobody_and_says_why():
    s = Scenario(cluster(2, cpu=4), "fcfs")
    s.submit(job("apart", count=3, rules=[rule(OWN_MEMBERS, max=0)]), job("next"))
    assert s.state("next") == "running"
    assert s.reason("apart").term.target == {OWN_MEMBERS}
