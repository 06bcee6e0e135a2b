"""Planned workflows among other work, with wrong estimates, failures and answers that come late."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from builders import cluster, job, node, rule, service, task, workflow
from moorage.model import job_reasons as why
from moorage.model.attempt import Kind, State
from moorage.model.cluster import Network
from moorage.model.schedule import Objective
from moorage.model.work import Workflow
from moorage.scheduler.events import Delivered, Ended, Submitted
from workflow_scenario import WorkflowScenario


def some_workflow(rng, name, after):
    tasks = []
    for number in range(rng.randint(1, 7)):
        options = {
            "cpu": rng.choice([0, 1, 1, 2, 4]),
            "gpu": int(rng.random() < 0.1),
            "tagged": ["x"] * (rng.random() < 0.2),
            "runtime": rng.choice([0, 5, 20]),
            "time_limit": rng.choice([None, None, 10]),
            "retries": rng.randint(0, 2),
        }
        parents = {t.name: rng.choice([0, 9]) for t in tasks if rng.random() < 0.3}
        tasks.append(replace(task(f"t{number}", **options), parents=parents))
    return workflow(name, *tasks, priority=int(rng.random() < 0.2), after=after)


def some_work(rng):
    work = []
    for name in (f"w{number}" for number in range(rng.randint(1, 6))):
        chance, cpu = rng.random(), rng.randint(0, 2)
        if chance < 0.2:
            work.append(service(name, rule("x", max=rng.randint(0, 1)), cpu=cpu))
        elif chance < 0.4:
            work.append(job(name, cpu=cpu, runtime=30, time_limit=rng.choice([None, 60])))
        else:
            work.append(some_workflow(rng, name, [w.name for w in work if rng.random() < 0.1]))
    return work


def play_carelessly(s, rng, work, nodes):
    unsubmitted, in_the_post, said = list(work), [], []
    while unsubmitted or rng.random() < 0.97:
        move = rng.randrange(9)
        if move == 0 and unsubmitted:
            s.submit(unsubmitted.pop(0))
        elif move <= 2 and (s.planning or s.solving):
            in_the_post.append(s.plan() if s.planning else s.answer())
        elif move == 3 and s.sending:
            in_the_post.append(Delivered(s.sending.pop().serial))
        elif move <= 5 and in_the_post:
            said.append(in_the_post.pop(rng.randrange(len(in_the_post))))
            failing = [Ended(a, State.FAILED, 1) for a in s.running if rng.random() < 0.1]
            s.tell(said[-1], rng.choice(said), *failing)
        elif move == 6 and rng.random() < 0.4:
            s.take_down(*(each.name for each in nodes if rng.random() < 0.3))
        else:
            s.advance(rng.choice([0, 1, 4]))
    s.tell(*in_the_post, *map(Submitted, work))
    s.take_down()


def check_world(seed):
    rng = random.Random(seed)
    nodes = [
        node(f"n{i}", rng.choice([1, 2, 4]), gpu=rng.randint(0, 1), speed=rng.choice([1, 3]))
        for i in range(rng.randint(1, 4))
    ]
    s = WorkflowScenario(
        replace(cluster(nodes), network=rng.choice([None, Network(bandwidth=3)])),
        rng.choice(["easy", "fcfs", "conservative"]),
        objective=rng.choice(["makespan", rng.choice(list(Objective))]),
        takes=lambda attempt: (attempt.runtime or 0) * rng.choice([0.1, 1, 1, 1.1, 4]),
        steps=300,
    )
    work = some_work(rng)
    play_carelessly(s, rng, work, nodes)
    s.play_out()
    assert s.scheduler.settled
    passing = why.FirstInQueue | why.QueuedBehind | why.BehindAtLimit | why.OnHold
    planned = why.BeingPlanned | why.AwaitsPlannedTurn | why.AwaitsData
    for name, reason in s.scheduler.reasons():
        assert not isinstance(reason, passing | planned), (name, reason)
    s.shut_down()
    assert s.scheduler.finished
    verdicts = Counter(r.attempt.name for r in s.records if r.last and r.attempt.kind is Kind.TASK)
    ends = {r.attempt.name: r.end for r in s.records if r.state is State.SUCCEEDED}
    for flow in (each for each in work if isinstance(each, Workflow)):
        for each in flow.tasks:
            name = f"{flow.name}/{each.name}"
            assert verdicts[name] == 1
            assert len(starts := s.started(name)) <= each.step.retries + 1
            assert all(ends[f"{flow.name}/{p}"] <= t for p in each.parents for t in starts)


@pytest.mark.parametrize("first", [0, 60])
def test_every_decision_is_legal_and_nothing_that_fits_is_left_waiting(first):
    for seed in range(first, first + 60):
        try:
            check_world(seed)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
