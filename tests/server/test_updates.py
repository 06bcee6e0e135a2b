"""A rollback is stored with the turn that decides it, wherever the server dies."""

import random
from contextlib import closing

import pytest

from simulated_core import SimulatedServer

GOOD, BAD = "[9999, 0]", "[0, 1]"


class KilledError(BaseException):
    pass


def web(command):
    return f"services: [{{name: web, retries: 1, containers: [{{name: a, command: {command}}}]}}]"


@pytest.mark.parametrize("nodes", ["1x1", "1x2"])
@pytest.mark.parametrize("seed", range(6))
def test_a_rollback_restores_the_command_and_the_inherited_environment(tmp_path, nodes, seed):
    rng, risk = random.Random(seed), 0.0

    def step():
        if rng.random() < risk:
            raise KilledError

    with closing(SimulatedServer(tmp_path, step, nodes).start()) as server:
        server.submit(web(GOOD), env={"PATH": "good"})
        server.run(3)
        server.submit(web(BAD), env={"PATH": "bad"})
        alive = True
        for turn in range(80):
            risk = 0.08 if turn < 60 else 0.0
            try:
                (server if alive else server.start()).run(1)
                alive = True
            except KilledError:
                alive = False
        item = server.item("web")
        assert item["reason"].startswith("was rolled back to revision 0, as revision 1 failed")
        (running,) = server.core.index.running.values()
        assert running.attempt.process.command == ("9999", "0")
        assert (running.attempt.number == 1) == (nodes == "1x2")
        assert server.item("web/a/0")["state"] == "running"
        server.machine.reboot()
        server.start().run(2)
        assert server.machine.submitters["web/a/0"].env == {"PATH": "good"}
