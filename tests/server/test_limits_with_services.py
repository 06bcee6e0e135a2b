"""One limit over a user's services and jobs, across restarts and changes of the policy."""

import pytest

from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.server import commands
from simulated_core import BOB


def job(name, seconds):
    return f"jobs: [{{name: {name}, command: [{seconds}, 0]}}]"


def service(count):
    return (
        f"services: [{{name: web, containers: [{{name: c, count: {count}, command: [999, 0]}}]}}]"
    )


def limit_users(server, keys):
    text = f"policy: {{limits: {{user: {keys}}}}}"
    policy = server.core.policies.overridden([Source("p.yaml", server.folder, text.encode())], None)
    commands.set_policy(server.core, policy, "root", "")


def states(simulated):
    return [simulated.item(name)["state"] for name in ("web", "a")]


@pytest.mark.parametrize("policy_first", [True, False])
def test_a_job_waits_beside_its_owners_service(simulated, policy_first):
    steps = [
        lambda: limit_users(simulated, "{cpu: 2}"),
        lambda: simulated.submit(service(count=2)),
    ]
    for step in steps if policy_first else reversed(steps):
        step()
        simulated.run(1)
    simulated.submit(job("a", 99))
    simulated.submit(job("b", 99), BOB)
    for _ in range(2):
        assert states(simulated) == ["running", "waiting"]
        assert "in jobs and replicas together" in simulated.item("a")["reason"]
        assert simulated.item("b", BOB)["state"] == "running"
        simulated.start().run(1)


def test_a_service_waits_beside_its_owners_job(simulated):
    limit_users(simulated, "{cpu: 2}")
    simulated.submit(job("a", 9))
    simulated.submit(service(count=2))
    for _ in range(2):
        simulated.run(1)
        assert states(simulated) == ["waiting", "running"]
        assert "in jobs and replicas together" in simulated.item("web")["reason"]
        simulated.start()
    simulated.run(9)
    assert states(simulated) == ["running", "succeeded"]


def test_more_replicas_than_may_run_are_refused(simulated):
    limit_users(simulated, "{running: 2}")
    with pytest.raises(InputError, match=r"would hold 3 replicas, and .* allows 2 replicas"):
        simulated.submit(service(count=3))
