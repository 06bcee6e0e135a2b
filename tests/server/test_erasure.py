"""An environment is kept only for as long as a retry can need it, and then leaves no trace."""

import random
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from command import QuickShell
from moorage.server import commands
from moorage.server.event_loop import ENVIRONMENT_RETENTION
from moorage.server.store.database import reader
from servers import Served, eventually
from simulated_core import ANA, SimulatedServer


def on_disk(home):
    """Through a process of its own: closing a file here would release SQLite's locks on it."""
    return subprocess.check_output(["cat", *home.glob("state.db*")])


def erase(server):
    while server.store.erase_environments(server.machine.time - ENVIRONMENT_RETENTION, 50):
        pass
    assert server.store.clean_journal()


def test_a_live_server_erases_it_after_a_success_and_status_shows_it_only_if_asked(tmp_path):
    with Served(tmp_path) as server:
        shell, home = QuickShell(tmp_path), server.home.folder
        failed = server.wait(server.submit("/bin/false", env={"TOKEN": "for-a-retry"}))["id"]
        done = server.wait(server.submit("/bin/true", env={"TOKEN": "hunter2"}))["id"]
        assert server.item(done)["env"] is None
        eventually(lambda: b"hunter2" not in on_disk(home), "the erasure")
        assert b"for-a-retry" in on_disk(home)
        assert "for-a-retry" not in shell.moorage("status", failed, "--json", "--home", home).stdout
        assert "=for-a-retry" in shell.moorage("status", failed, "--env", "--home", home).stdout


def test_the_variables_of_all_kinds_of_work_go_in_their_time(simulated, tmp_path):
    service = "services: [{name: s, env: {A: %s}, containers: [{name: c, command: [999, 0]}]}]"
    simulated.submit(service % "secret-1", env={"B": "secret-2"})
    simulated.run(3)
    simulated.submit(service % "secret-3", env={"B": "secret-4"})
    simulated.submit(
        """
        jobs: [{name: bad, env: {A: secret-5}, command: [1, 1]}]
        workflows: [{name: w, env: {A: quickly-gone}, tasks: [{name: t, command: [1, 0]}]}]
        """,
        env={"B": "secret-6"},
    )
    simulated.run(10)
    commands.cancel(simulated.core, ANA, simulated.find("s").item)
    simulated.run(3)
    erase(simulated)
    assert b"quickly-gone" not in on_disk(tmp_path)
    assert simulated.item("bad")["env"] == {"A": "secret-5", "B": "secret-6"}
    simulated.machine.time += ENVIRONMENT_RETENTION
    erase(simulated)
    assert b"secret-" not in on_disk(tmp_path)
    assert (simulated.item("bad")["env"], simulated.item("bad")["command"]) == (None, ["1", "1"])


@pytest.mark.parametrize("nodes", ["1x2", "1x4"])
def test_a_running_service_keeps_only_the_revisions_that_it_can_come_back_to(tmp_path, nodes):
    def update(secret, command, count):
        container = f"{{name: c, count: {count}, env: {{A: {secret}}}, command: {command}}}"
        service = f"services: [{{name: s, retries: 1, containers: [{container}]}}]"
        server.submit(service, env={"B": secret})
        for _ in range(200):
            server.store.erase_revisions(1, server.core.index.items[1].work)
            server.run(1)
        erase(server)

    with closing(SimulatedServer(tmp_path, nodes=nodes).start()) as server:
        update("secret-1", "[9999, 0]", 2)
        update("current", "[9998, 0]", 1)
        assert b"secret-" not in on_disk(tmp_path)
        update("secret-2", "[0, 1]", 1)
        assert "rolled back" in server.item("s")["reason"]
        server.machine.reboot()
        server.start().run(2)
        (running,) = server.core.index.running.values()
        assert running.attempt.process.command == ("9998", "0")
        assert server.machine.submitters["s/c/0"].env == {"B": "current"}
        update("next", "[9997, 0]", 1)
        assert b"secret-" not in on_disk(tmp_path)


def test_a_live_server_erases_the_former_revisions_of_a_service(tmp_path):
    service = "services: [{name: s, retries: 999, containers: [{name: c, command: [%d, 0]}]}]"
    (home := tmp_path / "home").mkdir()
    with closing(SimulatedServer(home).start()) as simulated:
        for seconds, token in [(9999, "hunter2"), (9998, "rotated")]:
            simulated.submit(service % seconds, env={"TOKEN": token})
            simulated.run(200)
    assert b"hunter2" in on_disk(home)
    with Served(tmp_path):
        eventually(lambda: b"hunter2" not in on_disk(home), "the erasure")
    assert b"rotated" in on_disk(home)


def test_no_copy_stays_in_pages_that_were_split_or_freed(simulated, tmp_path):
    chance = random.Random(1)
    for number in range(400):
        code = int(chance.random() < 0.3)
        value = ("stays" if code else "leaves") + "." * 20
        job = f"cpu: 100m, env: {{A: {value}}}, command: [{chance.randint(1, 30)}, {code}]"
        env = {"N": str(number), "B": value * chance.choice([1, 5, 30, 400])}
        simulated.submit(f"jobs: [{{name: a, {job}}}]", env=env)
        if chance.random() < 0.3:
            simulated.run(1)
            simulated.store.erase_environments(0, 50)
    while simulated.core.index.items:
        simulated.run(1)
    erase(simulated)
    assert b"stays" in on_disk(tmp_path)
    assert b"leaves" not in on_disk(tmp_path)


def test_a_reader_only_postpones_the_cleaning_of_the_wal(simulated, tmp_path):
    simulated.submit("jobs: [{name: a, command: [1, 0]}]", env={"A": "hunter2"})
    simulated.run(2)
    with closing(reader(simulated.store.path)) as export:
        export.executescript("BEGIN; SELECT * FROM work")
        simulated.store.erase_environments(0, 50)
        assert not simulated.store.clean_journal()
    erase(simulated)
    assert b"hunter2" not in on_disk(tmp_path)


def test_a_store_of_version_1_loses_those_of_ended_work_and_of_its_free_pages(tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as database:
        database.executescript((Path(__file__).parent / "samples" / "1.sql").read_text())
        database.executescript("""
            PRAGMA secure_delete = OFF;
            INSERT INTO environments VALUES (8, x'08', '{"variables":{"A":"secret-of-ended"}}');
            INSERT INTO environments VALUES (9, x'09', replace(hex(zeroblob(9999)), 0, 'secret'));
            DELETE FROM environments WHERE id = 9;
            UPDATE work SET environment = 8, state = 'succeeded' WHERE name = 'done';
            UPDATE sqlite_sequence SET seq = 70 WHERE name = 'work';
        """)
    with closing(SimulatedServer(tmp_path).start()) as server:
        erase(server)
        assert b"secret" not in on_disk(tmp_path)
        assert server.item("held")["env"]["SEED"] == "1"
        assert server.submit("jobs: [{name: a, command: [1, 0]}]") == [71]
