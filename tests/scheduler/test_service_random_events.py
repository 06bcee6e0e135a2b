"""Random commands, crashes, drains and rebuilds, at any moment. In the end all is as wanted."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from builders import cluster, container, job, rule, service
from moorage.model import service_reasons as why
from moorage.model.attempt import Kind, State
from moorage.model.policy import Policy
from moorage.model.work import Process, UpdateOrder
from moorage.report.reasons import describe
from moorage.scheduler.events import (
    Cancelled,
    Ended,
    Held,
    NodesDrained,
    Ready,
    Released,
    Reprioritized,
)
from service_scenario import ServiceScenario

NODES = ["n1", "n2", "n3", "n4"]
RACKS = {"rack": {"r1": NODES[:2], "r2": NODES[2:]}}
EXCUSES = {why.NoPlacement, why.RolloutBlocked, why.OutOfRetries, why.RolloutHalted}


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
    drawn = service(name, *chosen, containers=[entry(kind) for kind in kinds], retries=2)
    order = rng.choice([UpdateOrder.AUTO, *UpdateOrder])
    return replace(drawn, update_order=order, progress_deadline=rng.choice([70, 600]))


def some_job(name, rng):
    tags, preemptible = rng.choice([(), "noisy"]), rng.random() < 0.5
    return job(name, cpu=rng.randint(1, 3), runtime=9, tagged=tags, preemptible=preemptible)


def services_of(s):
    return [name for name in s.stored if name.startswith("s")]


def job_reasons(s, name):
    """Return the types of all reasons in the details of a service, with the nested ones."""
    reasons = list(s.details(name))
    for each in reasons:
        reasons += [each.reason] if hasattr(each, "reason") else []
    return set(map(type, reasons))


def act_as_a_user(s, rng, serial):
    live = [name for name in services_of(s) if name not in s.cancelled]
    if len(live) < rng.randint(1, 3):
        return s.submit(some_service(f"s{serial}", rng))
    name = rng.choice(live)
    commands = [Held(name), Released(name), Released(name), Cancelled(name)]
    acts = [
        lambda: s.submit(some_job(f"j{serial}", rng)),
        lambda: s.tell(s.revised(some_service(name, rng))),
        lambda: s.tell(s.scaled(name, rng.randint(0, 4))),
        lambda: s.tell(rng.choice([*commands, Reprioritized(name, rng.randint(0, 2))])),
        lambda: s.tell(NodesDrained(frozenset(rng.sample(NODES, rng.randint(0, 2))))),
    ]
    return rng.choice(acts)()


def act_as_the_world(s, rng):
    s.exclusive = rng.random() < 0.5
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


def settle(s):
    s.take_down()
    s.drain()
    for name in services_of(s):
        s.command(Released(name))
    for _ in range(15):
        s.tell(*map(Ready, s.running))
        s.confirm()
        s.wait(61)


@pytest.mark.parametrize("seed", range(12))
def test_each_service_ends_as_wanted_or_says_why_not(seed):
    rng, s = (
        random.Random(seed),
        ServiceScenario(cluster(4, groups=RACKS), policy=Policy(preemption=seed % 2 == 1)),
    )
    for serial in range(150):
        if rng.random() < 0.25:
            act_as_a_user(s, rng, serial)
        else:
            act_as_the_world(s, rng)
        for name in services_of(s):
            assert s.scheduler.status(name)
            assert [describe(each) for each in s.details(name)]
    settle(s)
    for work, *_ in map(s.stored.get, services_of(s)):
        running = [
            (a.name.split("/")[1], a.request, a.process) for a in s.replicas(work.name).values()
        ]
        wanted = [(c.name, c.request, c.process) for c in work.containers for _ in range(c.count)]
        assert running == wanted or EXCUSES & job_reasons(s, work.name), s.details(work.name)

    if any(why.RolloutHalted in job_reasons(s, name) for name in services_of(s)):
        s.rebuild()  # A new scheduler tries such an update again, beside the old replica.
        settle(s)
    starts = len(s.starts)
    s.rebuild()
    settle(s)
    assert not [a for _, a in s.starts[starts:] if a.attempt.kind is Kind.SERVICE]

    for name in list(s.stored):
        s.command(Cancelled(name))
    assert not s.stored
    assert not list(s.scheduler._allocator.state.ledger)
    assert s.scheduler.next_wakeup is None


class Programs:
    """What the commands of an update do, under an engine that reports late and is often rebuilt.

    `good` and `port` work, but `port` dies beside a namesake. A probe is also answered by a
    namesake that works.
    """

    def __init__(self, s, rng):
        self.s, self.rng = s, rng

    def step(self, *, unreliable):
        s, rng = self.s, self.rng
        s.exclusive = any(program_of(each) == "port" for each in s.running.values())
        events = [event for each in s.running.values() if (event := self.fate(each))]
        s.tell(*(event for event in events if not unreliable or rng.random() < 0.7))
        if unreliable and rng.random() < 0.15:
            s.rebuild()
        if s.solving and (not unreliable or rng.random() < 0.7):
            s.tell(s.answer())
        if not unreliable or rng.random() < 0.7:
            s.confirm()
        s.now += 0.25 if unreliable else 1

    def fate(self, attempt):
        namesakes = [a for a in self.s.running.values() if a.name == attempt.name]
        if program_of(attempt) in ("typo", "crash"):
            return Ended(attempt.id, State.FAILED, 127 if program_of(attempt) == "typo" else 1)
        if program_of(attempt) == "port" and any(
            program_of(other) == "port" and other.id < attempt.id for other in namesakes
        ):
            return Ended(attempt.id, State.FAILED, 1)
        answered = any(program_of(each) in ("good", "port") for each in namesakes)
        return Ready(attempt.id) if answered and attempt.id not in self.s.are_ready else None


def program_of(attempt):
    return attempt.process.command[0]


@pytest.mark.parametrize("seed", range(40))
def test_a_good_update_goes_through_and_a_bad_one_is_rolled_back_whenever_the_server_dies(seed):
    rng = random.Random(seed)
    count, spare, kind = rng.randint(1, 2), rng.randint(0, 1), rng.choice(["good", "port"])
    s = ServiceScenario(cluster(1, cpu=count + spare))
    programs = Programs(s, rng)

    def version(program, number):
        probed = program == "hang" or rng.random() < 0.5
        process = Process((program, str(number)), Path(), ready=("ping",) if probed else None)
        drawn = service("web", count=count, process=process, retries=rng.randint(0, 2))
        return replace(drawn, progress_deadline=50)

    working = version(kind, 0)
    s.launch(working)
    programs.step(unreliable=False)
    for number in (1, 2):
        program = rng.choice([kind, kind, "typo", "crash", "hang"])
        update, before = version(program, number), set(s.running)
        s.tell(s.revised(update))
        for step in range(200):
            programs.step(unreliable=step < 60)
        working = update if program == kind else working
        assert [a.process for a in s.running.values()] == [working.containers[0].process] * count
        assert (s.main_reason("web").code == "rolled_back") == (program != kind)
        if spare and (program == "typo" or (program, kind) == ("crash", "good")):
            assert set(s.running) == before
