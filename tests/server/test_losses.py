"""A store that has lost accepted work says so, and a backup brings a server back."""

import os
import shutil
import signal
import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import pytest

from command import QuickShell
from moorage.model.errors import InputError
from moorage.server.store.database import back_up
from moorage.server.store.store import Store
from needs import need
from servers import PATIENCE, Served, as_user
from simulated_core import SimulatedServer

JOB = "jobs: [{name: a, cpu: 2, command: [50, 0]}]"


@pytest.fixture
def crashed(simulated, tmp_path):
    """The store of ten jobs, in a home as a killed server leaves it."""
    for _ in range(10):
        simulated.submit(JOB)
    (home := tmp_path / "crashed").mkdir()
    for name in ("state.db", "state.db-wal", "state.db-watermark"):
        shutil.copy(tmp_path / name, home)
    return home / "state.db"


def flip_a_byte(store):
    with Path(f"{store}-wal").open("r+b") as journal:
        journal.seek(100_000)
        byte = journal.read(1)[0]
        journal.seek(100_000)
        journal.write(bytes([byte ^ 0xFF]))


HARMS = {
    "is empty, and has lost .* the ids 1 to 10": lambda store: os.truncate(store, 0),
    "is missing, and has lost .* the ids 1 to 10": Path.unlink,
    "the ids 1 to 10: state.db-wal is missing": lambda store: Path(f"{store}-wal").unlink(),
    "the ids [2-9] to 10: state.db-wal is missing or damaged": flip_a_byte,
}


def test_a_store_that_was_only_left_open_has_lost_nothing(crashed):
    for _ in range(2):
        with closing(Store(crashed)) as store:
            assert (store.loss, store.count_unfinished()) == (None, 10)


@pytest.mark.parametrize("complaint", HARMS)
def test_a_loss_is_refused_until_it_is_accepted_and_no_id_comes_twice(crashed, complaint):
    HARMS[complaint](crashed)
    before = {file: file.read_bytes() for file in crashed.parent.iterdir()}
    for _ in range(2):
        with pytest.raises(InputError, match=f"(?s){complaint}.*moorage backup.*--accept-loss"):
            Store(crashed)
    assert {file: file.read_bytes() for file in before} == before
    with pytest.raises(InputError):
        back_up(crashed, crashed.parent / "copy.db")
    Store(crashed, accept_loss=True).close()
    with closing(Store(crashed)) as store:
        assert "to 10" in store.loss
        store.settle_loss()
    with closing(Store(crashed)) as store:
        assert (store.loss, store.next_id("work"), store.next_id("attempts")) == (None, 11, 3)


def test_a_lost_cancellation_is_noticed_though_it_took_no_id(simulated, tmp_path):
    simulated.submit(JOB)
    simulated.start().store.remember("drained", {"nodes": []})
    (home := tmp_path / "crashed").mkdir()
    for name in ("state.db", "state.db-watermark"):
        shutil.copy(tmp_path / name, home)
    with pytest.raises(InputError, match=r"lacks its last commit: state\.db-wal"):
        Store(home / "state.db")


def test_the_main_file_of_a_live_store_alone_is_refused_elsewhere_too(crashed, tmp_path):
    shutil.copy(crashed, copy := tmp_path / "alone.db")
    with pytest.raises(InputError, match=r"copied from a live store without alone\.db-wal"):
        Store(copy)


def test_the_wal_of_the_replaced_store_is_kept_off_a_backup(crashed, tmp_path):
    back_up(tmp_path / "state.db", tmp_path / "copy.db")
    shutil.copy(tmp_path / "copy.db", crashed)
    with pytest.raises(InputError, match=r"belongs to the store that state\.db has replaced"):
        Store(crashed)


def test_a_backup_replaces_only_an_earlier_backup(simulated, tmp_path):
    store, copy, notes = (tmp_path / name for name in ("state.db", "copy.db", "notes"))
    notes.write_text("mine")
    for target in (store, Path(f"{store}-wal"), notes, tmp_path, tmp_path / "no" / "such"):
        with pytest.raises(InputError, match="Name another file"):
            back_up(store, target)
    back_up(store, copy)
    simulated.submit(JOB)
    back_up(store, copy)
    assert notes.read_text() == "mine"
    with closing(Store(copy)) as restored:
        assert restored.count_unfinished() == 1


def test_only_who_may_read_the_store_gets_a_backup(simulated, tmp_path):
    need(os.geteuid() == 0, "root")
    with as_user(65534), pytest.raises(InputError, match="Only the user of the server may read"):
        back_up(tmp_path / "state.db", tmp_path / "copy.db")


def test_a_live_backup_is_restored_as_the_manual_says(tmp_path):
    with Served(tmp_path, "--nodes", "1x1") as server:
        home, copy = server.home, tmp_path / "copy.db"
        done = server.wait(server.submit("true"))["id"]
        running = server.submit("sleep", "600")
        waiting = server.submit("sh", "-c", "echo $KEPT", env={"KEPT": "yes", "PATH": os.defpath})
        server.reaches(running, "running")
        QuickShell(tmp_path).moorage("backup", copy, "--home", home.folder)
        assert stat.S_IMODE(copy.stat().st_mode) == 0o600
        later = server.submit("true")
        server.kill()
        os.truncate(home.store, 0)
        assert server.launch().wait(PATIENCE) == 2
        assert "state.db is empty" in server.said

        Path(f"{home.store}-wal").unlink()
        shutil.copy(copy, home.store)
        server.start()
        (warning,) = server.get("/v1/work")["warnings"]
        assert f"the work of the id {later}" in warning
        assert [server.item(each)["state"] for each in (done, running)] == ["succeeded", "running"]
        assert server.submit("true") == later + 1
        server.order(running, "cancel")
        assert server.log(waiting) == "yes\n"


def test_what_ran_at_the_time_of_a_backup_does_not_run_again_in_a_new_home(simulated, tmp_path):
    simulated.submit(JOB)
    simulated.run(1)
    (home := tmp_path / "new").mkdir()
    back_up(tmp_path / "state.db", home / "state.db")
    Store(home / "state.db").close()  # as by a start that fails
    with Served(tmp_path, home=home) as server:
        assert server.wait(1)["state"] == "lost"
        assert "is a backup" in server.get("/v1/work")["warnings"][0]
        server.kill()
        server.start()
        assert server.get("/v1/work")["warnings"] == []


def test_a_first_start_writes_no_rollback_journal_that_a_kill_could_leave(simulated, tmp_path):
    back_up(tmp_path / "state.db", copy := tmp_path / "copy.db")
    Path(f"{copy}-journal").symlink_to(tmp_path / "no" / "such")  # It cannot be written.
    Store(copy).close()


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        ("work SET spec = substr(spec, 1, 40)", "work.spec in the row whose id is 1"),
        ("work SET spec = replace(spec, 'step', 'stop')", "work.spec in the row whose id is 1"),
        ("attempts SET record = '[]'", "attempts.record in the row whose id is 1"),
        ("policies SET json = '{'", "policies.json in the row whose version is 1"),
        ("work SET spec = CAST(x'ff' AS TEXT)", "Could not decode to UTF-8 column 'spec'"),
    ],
)
def test_a_damaged_row_is_named(tmp_path, damage, place):
    (home := tmp_path / "home").mkdir()
    with closing(SimulatedServer(home).start()) as simulated:
        simulated.submit(JOB)
    with closing(sqlite3.connect(home / "state.db", isolation_level=None)) as database:
        database.execute(f"UPDATE {damage}")
    server = Served(tmp_path)
    process = server.launch()
    try:
        assert process.wait(PATIENCE) == 2
    finally:
        process.send_signal(signal.SIGKILL)
    assert f"state.db is damaged: {place}" in server.said
