from builders import any_of, cluster, job, node, rule, service, term
from moorage.model import job_reasons as why
from scenario import Scenario


def blocked_cluster(preset):
    s = Scenario(cluster(1, cpu=4), preset)
    s.submit(job("first", cpu=2, time_limit=100), job("wide", cpu=4, time_limit=100))
    return s


def test_a_short_job_backfills_past_a_blocked_one():
    s = blocked_cluster("easy")
    s.submit(job("long", time_limit=101), job("short", time_limit=100))
    assert (s.state("long"), s.state("short")) == ("waiting", "running")
    assert s.cause("short") == why.Backfilled("wide", "in_time")
    assert s.reason("long") == why.QueuedBehind("wide")
    s.advance(100)
    assert s.started("wide") == [100]


def test_a_job_that_ends_just_in_time_backfills_whatever_floats_make_of_it():
    s = Scenario(cluster(1, cpu=2))
    s.submit(job("first", time_limit=0.3), job("wide", cpu=2))
    s.advance(0.1)
    s.submit(job("short", time_limit=0.2))
    assert s.state("short") == "running"


def test_fcfs_lets_nothing_pass():
    s = blocked_cluster("fcfs")
    s.submit(job("short", time_limit=1))
    s.advance(300)
    assert s.started("short") == [200]


def test_a_job_without_a_limit_takes_only_what_the_blocked_job_will_not_need():
    s = Scenario(cluster(1, cpu=4, gpu=1))
    s.submit(job("train", gpu=1, time_limit=60), job("next", cpu=2, gpu=1, time_limit=60))
    s.submit(job("large", cpu=3), job("small", cpu=2))
    assert (s.state("large"), s.state("small")) == ("waiting", "running")
    assert s.cause("small") == why.Backfilled("next", "spare")


def test_a_stream_of_jobs_without_limits_cannot_starve_a_wide_one():
    s = Scenario(cluster(2, cpu=2))
    s.submit(*(job(f"j{n}", runtime=10 + n) for n in range(4)))
    s.submit(job("wide", cpu=2, runtime=1), job("stream", array=range(100), runtime=7))
    s.advance(20)
    assert s.started("wide") == [11]


def test_short_jobs_use_the_reserved_nodes_and_leave_the_rest_to_long_ones():
    s = Scenario(cluster([node("small", cpu=1), node("large", cpu=4)]))
    s.submit(job("first", cpu=3, time_limit=100), job("wide", cpu=4, time_limit=100))
    s.submit(job("short", time_limit=10), job("long", time_limit=1000))
    assert (s.nodes("short"), s.nodes("long")) == (["large"], ["small"])


def test_of_two_gangs_one_runs_whole_and_the_other_holds_nothing():
    s = Scenario(cluster(4, cpu=8))
    s.submit(job("a", count=4, cpu=5, time_limit=9), job("b", count=4, cpu=5, time_limit=9))
    assert (s.nodes("a"), s.nodes("b")) == (["n1", "n2", "n3", "n4"], [])


def test_a_higher_priority_goes_first():
    s = Scenario(cluster(1, cpu=1))
    s.submit(job("plain", runtime=5), job("urgent", runtime=5, priority=1))
    assert s.state("urgent") == "running"


def test_jobs_keep_off_gpu_nodes_while_others_have_room():
    s = Scenario(cluster([node("gpu", cpu=2, gpu=1), node("plain", cpu=2)]))
    s.submit(job("a", cpu=2), job("b", cpu=2, gpu=1))
    assert (s.nodes("a"), s.nodes("b")) == (["plain"], ["gpu"])


def test_a_job_too_large_for_the_cluster_is_skipped_and_says_what_is_short():
    s = Scenario(cluster([node("a", cpu=8, memory=4), node("b", cpu=2, memory=16)]), "fcfs")
    s.submit(
        job("memory", memory=17),
        job("gpu", gpu=1),
        job("both", cpu=4, memory=8),
        job("gang", count=6, cpu=2),
        job("fine"),
    )
    assert s.state("fine") == "running"
    gi, anywhere = 2**30, why.NodeFilter()
    needs, most = ("memory", 17 * gi), ("memory", 16 * gi)
    assert s.reason("memory") == why.NodesTooSmall(needs, most, "b", anywhere)
    assert s.reason("gpu") == why.UnknownResource(("gpu", 1000))
    assert s.reason("both") == why.TooFewFit((("cpu", 4000), ("memory", 8 * gi)), 1, 0, anywhere)
    assert s.reason("gang") == why.TooFewFit((("cpu", 2000),), 6, 5, anywhere)


def test_a_job_that_cannot_fit_beside_the_services_blocks_nobody():
    s = Scenario(cluster(1, cpu=4), "fcfs")
    s.submit(service("db", cpu=2))
    s.finish_solving()
    s.submit(job("wide", cpu=3), job("narrow", runtime=5))
    s.advance(5)
    assert (s.state("wide"), s.state("narrow")) == ("waiting", "succeeded")
    assert s.scheduler.settled
    s.shut_down()
    assert s.state("wide") == "skipped"
    assert (s.reason("wide").most, s.reason("wide").where.beside_services) == (("cpu", 2000), True)


def test_jobs_obey_the_hard_maxima_of_what_runs():
    racks = {"rack": {"r1": ["n1", "n2"], "r2": ["n3"]}}
    s = Scenario(cluster(3, cpu=2, groups=racks))
    s.submit(service("db", rule("noisy", max=1, scope="rack"), rule("db", max=0), count=3))
    s.finish_solving()
    s.submit(job("scan", array=range(3), tagged="noisy", runtime=10))
    assert s.nodes("scan") == ["n1", "n3"]
    s.submit(job("gang", count=3, tagged="noisy"))
    assert s.reason("gang") == why.TagsForbidden(("db/main",), ("noisy",))
    s.advance(10)
    assert s.started("scan[2]") == [10]


def test_a_soft_maximum_or_one_with_an_alternative_does_not_hold_jobs_back():
    s = Scenario(cluster([node("n1", tagged="ssd")]))
    either = any_of([term("noisy", max=0)], [term("ssd", min=1)])
    s.submit(service("db", either, rule("noisy", max=0, weight=1)))
    s.finish_solving()
    s.submit(job("scan", tagged="noisy"))
    assert s.state("scan") == "running"
