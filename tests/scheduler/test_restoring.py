"""A scheduler that is rebuilt from what was stored goes on where the last one stopped."""

import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from builders import cluster, job, node, rule, task, workflow
from durable_scenario import DurableScenario
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.queue_policy import Limit
from moorage.model.work import OWN_MEMBERS
from moorage.scheduler.events import Ended
from moorage.scheduler.submissions import RETRIED


def test_running_work_keeps_its_seat_its_limit_and_its_tries():
    s = DurableScenario(cluster(1, cpu=2))
    s.submit(job("flaky", retries=1, time_limit=100), job("wide", cpu=2, priority=-1))
    s.end("flaky", State.FAILED)
    s.advance(50)
    s.restart()
    s.submit(job("long", time_limit=51, priority=-1), job("short", time_limit=50, priority=-1))
    assert (s.state("long"), s.state("short")) == ("waiting", "running")
    s.end("flaky", State.FAILED)
    assert (s.started("flaky"), s.finished["flaky"].state) == ([0, 0], State.FAILED)


def test_an_end_that_is_reported_late_has_its_true_time():
    s = DurableScenario(cluster(1))
    s.submit(job("a"), job("b", after="a"))
    s.now = 100
    s.restart(Ended(1, State.SUCCEEDED, 0, at=7))
    assert (s.records[0].end, s.started("b")) == (7, [100])


def test_fair_share_remembers_what_was_used():
    s = DurableScenario(cluster(1, cpu=1), "fair-share")
    s.submit(job("old", user="ana", runtime=3600))
    s.advance(3600)
    s.submit(job("plug", user="cy"), job("a", user="ana"), job("b", user="bo"))
    s.advance(60)
    ahead = s.details("a")[1]
    s.restart()
    s.end("plug")
    assert s.state("b") == "running"
    assert (ahead.first, type(ahead.precedence)) == ("b", why.MorePoints)


def test_what_runs_outlives_the_nodes_and_resources_that_it_was_given():
    racks = {"rack": {"r1": ["n1", "n2"]}, "zone": {"z": ["n1", "n2"]}}
    s = DurableScenario(cluster(2, cpu=4, gpu=1, groups=racks))
    together = rule(OWN_MEMBERS, min=1, scope="zone")
    s.submit(job("gang", count=2, cpu=4, gpu=1, rules=[together], retries=1), job("next"))
    s.advance(1)
    s.restart(cluster=cluster([node("n1", cpu=2)]))
    assert s.state("next") == "waiting"
    s.end("gang", State.LOST)
    assert s.state("next") == "running"
    assert s.reason("gang") == why.Unschedulable(why.UnknownGroup("zone"))


def test_work_that_a_new_policy_refuses_waits_for_a_better_one():
    s = DurableScenario(cluster(1, cpu=4))
    s.submit(job("first", cpu=4), job("wide", cpu=4), job("small"))
    s.advance(1)
    lenient = s.policy
    s.restart(policy=replace(lenient, limits=(Limit(resources={"cpu": 2000}),)))
    s.end("first")
    assert (s.reason("wide").code, s.reason("wide").refusal.needs) == ("user_limit", ("cpu", 4000))
    s.end("small")
    s.restart(policy=lenient)
    assert s.state("wide") == "running"


def test_a_job_that_an_earlier_scheduler_preempted_is_queued_again():
    s = DurableScenario(cluster(1, cpu=1), preemption=True)
    s.submit(job("filler", preemptible=True))
    s.submissions["urgent"] = replace(s.submissions["filler"], work=job("urgent", priority=1), id=9)
    s.tell(s.submissions["urgent"])
    s.advance(1)
    s.restart(Ended(1, State.CANCELLED))
    s.end("urgent")
    assert s.started("filler") == [0, 1]


def random_step(rng):
    return {
        "cpu": rng.choice([1, 1, 2, 3]),
        "runtime": rng.uniform(1, 20),
        "time_limit": rng.choice([None, 25, 40]),
        "retries": rng.randint(0, 2),
        "preemptible": rng.random() < 0.4,
    }


def random_work(rng, name, live):
    after = [other for other in live if rng.random() < 0.1]
    shared = {"after": after, "priority": rng.choice([0, 0, 1]), "user": rng.choice("ab")}
    if rng.random() < 0.3:
        names = "abcd"[: rng.randint(1, 4)]
        parents = [[p for p in names[:i] if rng.random() < 0.5] for i in range(len(names))]
        tasks = (task(n, p, **random_step(rng)) for n, p in zip(names, parents, strict=True))
        return workflow(name, *tasks, **shared)
    shape = {"array": rng.choice([None, None, range(3)]), "count": rng.choice([1, 1, 2])}
    return job(name, **shape, **shared, **random_step(rng))


def move(s, rng, name):
    # What has failed in part is left out: a server skips what would come after it.
    sound = [n for n in s.submissions if s.scheduler._jobs.submissions[n].failure is None]
    some = rng.choice([*s.submissions, "unknown"])
    match rng.randrange(12):
        case 0 | 1 | 2 | 3:
            s.submit(random_work(rng, name, sound), held=rng.random() < 0.1)
        case 4 | 5 if s.running:
            s.tell(Ended(rng.choice(list(s.running)), State.FAILED, 1))
        case 6:
            s.cancel(some)
        case 7:
            s.hold(some)
        case 8 | 9:
            s.release(some)
        case 10:
            s.prioritize(some, rng.randint(-1, 2))
        case 11:
            s.drain(*(each for each in s.cluster.index if rng.random() < 0.3))


def seeds(preset):
    """Other worlds for each preset."""
    return [f"{preset} {number}" for number in range(6)]


def play(seed, preset, restarts, **policy):
    rng, dice = random.Random(seed), random.Random(seed)
    s = DurableScenario(cluster(rng.randint(2, 3), cpu=rng.randint(3, 4)), preset, **policy)
    for number in range(40):
        s.advance(rng.uniform(0.1, 3))
        move(s, rng, f"w{number}")
        for name in s.submissions:
            assert s.details(name), seed
        s.scheduler.estimated_starts(s.submissions, s.now)
        if restarts and dice.random() < 0.4:
            s.restart()
        s.confirm()
    s.drain()
    for name in list(s.submissions):
        s.advance(0.1)
        s.release(name)
    s.confirm()
    while s.next_due() < math.inf:
        s.advance(s.next_due() - s.now + 1e-6)
    return s


@pytest.mark.parametrize("preset", ["easy", "fcfs", "conservative", "efficiency", "fair-share"])
def test_rebuilt_at_any_moment_it_goes_on_legally_and_starts_nothing_twice(preset):
    for seed in seeds(preset):
        s = play(seed, preset, restarts=True, preemption=True, limits=(Limit(running=4),))
        assert (s.submissions, s.running) == ({}, {}), seed
        verdicts = Counter(record.attempt.name for record in s.records if record.last)
        assert verdicts.keys() == {record.attempt.name for record in s.records}, seed
        assert set(verdicts.values()) == {1}, seed
        failures = Counter(r.attempt.name for r in s.records if r.state in RETRIED)
        assert max(failures.values(), default=0) <= 3, seed


@pytest.mark.parametrize("preset", ["easy", "fcfs", "conservative", "fair-share"])
def test_rebuilding_changes_no_start(preset):
    def starts(s):
        return sorted((time, a.attempt.name, a.attempt.shares) for time, a in s.starts)

    for seed in seeds(preset)[:4]:
        steady, rebuilt = (play(seed, preset, restarts) for restarts in (False, True))
        assert starts(steady) == starts(rebuilt), seed
        assert steady.finished == rebuilt.finished, seed
