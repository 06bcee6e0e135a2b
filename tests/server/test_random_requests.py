"""Seeded stories in which users and the operator do anything at any time."""

import random
from contextlib import closing, suppress

import pytest

import moorage
from moorage.files.source import Source
from moorage.model.errors import MoorageError
from moorage.server import commands
from moorage.server.core import Setup
from moorage.server.view import Selection
from simulated_core import ANA, BOB, ROOT, SimulatedServer

SITES = (
    """
    nodes: [{name: "n[1-3]", cpu: 2, memory: 4Gi, resources: {gpu: 1}}]
    groups: {zone: {a: "n[1-2]", b: n3}}
    partitions: {small: {nodes: n1}}
    """,
    "{nodes: [{name: n2, cpu: 1}], groups: {zone: {a: n2}}}",
    "{nodes: [{name: renamed, cpu: 4, memory: 1Gi}], groups: {zone: {c: renamed}}}",
)
POLICIES = (
    "{preset: fair-share, preemption: true}",
    "{preset: conservative, preemption: false}",
    "{limits: {user: {cpu: 1}}}",
    "{limits: {user: {cpu: 9, running: 2}}}",
)
STEPS = ("cpu: 1", "cpu: 2", "resources: {gpu: 1}", "memory: 2Gi", "tags: x")
JOBS = ("array: 1-3", "count: 2", "retries: 1", "preemptible: true", "partition: small")
RULES = ("", "{target: x, max: 0}", "{target: s0, max: 1, scope: zone}", "{target: s1, min: 1}")


class Story:
    def __init__(self, folder, seed):
        self.chance = random.Random(seed)
        self.pick = self.chance.choice
        self.server = SimulatedServer(folder)
        self.ids = []
        self.move(SITES[0])

    def move(self, text):
        """Other hardware, so nothing runs on."""
        self.server.machine.reboot()
        (path := self.server.folder / "site.yaml").write_text(text)
        files = moorage.load(path)
        self.server.setup = Setup(files.cluster, files)
        self.server.start()

    def step(self, longest=4):
        command = [self.chance.randint(1, longest), self.pick([0, 0, 1])]
        return f"command: {command}, {self.pick(STEPS)}"

    def submit(self):
        after = f"after: '{self.pick(self.ids)}', " if self.ids and self.pick([0, 0, 1]) else ""
        job = f"jobs: [{{{after}name: j, {self.step()}, {self.pick(JOBS)}, time_limit: 9}}]"
        tasks = (
            f"{{name: a, runtime: 2, {self.step()}}}, "
            f"{{name: b, runtime: 1, after: a, {self.step()}}}"
        )
        flow = f"workflows: [{{{after}name: f, tasks: [{tasks}]}}]"
        containers = f"[{{name: {self.pick('cd')}, count: {self.pick([1, 2])}, {self.step(99)}}}]"
        service = (
            f"services: [{{{after}name: s{self.pick('01')}, containers: {containers}, "
            f"constraints: [{self.pick(RULES)}]}}]"
        )
        self.ids += self.server.submit(self.pick([job, job, flow, service]), self.pick([ANA, BOB]))

    def order(self):
        core, item = self.server.core, self.server.find(self.pick(self.ids or [0])).item
        self.pick(
            [
                lambda: commands.cancel(core, ROOT, item),
                lambda: commands.hold(core, ROOT, item),
                lambda: commands.release(core, ROOT, item),
                lambda: commands.reprioritize(core, ROOT, item, self.pick([-1, 5])),
                lambda: commands.scale(core, ROOT, item, self.pick([0, 1, 3]), None),
            ]
        )()

    def operate(self):
        server, core = self.server, self.server.core
        policy = Source("p", server.folder, f"policy: {self.pick(POLICIES)}".encode())
        self.pick(
            [
                server.start,
                lambda: (server.machine.reboot(), server.start()),
                lambda: self.move(self.pick(SITES)),
                lambda: commands.drain(
                    core, ROOT, self.pick(["n1", "n2"]), closed=self.pick([0, 1])
                ),
                lambda: commands.set_policy(core, core.policies.overridden([policy], None), "", ""),
            ]
        )()

    def play(self):
        server = self.server
        for _ in range(60):
            with suppress(MoorageError):
                self.pick([self.submit, self.submit, self.order, self.operate])()
            assert server.core.fault is None
            server.run(self.pick([0, 1, 2]))
            for item in server.view.listed(Selection())["items"]:
                assert server.view.why(server.find(item["id"]))["details"]
            server.view.nodes()
        for each in self.ids:
            commands.cancel(server.core, ROOT, server.find(each).item)
        server.run(2)


@pytest.mark.parametrize("seed", [19, 25, 33, 92])
def test_the_server_never_trips_and_runs_nothing_twice(tmp_path, seed):
    story = Story(tmp_path, seed)
    with closing(story.server) as server:
        story.play()
        assert not server.view.counts()
        assert server.view.listed(Selection(ended=True))["total"] == len(set(story.ids))
        attempts = server.store.ended_attempts()
        ran = [r.attempt for r in attempts if server.machine.log_of(r.attempt).exists()]
        assert len({(each.name, each.number) for each in ran}) == server.machine.runs.total()
        successes = [r.attempt.name for r in attempts if r.state == "succeeded" and r.last]
        assert len(successes) == len(set(successes))
        server.view.history()
