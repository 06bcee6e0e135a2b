"""Orders, reservations, limits and partitions, as stories."""

from dataclasses import replace

import pytest

from builders import cluster, job, node, rule, service
from moorage.model import job_reasons as why
from moorage.model.cluster import Partition
from moorage.model.policy import STOCK_SLURM, JobClass, Policy, Scoring, with_preset
from moorage.model.queue_policy import (
    DAY,
    HOUR,
    Accounts,
    BackfillOrder,
    Limit,
    Multifactor,
    PriorityWeights,
    QueuePolicy,
    Scan,
)
from scenario import Scenario

TWO_PARTITIONS = {"left": ["n1", "n2"], "right": ["n3", "n4"]}


def queue(nodes, **settings):
    return Scenario(nodes, policy=Policy(QueuePolicy(**settings)))


def slurm(nodes, order=None, scan=None, **rest):
    settings = replace(STOCK_SLURM, order=order or Multifactor(), scan=scan or Scan())
    return Scenario(nodes, policy=Policy(settings, **rest))


def first_of(s, *names):
    return min((name for name in names if s.started(name)), key=lambda name: s.started(name)[0])


@pytest.mark.parametrize(("preset", "winner"), [("easy", "more"), ("efficiency", "first")])
def test_of_two_equal_jobs_the_user_with_nothing_running_goes_first(preset, winner):
    s = Scenario(cluster(1, cpu=8), preset)
    s.submit(job("long", user="ana", time_limit=DAY), job("rest", cpu=7, time_limit=HOUR))
    s.submit(job("more", user="ana", cpu=4, time_limit=HOUR))
    s.advance(60)
    s.submit(job("first", user="bo", cpu=4, time_limit=HOUR))
    s.advance(3 * HOUR)
    assert first_of(s, "more", "first") == winner


@pytest.mark.parametrize(("preset", "start"), [("easy", 5 * HOUR), ("efficiency", HOUR)])
def test_a_first_job_moves_ahead_of_a_backlog(preset, start):
    s = Scenario(cluster(1, cpu=8), preset)
    s.submit(job("backlog", user="ana", array=range(40), time_limit=HOUR))
    s.advance(60)
    s.submit(job("first", user="bo", time_limit=HOUR))
    s.advance(DAY)
    assert s.started("first") == [start]


@pytest.mark.parametrize("weights", [None, {"utilization": 1, "first_job": 9, "started_jobs": 9}])
def test_the_efficiency_policy_starves_no_wide_job(weights):
    scoring = Scoring(weights=weights) if weights else Scoring()
    policy = with_preset(Policy(scoring=scoring), "efficiency")
    s = Scenario(cluster(1, cpu=8), policy=policy)
    s.submit(job("endless", user="ana", cpu=1, time_limit=9 * DAY))
    s.submit(job("early", cpu=2, time_limit=2 * HOUR))
    s.submit(job("wide", user="ana", cpu=7, time_limit=DAY))
    for hour in range(96):
        s.submit(job(f"small{hour}", user=f"new{hour}", cpu=2, time_limit=2 * HOUR))
        s.advance(HOUR)
    assert s.started("wide")[0] <= policy.queue.starvation + 2 * HOUR


def test_the_class_is_the_scores_own():
    scoring = Scoring(job_class=JobClass(names=("urgent*",)))
    s = Scenario(
        cluster(1, cpu=1),
        policy=Policy(QueuePolicy(order=PriorityWeights(in_class=1)), scoring=scoring),
    )
    s.submit(job("usual", runtime=10), job("urgent-fix", runtime=10))
    assert s.state("urgent-fix") == "running"


def test_fair_share_counts_gpus_as_well_as_cores():
    s = queue(cluster(1, cpu=8, gpu=2), order=PriorityWeights(fair_share=1))
    s.submit(
        job("train", user="ana", gpu=2, runtime=100), job("sum", user="bo", cpu=4, runtime=100)
    )
    s.submit(job("anas", user="ana", cpu=8, runtime=9), job("bos", user="bo", cpu=8, runtime=9))
    s.advance(200)
    assert first_of(s, "anas", "bos") == "bos"


@pytest.mark.parametrize(("half_life", "winner"), [(10 * DAY, "bos"), (HOUR, "anas")])
def test_old_use_is_forgotten(half_life, winner):
    s = queue(cluster(1, cpu=1), order=PriorityWeights(fair_share=1), half_life=half_life)
    s.submit(job("old", user="ana", runtime=DAY))
    s.advance(3 * DAY)
    s.submit(job("new", user="bo", runtime=HOUR))
    s.submit(job("bos", user="bo", runtime=9), job("anas", user="ana", runtime=9))
    s.advance(DAY)
    assert first_of(s, "anas", "bos") == winner


def test_shares_divide_the_machine():
    accounts = Accounts(user_shares={("ana", ""): 3})
    s = Scenario(
        cluster(1, cpu=1),
        policy=Policy(QueuePolicy(order=PriorityWeights(fair_share=9)), accounts=accounts),
    )
    s.submit(*(job(user, user=user, array=range(40), runtime=10) for user in ("ana", "bo")))
    s.advance(399)
    assert [start.attempt.user for _, start in s.starts].count("ana") == 30


def test_a_starving_job_passes_no_higher_priority():
    s = queue(cluster(1, cpu=1), order=PriorityWeights(estimate=-9), starvation=50)
    s.submit(job("busy", time_limit=100))
    s.submit(job("long", time_limit=900), job("urgent", time_limit=900, priority=1))
    s.advance(90)
    s.submit(job("short", time_limit=1))
    s.advance(2000)
    assert [start.attempt.name for _, start in s.starts] == ["busy", "urgent", "long", "short"]


@pytest.mark.parametrize(("preset", "start"), [("easy", 0), ("conservative", 300)])
def test_conservative_backfilling_delays_no_job_at_all(preset, start):
    s = Scenario(cluster(4, cpu=1), preset)
    s.submit(job("a", count=3, time_limit=100))
    s.submit(job("b", count=2, time_limit=100), job("c", count=4, time_limit=100))
    s.submit(job("late", time_limit=250), job("brief", time_limit=50))
    s.advance(1000)
    assert s.started("late") == [start]
    if preset == "conservative":
        assert s.cause("brief") == why.Backfilled("b", "around")


def test_the_shortest_may_be_backfilled_first():
    s = queue(cluster(1, cpu=2), backfill_order=BackfillOrder.SHORTEST)
    s.submit(
        job("a", time_limit=100),
        job("wide", cpu=2),
        job("b", time_limit=90),
        job("c", time_limit=5),
    )
    assert (s.state("b"), s.state("c")) == ("waiting", "running")


def test_a_job_at_its_users_limit_blocks_nobody():
    policy = Policy(with_preset(Policy(), "fcfs").queue, limits=(Limit(resources={"gpu": 2000}),))
    s = Scenario(cluster(1, cpu=8, gpu=4), policy=policy)
    s.submit(job("a", user="ana", gpu=2), job("b", user="ana", gpu=1))
    s.submit(job("c", user="bo", gpu=1), job("d", user="ana"), job("e", user="bo", gpu=3))
    assert [s.state(name) for name in "abcde"] == [
        "running",
        "waiting",
        "running",
        "running",
        "skipped",
    ]
    assert (type(s.reason("b")), s.reason("b").limit.resources) == (why.AtLimit, {"gpu": 2000})
    assert (s.reason("e").needs, s.reason("e").most) == (("gpu", 3000), ("gpu", 2000))
    s.end("a")
    assert s.state("b") == "running"


def test_an_accounts_limit_is_shared_by_all_beneath_it():
    limits = (Limit(account="science", each_user=False, running=1),)
    policy = Policy(limits=limits, accounts=Accounts(parents={"physics": "science"}))
    s = Scenario(cluster(1), policy=policy)
    s.submit(job("a", user="ana", account="physics"), job("b", user="bo", account="science"))
    s.submit(job("c", user="bo", account="arts"))
    assert [s.state(name) for name in "abc"] == ["running", "waiting", "running"]


@pytest.mark.parametrize("preset", ["fcfs", "easy", "slurm"])
def test_a_blocked_job_holds_up_its_own_partition_only(preset):
    s = Scenario(cluster(4, cpu=1, partitions=TWO_PARTITIONS), preset)
    s.submit(job("a", partition="left", time_limit=100))
    s.submit(job("wide", partition="left", count=2), job("b", partition="left"))
    s.submit(job("c", partition="right"))
    assert (s.state("b"), s.nodes("c")) == ("waiting", ["n3"])


def test_each_partition_has_a_reservation_of_its_own():
    s = Scenario(cluster(4, cpu=1, partitions=TWO_PARTITIONS))
    s.submit(
        job("a", partition="left", time_limit=DAY), job("b", partition="right", time_limit=100)
    )
    s.submit(job("left", partition="left", count=2), job("right", partition="right", count=2))
    s.submit(job("thief", partition="right", time_limit=500))
    s.advance(100)
    assert (s.state("right"), s.state("thief")) == ("running", "waiting")


def test_a_job_too_large_for_its_partition_is_told_so():
    s = Scenario(cluster([node("n1", 2), node("n2", 8)], partitions={"small": ["n1"]}))
    s.submit(job("a", partition="small", cpu=4))
    assert s.reason("a") == why.NodesTooSmall(
        ("cpu", 4000), ("cpu", 2000), "n1", why.NodeFilter(partition="small")
    )


def test_a_gang_with_constraints_stays_in_its_partition_and_is_not_starved():
    s = Scenario(cluster(4, cpu=2, partitions=TWO_PARTITIONS), "conservative")
    s.submit(service("db", cpu=0.5, tagged="db"))
    s.finish_solving()
    s.submit(job("a", partition="right", cpu=2, time_limit=100))
    apart = [rule("its own members", max=0)]
    s.submit(job("gang", partition="right", count=2, rules=apart))
    s.submit(job("thief", partition="right", cpu=2, time_limit=500))
    s.advance(100)
    assert s.nodes("gang") == ["n3", "n4"]


def test_a_higher_tier_goes_first():
    parts = {"usual": Partition(("n1",)), "debug": Partition(("n1",), tier=1)}
    s = slurm(replace(cluster(1, cpu=1), partitions=parts))
    s.submit(job("a", partition="usual"), job("b", partition="debug"))
    assert s.state("b") == "running"


def test_slurm_backfills_only_now_and_then():
    s = slurm(cluster(2, cpu=1))
    s.submit(job("a", time_limit=100), job("wide", count=2))
    s.advance(10)
    s.submit(job("brief", time_limit=5))
    s.advance(50)
    assert s.started("brief") == [30]


@pytest.mark.parametrize(("window", "state"), [(DAY, "waiting"), (50, "running")])
def test_slurm_reserves_whole_nodes_within_its_window(window, state):
    s = slurm(cluster(2, cpu=4), scan=Scan(window=window))
    s.submit(
        job("full", cpu=4, time_limit=DAY),
        job("a", cpu=3, time_limit=100),
        job("blocked", cpu=2, time_limit=900),
        job("small", time_limit=500),
    )
    assert s.state("small") == state


@pytest.mark.parametrize(
    ("scan", "state"),
    [(Scan(), "running"), (Scan(jobs=2), "waiting"), (Scan(jobs_per_user=2), "waiting")],
)
def test_slurm_looks_only_so_far_down_the_queue(scan, state):
    s = slurm(cluster(2, cpu=1), scan=scan)
    wide = job("wide", array=range(2), count=2, time_limit=9)
    s.submit(job("a", time_limit=100), wide, job("brief", time_limit=5))
    assert s.state("brief") == state


@pytest.mark.parametrize(("max_age", "winner"), [(1000, "wide"), (500, "old"), (50, "wide")])
def test_slurms_age_counts_up_to_its_maximum(max_age, winner):
    s = slurm(cluster(1, cpu=4), Multifactor(age=1000, job_size=1000, max_age=max_age))
    s.submit(job("busy", cpu=4, runtime=500))
    s.submit(job("old", cpu=2, runtime=9))
    s.advance(400)
    s.submit(job("wide", cpu=4, runtime=9))
    s.advance(200)
    assert first_of(s, "old", "wide") == winner


@pytest.mark.parametrize("fair_tree", [True, False])
def test_slurm_charges_a_user_for_the_account(fair_tree):
    s = slurm(cluster(1, cpu=1), Multifactor(fair_share=1000, fair_tree=fair_tree, period=1))
    s.submit(job("little", user="cy", account="arts", runtime=10))
    s.submit(job("much", user="ana", account="science", runtime=100))
    s.advance(20)
    s.submit(job("bos", user="bo", account="science", runtime=9))
    s.submit(job("cys", user="cy", account="arts", runtime=9))
    s.advance(200)
    assert first_of(s, "bos", "cys") == "cys"


def test_slurm_weighs_the_qos():
    s = slurm(cluster(1, cpu=1), Multifactor(qos=9), accounts=Accounts(qos_priorities={"high": 5}))
    s.submit(job("a", qos="normal"), job("b", qos="high"))
    assert s.state("b") == "running"
