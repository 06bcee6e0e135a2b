"""Limits and fair share over jobs and services, and that no job starves under a limit."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest

import moorage
from builders import cluster, job, node, service
from durable_scenario import DurableScenario
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.policy import PRESETS, STOCK_SLURM, Policy, SlurmSettings
from moorage.model.queue_policy import Accounts, Limit, Multifactor, Scan
from moorage.model.workload import Workload
from moorage.report.reasons import describe
from moorage.scheduler.events import Revised
from scenario import Scenario

THREE_GPUS = (Limit(resources={"gpu": 3000}),)
LAB = Limit(account="lab", each_user=False, resources={"gpu": 3000})
AT_LIMIT = why.AtLimit(*THREE_GPUS, with_services=True)


def gpus(count):
    return why.Amount("gpu", 1000 * count)


def box(preset="fair-share", gpu=8, limits=THREE_GPUS, **policy):
    return DurableScenario(cluster(1, cpu=64, gpu=gpu), preset, limits=limits, **policy)


def serve(s, *services):
    s.submit(*services)
    s.solve_until_quiet()


# Services


def test_a_job_waits_for_the_room_that_its_owners_service_has():
    s = box()
    serve(s, service("web", user="ana", gpu=1, count=2))
    s.submit(job("a", user="ana", gpu=1, array=range(2)), job("b", user="bo", gpu=3))
    assert [s.state(name) for name in ("a[0]", "a[1]", "b")] == ["running", "waiting", "running"]
    assert s.details("a[1]") == [
        why.About("a[1]", AT_LIMIT),
        why.UseUnderLimit("jobs", ("a[0]",), 1, (gpus(1),)),
        why.UseUnderLimit("services", ("web",), 2, (gpus(2),)),
    ]
    s.cancel("web")
    s.confirm()
    assert s.state("a[1]") == "running"


def test_a_service_waits_for_its_owners_jobs_holds_no_nodes_and_is_not_starved():
    s = box(gpu=4)
    s.submit(job("a", user="ana", gpu=1, array=range(9)))
    serve(s, service("web", user="ana", gpu=2))
    assert s.reason("web") == AT_LIMIT
    s.submit(job("b", user="bo", gpu=1))
    assert s.state("b") == "running"
    s.end("a[0]")
    s.end("a[1]")
    s.solve_until_quiet()
    assert (s.state("web"), s.state("a[3]")) == ("running", "waiting")


def test_a_job_that_services_shut_out_blocks_nothing_and_is_skipped_with_the_reason():
    s = Scenario(cluster(1, gpu=8), policy=Policy(limits=THREE_GPUS))
    serve(s, service("web", gpu=2))
    s.submit(job("wide", gpu=2), job("small", gpu=1, runtime=5))
    s.advance(5)
    s.shut_down()
    assert (s.state("small"), s.state("wide")) == (State.SUCCEEDED, State.SKIPPED)
    assert s.reason("wide") == why.LimitHeldByServices(*THREE_GPUS, ("web",))


def test_services_share_a_limit_and_the_higher_priority_goes_first():
    s = box()
    serve(s, service("a", gpu=2), service("b", gpu=2, priority=1), service("c", gpu=4))
    assert s.state("b") == "running"
    assert s.reason("a") == why.LimitHeldByServices(*THREE_GPUS, ("b",))
    assert s.reason("c") == why.ExceedsLimit(*THREE_GPUS, needs=gpus(4), most=gpus(3))
    s.cancel("b")
    s.confirm()
    s.solve_until_quiet()
    assert s.state("a") == "running"


def test_a_service_without_a_place_keeps_no_job_out_and_is_tried_again():
    s = box(gpu=4)
    serve(s, service("theirs", user="bo", gpu=3))
    serve(s, service("web", user="ana", gpu=3))
    s.submit(job("a", user="ana", gpu=1))
    assert (s.state("a"), s.state("web")) == ("running", "waiting")
    assert "3 gpu" in describe(s.reason("web"))
    s.cancel("theirs")
    s.confirm()
    s.solve_until_quiet()
    assert s.state("web") == "waiting"
    s.end("a")
    s.solve_until_quiet()
    assert s.state("web") == "running"


@pytest.mark.parametrize(
    "limit",
    [LAB, Limit(qos="low", each_user=False, resources={"gpu": 3000}), replace(LAB, running=3)],
)
def test_a_service_counts_under_the_limits_of_its_account_and_qos(limit):
    s = box(limits=(limit,), accounts=Accounts(parents={"vision": "lab"}))
    serve(s, service("web", user="ana", account="vision", qos="low", gpu=1, count=3))
    s.submit(job("in", user="bo", account="lab", qos="low", gpu=1), job("out", user="bo", gpu=1))
    assert (s.state("in"), s.state("out")) == ("waiting", "running")


def test_each_replica_counts_as_a_running_job():
    s = box(limits=(Limit(running=3),))
    serve(s, service("web", count=2))
    s.submit(job("a"), job("b"))
    assert (s.state("a"), s.state("b")) == ("running", "waiting")


def test_a_service_grows_only_into_what_its_owners_jobs_leave():
    s = box()
    serve(s, service("web", gpu=1))
    s.submit(job("a", gpu=2), job("b", gpu=2))
    s.tell(Revised(replace(service("web", gpu=1, count=2), revision=1)))
    s.solve_until_quiet()
    assert len(s.nodes("web")) == 1
    assert s.details("web")[0].code == "user_limit"
    s.watchdog.work["web"] = service("web", gpu=1, count=2)
    s.end("a")
    s.solve_until_quiet()
    assert (len(s.nodes("web")), s.state("b")) == (2, "waiting")


def test_a_new_policy_counts_the_services_that_run_already():
    s = box(limits=())
    serve(s, service("web", gpu=3))
    s.restart(policy=replace(s.policy, limits=THREE_GPUS))
    s.submit(job("a", gpu=1))
    assert s.reason("a") == why.LimitHeldByServices(*THREE_GPUS, ("web",))


def test_replicas_that_run_today_stay_over_a_limit_and_do_not_grow():
    web = service("web", gpu=2, count=3, running_on=["n1", "n1"])
    work = Workload(cluster=cluster(1, gpu=8), policy=Policy(limits=THREE_GPUS), services=(web,))
    outcome = moorage.simulate(work)
    assert outcome.placement == {"web": {"main": ("n1", "n1")}}
    assert outcome.unplaced == {"web": "needs 6 gpu, and each user may hold 3 gpu"}


def test_a_plan_leaves_out_the_services_that_a_limit_would():
    services = (service("a", gpu=2), service("b", gpu=2), service("c", after="b"))
    work = Workload(cluster=cluster(1, gpu=8), policy=Policy(limits=THREE_GPUS), services=services)
    plan = moorage.plan(work, steps=100)
    assert list(plan.placement) == ["a"]
    assert plan.unplaced == {
        "b": describe(why.LimitHeldByServices(*THREE_GPUS, ("a",))),
        "c": describe(why.DependencyLeftOut("b")),
    }


def test_estimated_starts_count_services():
    s = box()
    serve(s, service("web", gpu=2))
    s.submit(job("a", gpu=1, time_limit=50), job("b", gpu=1, time_limit=50))
    assert s.scheduler.estimated_starts(["b"], 0) == {"b": 50}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize(("seconds", "winner"), [(100, "bos"), (5, "anas")])
def test_a_service_counts_in_fair_share(seconds, winner, ends, restarts):
    s = box(gpu=4, limits=())
    s.submit(job("past", user="bo", gpu=1, runtime=60))
    s.advance(60)
    serve(s, service("web", user="ana", gpu=3))
    s.advance(seconds)
    if ends:
        s.cancel("web")
        s.confirm()
        del s.cancelled["web"]
    if restarts:
        s.restart()
    loser_first = sorted(["anas", "bos"], key=lambda name: name == winner)
    s.submit(*(job(name, user=name[:-1], cpu=60) for name in loser_first))
    assert s.state(winner) == "running"


def test_a_service_is_charged_to_its_account():
    queue = replace(STOCK_SLURM, order=Multifactor(fair_share=1000, period=1))
    s = Scenario(cluster(1, cpu=4), policy=Policy(queue))
    serve(s, service("web", user="ana", account="science", cpu=3))
    s.advance(100)
    s.submit(job("bos", user="bo", account="science"), job("cys", user="cy", account="arts"))
    assert s.state("cys") == "running"


# Starvation


def test_a_wide_job_keeps_its_owners_room_and_nobody_elses():
    s = box("fcfs")
    s.submit(job("a", user="ana", gpu=1), job("wide", user="ana", gpu=3))
    s.submit(job("small", user="ana", gpu=1), job("cores", user="ana"), job("b", user="bo", gpu=3))
    assert [s.state(name) for name in ("small", "cores", "b")] == ["waiting", "running", "running"]
    assert s.reason("small") == why.BehindAtLimit(*THREE_GPUS, first="wide")


@pytest.mark.parametrize("preset", ["easy", "conservative", "shortest-backfill"])
@pytest.mark.parametrize("blocked", [False, True])
def test_a_job_that_ends_in_time_is_backfilled_under_the_limit(preset, blocked):
    s = box(preset)
    s.submit(job("a", user="ana", gpu=1, time_limit=100), job("wide", user="ana", gpu=3))
    if blocked:
        s.submit(job("all", user="bo", cpu=64, time_limit=9))
    s.submit(*(job(n, user="ana", gpu=1, time_limit=t) for n, t in [("long", 101), ("short", 99)]))
    assert (s.state("long"), s.state("short")) == ("waiting", "running")


def test_a_job_that_waits_for_its_own_limit_reserves_nothing_in_its_account():
    s = box(limits=(Limit(resources={"gpu": 2000}), LAB))
    s.submit(*(job(name, user="ana", account="lab", gpu=2) for name in "ab"))
    s.submit(job("c", user="bo", account="lab", gpu=1))
    assert s.state("c") == "running"


def test_at_a_slurm_site_a_job_that_waits_for_a_limit_is_passed_over():
    s = box("slurm", slurm=SlurmSettings(STOCK_SLURM))
    s.submit(job("a", gpu=1), job("wide", gpu=3), job("small", gpu=1))
    assert s.state("small") == "running"


LONGEST = 10
KINDS = [
    (Limit(resources={"gpu": 4000}),),
    (Limit(running=3, resources={"gpu": 4000, "cpu": 6000}),),
    (Limit(running=1),),
    (replace(LAB, resources={"gpu": 4000}),),
    (Limit(resources={"gpu": 4000}), replace(LAB, resources={"gpu": 5000})),
    (Limit(qos="low", each_user=False, resources={"gpu": 4000}),),
]


def flood(seed, preset):
    """Far more small jobs than can run in 200 s, of three users, of whom cy shares no limit."""
    rng = random.Random(seed)
    limits = KINDS[seed % len(KINDS)]
    s = DurableScenario(cluster(1, cpu=16, gpu=rng.choice([4, 6, 8])), preset, limits=limits)
    owners = [{"user": user, "account": "lab", "qos": "low"} for user in ("ana", "bo")]
    timed = rng.choice([0, 0.5, 1])
    for number in range(60):
        runtime = rng.uniform(LONGEST / 2, LONGEST)
        limit = rng.uniform(runtime, LONGEST) if rng.random() < timed else None
        shape = {"gpu": rng.choice([1, 1, 2]), "runtime": runtime, "time_limit": limit}
        owner = rng.choice([owners[0], *owners, {"user": "cy"}])
        s.submit(job(f"j{number}", array=range(5), priority=-1, **shape, **owner))
    s.advance(rng.uniform(0, 20))
    s.submit(job("wide", gpu=4, runtime=1, time_limit=rng.choice([None, 5]), **owners[0]))
    return s


@pytest.mark.parametrize("preset", PRESETS)
def test_no_wide_job_starves_behind_jobs_of_a_lower_priority(preset):
    """It waits at most twice for each of its own limit, a shared one, and the machine: for what
    runs, and for what was backfilled behind jobs without a time limit."""
    for seed in range(18):
        s = flood(seed, preset)
        until = s.now + 6 * LONGEST
        while not s.started("wide") and s.next_due() <= until:
            s.advance(s.next_due() - s.now + 1e-6)
            check_limits(s, seed)
        assert s.started("wide"), seed


def check_limits(s, seed):
    for limit in s.policy.limits:
        use = Counter()
        for each in s.running.values():
            if limit.account in (None, each.account) and limit.qos in (None, each.qos):
                who = each.user if limit.each_user else ""
                use[who, None] += 1
                use.update({(who, r): n * each.count for r, n in each.request.items()})
        assert all(n <= limit.bounds.get(r, math.inf) for (_, r), n in use.items()), seed


@pytest.mark.parametrize("preset", PRESETS)
def test_no_other_user_waits_for_a_job_that_a_limit_holds(preset):
    for seed in range(5):
        rng = random.Random(seed)
        s = box(preset, gpu=6)
        s.submit(job("endless", user="ana", gpu=1), job("wide", user="ana", gpu=3, priority=1))
        s.submit(job("small", user="ana", gpu=1, runtime=3, array=range(9)))
        for number in range(5):
            s.submit(job(f"b{number}", user="bo", gpu=rng.randint(1, 3), runtime=1))
            assert s.state(f"b{number}") == "running", seed
            s.advance(1)


@pytest.mark.parametrize("preset", ["easy", "conservative", "fair-share"])
def test_jobs_and_replicas_together_never_break_a_limit(preset):
    for seed in range(24):
        rng = random.Random(seed)
        s = DurableScenario(cluster(2, cpu=8, gpu=3), preset, limits=KINDS[seed % len(KINDS)])
        for number in range(30):
            name, owner = f"w{number}", {"user": rng.choice("ab"), "account": "lab", "qos": "low"}
            shape = {"gpu": rng.randint(0, 3), "count": rng.choice([1, 1, 2]), **owner}
            match rng.randrange(8):
                case 0 | 1:
                    s.submit(service(name, priority=rng.randint(0, 1), **shape))
                case 2 | 3 | 4:
                    s.submit(job(name, runtime=4, time_limit=rng.choice([None, 5]), **shape))
                case 5 if s.submissions:
                    s.cancel(rng.choice(sorted(s.submissions)))
                    s.confirm()
                case 6:
                    s.solving = None
                    s.restart()
                    s.confirm()
            if rng.random() < 0.6:
                s.finish_solving()
            s.advance(rng.choice([0, 1]))
            check_limits(s, seed)


# The model of Slurm


def test_slurm_weighs_a_request_against_its_partition():
    parts = {"short": ["n1"], "batch": ["n1", "n2"]}
    nodes = cluster([node("n1", 4), node("n2", 12)], partitions=parts)
    queue = replace(STOCK_SLURM, order=Multifactor(resources={"cpu": 1600}))
    s = Scenario(nodes, policy=Policy(queue))
    s.submit(job("all", count=16))
    s.submit(job("a", partition="batch", cpu=4), job("b", partition="short", cpu=4))
    own = [each for name in "ab" for each in s.details(name) if isinstance(each, why.OwnPoints)]
    assert [sum(each.points.values()) for each in own] == pytest.approx([400, 1600])


@pytest.mark.parametrize(("user", "state"), [("ana", "waiting"), ("bo", "running")])
def test_slurm_tests_so_many_jobs_of_a_user_over_all_accounts(user, state):
    s = Scenario(cluster(2, cpu=1), policy=Policy(replace(STOCK_SLURM, scan=Scan(jobs_per_user=1))))
    wide = job("wide", user="ana", account="one", count=2, time_limit=9)
    s.submit(job("a", time_limit=100), wide, job("brief", user=user, account="two", time_limit=5))
    assert s.state("brief") == state
