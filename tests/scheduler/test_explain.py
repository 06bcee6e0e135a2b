"""Reasons and estimated starts."""

import random
from dataclasses import replace

import pytest

from builders import cluster, job, node, task, workflow
from durable_scenario import DurableScenario
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.queue_policy import Limit
from moorage.scheduler.events import Ended
from moorage.scheduler.explain import ESTIMATE_DEPTH


def test_the_first_job_says_what_is_short_on_which_nodes_and_what_it_has_reserved():
    s = DurableScenario(cluster(2, cpu=4, memory=8))
    s.submit(job("a", cpu=3, time_limit=600), job("b", cpu=2, memory=7, time_limit=60))
    s.submit(job("next", cpu=2, memory=4))
    assert s.details("next") == [
        why.About("next", why.FirstInQueue()),
        why.ShortNow(("cpu", 2000), 1, ("n1",), most_free=("cpu", 1000)),
        why.ShortNow(("memory", 4 * 2**30), 1, ("n2",), most_free=("memory", 2**30)),
        why.Reservation(None, ("n2",), seconds=60, reserved=True),
    ]


def test_a_job_that_would_fit_says_whom_it_would_delay():
    s = DurableScenario(cluster(1, cpu=4))
    s.submit(job("a", cpu=2, time_limit=60))
    s.submit(job("wide", cpu=4, priority=2), job("small", time_limit=90))
    assert s.details("small") == [
        why.About("small", why.QueuedBehind("wide")),
        why.JobsAhead(1, False, "wide", why.HigherPriority(theirs=2, own=0)),
        why.NotBackfilled("time_limit", 90),
        why.Reservation("wide", ("n1",), seconds=60, reserved=True),
    ]


def test_the_parts_of_the_order_are_given_for_both_jobs():
    s = DurableScenario(cluster(1, cpu=1), "fair-share")
    s.submit(job("used", user="ana"), job("more", user="ana"))
    s.advance(8640)
    s.submit(job("fresh", user="bo"))
    s.advance(0)
    weight = s.policy.queue.order.fair_share
    ahead, own = s.details("more")[1:3]
    assert ahead.precedence == why.MorePoints({"age": 0, "fair_share": weight})
    assert own.points == pytest.approx({"age": 0.1, "fair_share": weight / 4}, abs=5e-4)


def test_a_starving_job_is_named_as_such():
    s = DurableScenario(cluster(1, cpu=1))
    s.restart(policy=replace(s.policy, queue=replace(s.policy.queue, starvation=60)))
    s.submit(job("a"), job("old"))
    s.advance(90)
    s.submit(job("new"))
    assert s.details("new")[1].precedence == why.Starving(waited=90)


def test_only_jobs_that_could_take_its_nodes_are_ahead_of_it():
    s = DurableScenario(cluster([node("a", 1), node("b", 1)], partitions={"p": ["a"], "q": ["b"]}))
    s.submit(job("p", partition="p", array=range(1500)), job("q", partition="q", array=range(2)))
    assert s.details("q")[0] == why.About("q[1]", why.FirstInQueue())
    assert s.details("p[12]")[1] == why.JobsAhead(11, False, "p[1]", why.QueuedEarlier())
    assert s.details("p[1400]")[1] == why.JobsAhead(1000, True, "p[1]", why.QueuedEarlier())


def test_a_limit_is_given_with_what_counts_against_it():
    s = DurableScenario(cluster(2), limits=(Limit(resources={"cpu": 3000}),))
    s.submit(job("a", cpu=2), job("theirs", user="bo"), job("b", cpu=2))
    (limit,) = s.policy.limits
    assert s.details("b") == [
        why.About("b", why.AtLimit(limit)),
        why.UseUnderLimit("jobs", ("a",), 1, (why.Amount("cpu", 2000),)),
    ]


def test_a_workflow_tells_of_its_parts_and_of_causes_of_death():
    s = DurableScenario(cluster(1))
    s.submit(workflow("w", task("a", retries=2), task("b", "a"), task("c")))
    s.tell(Ended(s._attempt("w/a"), State.OUT_OF_MEMORY, reason="needed more than 1Gi"))
    s.tell(Ended(s._attempt("w/c"), State.FAILED, 2, "exited with 2"))
    s.advance(5)
    failure = why.About("w/c", why.EndedAs(State.FAILED, "exited with 2"))
    assert s.details("w") == [
        why.About("w/b", why.AwaitsDependencies(("w/a",))),
        why.PartsByState("w", {State.RUNNING: 1, State.WAITING: 1, State.FAILED: 1}),
        failure,
    ]
    assert s.details("w/a") == [
        why.About("w/a", why.RunningFor(("n1",), seconds=5, time_limit=None)),
        why.StartedBecause(why.InTurn()),
        why.RetriesLeft(why.EndedAs(State.OUT_OF_MEMORY, "needed more than 1Gi"), left=1),
    ]
    assert (s.details("w/c"), s.details("w/z")) == ([failure], [])


@pytest.mark.parametrize("preset", ["easy", "fcfs", "conservative", "shortest-backfill"])
def test_estimates_come_true_if_every_job_runs_to_its_limit(preset):
    for seed in range(6):
        rng = random.Random(seed)
        s = DurableScenario(cluster(3, cpu=4), preset, limits=(Limit(running=4),))
        for n in range(25):
            shape = {"cpu": rng.randint(1, 4), "count": rng.randint(1, 2)}
            order = {"priority": rng.randint(0, 1), "user": rng.choice("ab")}
            s.submit(job(f"j{n}", time_limit=rng.randint(5, 60), **shape, **order))
        waiting = [name for name in s.submissions if s.state(name) == "waiting"]
        estimates = s.scheduler.estimated_starts(s.submissions, s.now)
        s.advance(10_000)
        assert estimates == {name: s.started(name)[0] for name in waiting}, seed


def test_there_is_no_estimate_behind_a_job_without_a_limit_nor_far_down_the_queue():
    s = DurableScenario(cluster(1, cpu=1))
    s.submit(
        job("sweep", array=range(ESTIMATE_DEPTH + 1), time_limit=10), job("far", time_limit=10)
    )
    assert s.scheduler.estimated_starts(["far", "sweep", "unknown"], 0) == {"sweep": 10}
    s.submit(job("endless", priority=1))
    assert s.scheduler.estimated_starts(["endless", "sweep"], 0) == {"endless": 10}
