"""One user's constraints never hold up another's work."""

import pytest

from simulated_core import ANA, BOB, SimulatedServer

RUN = "command: [99, 0]"
SHY = {
    "service": f"services: [{{name: shy, containers: [{{name: a, {RUN}}}], constraints: [RULE]}}]",
    "job": f"jobs: [{{name: shy, {RUN}, constraints: [RULE]}}]",
}
DB = {
    "name": f"services: [{{name: db, containers: [{{name: a, {RUN}}}]}}]",
    "tag": f"services: [{{name: db, containers: [{{name: a, tags: db, {RUN}}}]}}]",
    "job": f"jobs: [{{name: db, tags: db, {RUN}}}]",
}


@pytest.fixture
def server(tmp_path):
    server = SimulatedServer(tmp_path, nodes="1x4").start()
    yield server
    server.close()


def shy(kind):
    return SHY[kind].replace("RULE", "{target: db, max: 0}")


@pytest.mark.parametrize("kind", SHY)
@pytest.mark.parametrize("db", DB)
@pytest.mark.parametrize(("owner", "state"), [(BOB, "running"), (ANA, "waiting")])
@pytest.mark.parametrize("restarted", [False, True])
def test_a_limit_keeps_only_its_owners_work_away(server, kind, db, owner, state, restarted):
    server.submit(shy(kind))
    server.run(2)
    (server.start() if restarted else server).submit(DB[db], owner)
    server.run(2)
    assert (server.item("shy")["state"], server.item("db", owner)["state"]) == ("running", state)


@pytest.mark.parametrize("kind", SHY)
def test_its_owners_work_still_keeps_away_from_what_is_there(server, kind):
    server.submit(DB["name"], BOB)
    server.run(2)
    server.submit(shy(kind))
    server.run(2)
    assert server.item("shy")["state"] == "waiting"


@pytest.mark.parametrize("first", [0, 1])
def test_work_that_is_placed_in_one_cycle_is_not_held_up_either(server, first):
    server.submit(DB["name"].replace("db", "other"))
    both = [(shy("service"), ANA), (DB["name"], BOB)]
    for submission in (both[first], both[1 - first]):
        server.submit(*submission)
    server.run(5)
    assert server.item("db", BOB)["state"] == "running"


def test_a_service_comes_back_after_a_reboot_beside_the_others_work_that_it_avoids(server):
    server.submit(shy("service"))
    server.run(2)
    server.submit(DB["name"], BOB)
    server.run(2)
    server.machine.reboot()
    server.start().run(1)
    server.start().run(5)
    assert [server.item(each, BOB)["state"] for each in (1, 2)] == ["running", "running"]
