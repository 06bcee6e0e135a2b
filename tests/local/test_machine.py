import os

import pytest

from moorage.local import machine
from moorage.local.machine import this_machine


def test_the_one_node_has_the_cores_that_we_may_use(linux):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        (node,) = this_machine().nodes
    finally:
        os.sched_setaffinity(0, cores)
    assert node.capacity.cpu == 1000
    assert node.capacity.memory > 2**26


@pytest.mark.parametrize(
    ("host", "name"), [("big-1.lab.example", "big-1"), ("10.0.0.7", "localhost"), ("", "localhost")]
)
def test_the_node_is_named_after_the_host(monkeypatch, host, name):
    monkeypatch.setattr(machine.socket, "gethostname", lambda: host)
    assert this_machine().nodes[0].name == name
