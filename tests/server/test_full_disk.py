"""A full disk refuses new work, and harms none."""

import os
import signal
import subprocess
from contextlib import closing, suppress

import pytest

from moorage.model.errors import InputError
from moorage.server.store.database import back_up
from moorage.server.store.store import Store
from needs import need
from servers import PATIENCE, RefusedError, Served, eventually


@pytest.fixture
def disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder]
    need(os.geteuid() == 0 and subprocess.run(mount).returncode == 0, "the right to mount")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, name="filler"):
    with suppress(OSError), (disk / name).open("wb", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass
    assert not os.statvfs(disk).f_bavail


def test_work_ends_and_is_cancelled_on_a_full_disk_and_the_rest_waits_for_room(tmp_path, disk):
    with Served(tmp_path, "--nodes", "1x2", home=disk / "home") as server:
        ending = server.submit("sh", "-c", "touch up; until [ -e go ]; do sleep 0.02; done; exit 4")
        culprit = server.submit("sleep", "600")
        waiting, unwanted = server.submit("echo", "whole"), server.submit("true")
        eventually((tmp_path / "up").exists)
        fill(disk)
        with pytest.raises(RefusedError, match=r"507: The disk of .* is full"):
            server.submit("true")
        (tmp_path / "go").touch()
        assert server.wait(ending)["exit_code"] == 4
        server.kill()
        server.start()
        for each in (culprit, unwanted):
            server.order(each, "cancel")
            assert server.wait(each)["state"] == "cancelled"
        assert "is full" in server.item(waiting, "/why")["details"][0]
        assert "so make room outside the home" in server.get("/v1/work")["warnings"][0]
        assert (server.item(waiting)["state"], server.item(waiting)["start"]) == ("waiting", None)
        still_full = server.get("/v1/work")["now"]
        (disk / "filler").unlink()
        assert server.wait(waiting)["state"] == "succeeded"
        assert server.item(waiting)["start"] > still_full
        assert server.log(waiting) == "whole\n"
        assert server.submit("true") == unwanted + 1


def test_a_server_that_is_stopped_on_a_full_disk_keeps_the_room_to_start_again(tmp_path, disk):
    with Served(tmp_path, home=disk / "home") as server:
        culprit = server.submit("sleep", "600")
        server.reaches(culprit, "running")
        fill(disk)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE) == 0
        fill(disk, "more")
        back_up(server.home.store, tmp_path / "copy.db")
        server.start()
        server.order(culprit, "cancel")
        assert server.wait(culprit)["state"] == "cancelled"


def test_a_disk_that_has_filled_while_no_server_ran_is_named_as_the_cause(disk):
    Store(disk / "state.db").close()
    fill(disk)
    with pytest.raises(InputError, match="Its disk is full"):
        Store(disk / "state.db")
    (disk / "filler").unlink()
    with closing(Store(disk / "state.db")) as store:
        assert store.loss is None


@pytest.mark.parametrize(
    ("file", "named", "remedy"),
    [
        ("logs/9.9.log", "logs/9.9.log", "truncate -s 0"),
        ("logs/user-7/secret/data", "logs/user-7", "remove files from that folder"),
    ],
)
def test_the_refusal_names_what_is_large_but_no_users_file(tmp_path, disk, file, named, remedy):
    subprocess.run(["mount", "-o", "remount,size=16m", disk], check=True)
    with Served(tmp_path, home=disk / "home") as server:
        (server.home.folder / file).parent.mkdir(parents=True, exist_ok=True)
        fill(disk, f"home/{file}")
        with pytest.raises(RefusedError, match=f"that is {disk}/home/{named}, with .*{remedy}"):
            server.submit("true")
