"""A server outlives the removal of its home, and no second one gives its nodes out again."""

import shutil
import signal
from contextlib import suppress

import pytest

from moorage.local.shim import procfs
from moorage.model.errors import InputError
from moorage.server.home import for_server
from moorage.server.home_lock import locked_home
from servers import PATIENCE, Served, eventually

UNTIL_GO = "echo $$ >>pids; until [ -e go ]; do sleep 0.02; done; exit 4"


def started(server):
    job = server.submit("sh", "-c", UNTIL_GO)
    pids = server.folder / "pids"
    return job, int(eventually(lambda: pids.exists() and pids.read_text()))


def is_alive(pid):
    process = procfs.look_up(pid)
    return bool(process and not process.zombie)


def until_it_serves_again(server):
    def answers():
        with suppress(OSError):
            return "sets its home up again" in server.said and server.get("/v1/server")

    assert eventually(answers)["pid"] == server.process.pid


@pytest.mark.parametrize("part", ["", "keeper", "state.db", "state.db-wal", "socket"])
def test_the_server_sets_it_up_again_with_its_queue_and_its_running_work(tmp_path, part):
    with Served(tmp_path, "--nodes", "1x1") as server:
        (running, pid), waiting = started(server), server.submit("echo", "next")
        removed = server.home.folder / part
        shutil.rmtree(removed) if removed.is_dir() else removed.unlink()
        until_it_serves_again(server)
        server.kill()
        server.start()
        assert server.get("/v1/work")["warnings"] == []
        assert is_alive(pid)
        assert server.item(waiting)["state"] == "waiting"
        (tmp_path / "go").touch()
        assert server.wait(running)["exit_code"] == 4
        assert server.log(waiting) == "next\n"
        assert (tmp_path / "pids").read_text() == f"{pid}\n"


def test_it_stops_with_its_work_if_the_folder_above_is_gone_too(tmp_path):
    server = Served(tmp_path, home=tmp_path / "above" / "home").start()
    try:
        _, pid = started(server)
        shutil.rmtree(tmp_path / "above")
        assert server.process.wait(PATIENCE) == 3
    finally:
        (tmp_path / "go").touch()
        server.process.send_signal(signal.SIGKILL)
    assert "was removed, and cannot be made again" in server.said
    assert not is_alive(pid)


def test_no_second_server_comes_in_before_the_first_has_noticed(tmp_path):
    home = for_server(tmp_path / "home")
    with locked_home(home):
        shutil.rmtree(home.folder)
        with pytest.raises(InputError, match="A server is running"), locked_home(home):
            pass


def test_a_server_removes_no_socket_but_its_own(tmp_path):
    home = for_server(tmp_path / "home")
    with locked_home(home):
        home.socket.unlink()
        home.socket.touch()
    assert home.socket.exists()
