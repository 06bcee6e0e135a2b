"""Random workloads under a careless engine. The scenario's watchdog judges every decision."""

import math
import random
from collections import Counter

import pytest

from builders import any_of, cluster, job, node, rule, service, task, term, workflow
from moorage.model.attempt import Kind, State
from moorage.model.job_reasons import AwaitsDependencies, BehindAtLimit
from moorage.model.service_reasons import BeingPlaced, NodesReserved
from moorage.model.work import OWN_MEMBERS, Job, Service, Workflow
from moorage.scheduler.events import Ended, Ready, Started, Submitted
from scenario import Scenario

TAGS = ["x", "y", "z"]


class World:
    """A random cluster, and work for it in the order of submission."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        # A service that waits for others, or for its node, holds a seat that the watchdog does not
        # see, and an affinity may count it. So a world has either those or affinities.
        self.affinities = rng.random() < 0.5
        names = [f"n{number}" for number in range(rng.randint(1, 5))]
        nodes = [
            node(n, rng.randint(2, 8), rng.choice([None, 8]), rng.choice([0, 2]), self._some("s"))
            for n in names
        ]
        racks = {"r1": names[::2], "r2": names[1::2]}
        zones = {zone: rng.sample(names, rng.randint(1, len(names))) for zone in "ab"}
        self.cluster = cluster(nodes, groups={"rack": racks, "zone": zones})
        self.operator = [rule("x", subject="x", max=1)] if rng.random() < 0.3 else []
        self.work = []
        for number in range(rng.randint(1, 14)):
            make = rng.choice([self._service, self._job, self._job, self._workflow])
            self.work.append(make(f"w{number}"))

    def _some(self, items, chance=0.3):
        return [item for item in items if self.rng.random() < chance]

    def _after(self):
        return self._some([work.name for work in self.work], 0.1)

    def _term(self):
        rng = self.rng
        target = rng.choice([*TAGS, "s", *(w.name for w in self.work if isinstance(w, Service))])
        wants = self.affinities and rng.random() < 0.3
        bounds = {"min": 1} if wants else {"max": rng.randint(0, 2)}
        bounds = {"max_skew": 1} if self.affinities and rng.random() < 0.15 else bounds
        return term(target, rng.choice(["node", "node", "rack", "zone"]), **bounds)

    def _service(self, name):
        rng = self.rng
        rules = [
            any_of(*([self._term()] for _ in range(rng.choice([1, 1, 2]))), weight=weight)
            for weight in self._some([None, None, 1], 0.5)
        ]
        size = {"count": rng.randint(1, 3), "cpu": rng.randint(1, 3), "tagged": self._some(TAGS)}
        after = () if self.affinities else self._after()
        return service(name, *rules, after=after, retries=rng.randint(0, 2), **size)

    def _step(self):
        rng = self.rng
        return {
            "cpu": rng.choice([0, 1, 1, 2, 4]),
            "memory": rng.choice([0, 4]),
            "gpu": rng.choice([0, 0, 0, 1]),
            "tagged": self._some(TAGS, 0.2),
            "runtime": rng.randint(0, 20),
            "time_limit": rng.choice([None, 10, 30]),
            "retries": rng.randint(0, 1),
        }

    def _job(self, name):
        rng = self.rng
        shape = {"count": rng.choice([1, 1, 2, 3]), "array": rng.choice([None, None, range(4)])}
        together = {"min": shape["count"] - 1, "scope": "rack"}
        rules = [rule(OWN_MEMBERS, **together), rule(OWN_MEMBERS, max=0), rule("x", max=0)]
        shape["rules"] = self._some(rules, 0.15)
        return job(name, after=self._after(), priority=rng.randint(0, 1), **shape, **self._step())

    def _workflow(self, name):
        names = [f"t{number}" for number in range(self.rng.randint(1, 4))]
        tasks = [task(n, self._some(names[:i], 0.5), **self._step()) for i, n in enumerate(names)]
        return workflow(name, *tasks, after=self._after())


def play_carelessly(world, preset):
    """Events come late, twice and out of order, and work fails at random."""
    s, rng = Scenario(world.cluster, preset, world.operator), world.rng
    unsubmitted, said, in_the_post = list(world.work), [], []

    def say(event):
        said.append(event)
        s.tell(event)

    while unsubmitted or rng.random() < 0.95:
        move = rng.randrange(8)
        if move == 0 and unsubmitted:
            say(Submitted(unsubmitted.pop(0)))
        elif move == 1 and s.solving:
            in_the_post.append(s.answer())
        elif move == 2 and in_the_post:
            say(in_the_post.pop())
        elif move == 3 and s.running:
            attempt = rng.choice(list(s.running))
            say(rng.choice([Started(attempt), Ready(attempt), Ended(attempt, State.FAILED, 1)]))
        elif move == 4 and said:
            s.tell(*rng.choices(said, k=2))
        elif move == 5 and not world.affinities:
            s.take_down(*(name for name in world.cluster.index if rng.random() < 0.2))
        else:
            s.advance(rng.choice([0, 1, 3]))
    s.tell(*in_the_post)
    s.take_down()
    return s


def play_out(s):
    for _ in range(1000):
        s.confirm()
        s.solve_until_quiet()
        if s.next_due() == math.inf:
            return
        s.advance(s.next_due() - s.now)
    pytest.fail("it never came to rest")


def steps_of(work):
    if isinstance(work, Workflow):
        return {f"{work.name}/{task.name}": task.step for task in work.tasks}
    if isinstance(work, Job):
        return {f"{work.name}[{i}]": work.step for i in work.array or ()} or {work.name: work.step}
    return {}


def fits_beside_services(step, s):
    seats = 0
    for each in s.watchdog.cluster.nodes:
        residents = [m.request for m in s.watchdog.everyone() if m.node == each.name]
        left = {
            r: each.capacity[r] - sum(other[r] for other in residents)
            for r, _ in step.request.items()
        }
        seats += min((left[r] // a for r, a in step.request.items() if a), default=step.count)
    return seats >= step.count


@pytest.mark.parametrize(
    ("preset", "first"),
    [
        ("easy", 0),
        ("easy", 75),
        ("easy", 150),
        ("fcfs", 0),
        ("conservative", 75),
        ("efficiency", 150),
    ],
)
def test_every_decision_is_legal_and_all_that_fits_runs_in_the_end(preset, first):
    for seed in range(first, first + 75):
        check_world(World(seed), preset, seed)


def check_world(world, preset, seed):
    s = play_carelessly(world, preset)
    play_out(s)
    assert s.scheduler.settled, seed
    steps = {name: step for work in world.work for name, step in steps_of(work).items()}
    for name, reason in s.scheduler.reasons():
        assert not isinstance(reason, NodesReserved | BehindAtLimit | BeingPlaced), seed
        follows_a_task = isinstance(reason, AwaitsDependencies) and reason.names[0][0] == "w"
        if name in steps and not follows_a_task:
            assert (
                steps[name].tags
                or steps[name].constraints
                or not fits_beside_services(steps[name], s)
            ), (seed, name)
    s.shut_down()
    assert s.scheduler.finished, seed
    assert not s.running, seed
    verdicts = Counter(
        r.attempt.name for r in s.records if r.last and r.attempt.kind != Kind.SERVICE
    )
    assert verdicts == Counter(steps.keys()), seed
    check_order(world, s, seed)


def check_order(world, s, seed):
    ends = {r.attempt.name: r.end for r in s.records if r.state is State.SUCCEEDED}
    by_name = {work.name: work for work in world.work}
    for work in world.work:
        needs = [name for after in work.after for name in steps_of(by_name[after])]
        parents = {f"{work.name}/{t.name}": t.parents for t in getattr(work, "tasks", ())}
        for name, step in steps_of(work).items():
            before = needs + [f"{work.name}/{parent}" for parent in parents.get(name, ())]
            assert len(s.started(name)) <= step.retries + 1, seed
            for start in s.started(name):
                assert all(ends.get(need, math.inf) <= start for need in before), (seed, name)
