"""Random orders, crashes, drains and rebuilds, at any moment. In the end all is as wanted."""

import random
from pathlib import Path

import pytest

from builders import cluster, container, job, rule, service
from fleet import Fleet
from moorage.model.attempt import Kind, State
from moorage.model.policy import Policy
from moorage.model.work import Process
from moorage.scheduler.events import (
    Cancelled,
    Ended,
    Held,
    NodesDrained,
    Ready,
    Released,
    Reprioritized,
)

NODES = ["n1", "n2", "n3", "n4"]
RACKS = {"rack": {"r1": NODES[:2], "r2": NODES[2:]}}


def some_service(name, rng):
    def entry(kind):
        process = Process((rng.choice("ab"),), Path(), ready=rng.choice([None, ("ping",)]))
        return container(kind, count=rng.randint(1, 3), cpu=rng.choice([1, 1, 2]), process=process)

    rules = [
        rule(name, max=1),
        rule(name, max=0, weight=1),
        rule("noisy", max=0),
        rule(name, min=1, scope="rack"),
        rule(name, max_skew=1, scope="rack"),
    ]
    kinds = rng.choice([["app"], ["app"], ["app", "db"], ["api"]])
    chosen = rng.sample(rules, rng.randint(0, 2))
    return service(name, *chosen, containers=[entry(kind) for kind in kinds], retries=2)


def some_job(name, rng):
    tags, preemptible = rng.choice([(), "noisy"]), rng.random() < 0.5
    return job(name, cpu=rng.randint(1, 3), runtime=9, tagged=tags, preemptible=preemptible)


def services_of(s):
    return [name for name in s.stored if name.startswith("s")]


def act_as_a_user(s, rng, serial):
    live = [name for name in services_of(s) if name not in s.cancelled]
    if len(live) < rng.randint(1, 3):
        return s.submit(some_service(f"s{serial}", rng))
    name = rng.choice(live)
    orders = [Held(name), Released(name), Released(name), Cancelled(name)]
    acts = [
        lambda: s.submit(some_job(f"j{serial}", rng)),
        lambda: s.tell(s.revised(some_service(name, rng))),
        lambda: s.tell(s.scaled(name, rng.randint(0, 4))),
        lambda: s.tell(rng.choice([*orders, Reprioritized(name, rng.randint(0, 2))])),
        lambda: s.tell(NodesDrained(frozenset(rng.sample(NODES, rng.randint(0, 2))))),
    ]
    return rng.choice(acts)()


def act_as_the_world(s, rng):
    unlucky = rng.sample(list(s.running), min(1, len(s.running)))
    weights = {
        lambda: s.rebuild(reboot=rng.random() < 0.2): 1,
        lambda: s.tell(*(Ended(attempt, State.FAILED, 1) for attempt in unlucky)): 1,
        lambda: s.take_down(*rng.sample(NODES, rng.randint(0, 1))): 0.3,
        lambda: s.tell(*map(Ready, s.running)): 2,
        lambda: s.advance(rng.choice([0.3, 3, 40])): 2,
        s.confirm: 1,
        lambda: s.solving and s.tell(s.answer()): 6,
    }
    rng.choices(list(weights), list(weights.values()))[0]()


def calm_down(s):
    s.take_down()
    s.drain()
    for name in services_of(s):
        s.order(Released(name))
    for _ in range(15):
        s.tell(*map(Ready, s.running))
        s.confirm()
        s.wait(61)


@pytest.mark.parametrize("seed", range(12))
def test_each_service_ends_as_wanted_or_says_why_not(seed):
    rng, s = (
        random.Random(seed),
        Fleet(cluster(4, groups=RACKS), policy=Policy(preemption=seed % 2 == 1)),
    )
    for serial in range(150):
        if rng.random() < 0.25:
            act_as_a_user(s, rng, serial)
        else:
            act_as_the_world(s, rng)
        assert all(s.explain(name) and s.scheduler.standing(name) for name in services_of(s))
    calm_down(s)
    for work, *_ in map(s.stored.get, services_of(s)):
        running = [
            (a.name.split("/")[1], a.request, a.process) for a in s.replicas(work.name).values()
        ]
        wanted = [(c.name, c.request, c.process) for c in work.containers for _ in range(c.count)]
        excuses = (
            "needs",
            "no way was found",
            "its limit",
            "cannot be placed",
            "too many",
            "stays down",
        )
        why = s.explain(work.name)
        assert running == wanted or any(excuse in why for excuse in excuses), why

    starts = len(s.starts)
    s.rebuild()
    calm_down(s)
    assert not [a for _, a in s.starts[starts:] if a.attempt.kind is Kind.SERVICE]

    for name in list(s.stored):
        s.order(Cancelled(name))
    assert not s.stored
    assert not list(s.scheduler._allocator.everything)
    assert s.scheduler.next_wakeup is None
