"""The commands where there is no server yet, none any more, or somebody else's."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path
from shutil import which

import pytest

from command import MOORAGE
from moorage.cli import main
from moorage.server import client
from moorage.server.home import SYSTEM_SOCKET, for_client
from needs import need

UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def listener(tmp_path, monkeypatch):
    """A socket in the place of a server's."""
    monkeypatch.setenv("MOORAGE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as line:
        line.bind("socket")
        line.settimeout(60)
        yield line


@pytest.mark.parametrize(
    "line", ["status", "wait 1", "logs -f 1", "submit -- true", "policy", "score", "advise"]
)
def test_with_no_server_in_a_named_home_the_status_is_3(line, capsys):
    assert main(line.split()) == 3
    assert "No server is running" in capsys.readouterr().err
    assert not Path(os.environ["MOORAGE_HOME"]).exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("submit", "nothing to submit"),
        ("submit --", "no command after"),
        ("submit job.sh -- true", "both a file"),
        ("submit --gpu 1 sleep 5", "Put `--` before"),
        ("submit sleep 5", "moorage submit -- sleep 5"),
        ("submit job.sh", "moorage submit -- ./job.sh"),
        ("submit --name -- true", "--name"),
        ("submit absent.yaml", "absent.yaml"),
        ("cancel", "WORK"),
        ("logs 1 --follow --json", "one JSON document"),
        ("policy set", "nothing to set"),
        ("policy set fcfs", "--policy fcfs"),
        ("score job.sh --home .", "--home"),
        ("serve --web 70000", "--web"),
    ],
)
def test_bad_usage_is_refused_before_a_server_is_asked(shell, monkeypatch, capsys, line, words):
    monkeypatch.chdir(shell.folder)
    shell.write("job.sh", "#!/bin/sh\ntrue\n")
    assert main(line.split()) == 2
    assert words in capsys.readouterr().err


def test_racing_submits_start_one_personal_server_and_say_so(shell, monkeypatch):
    need(not os.path.lexists(SYSTEM_SOCKET), "a machine without a server of its own")
    monkeypatch.delenv("MOORAGE_HOME")
    assert for_client().folder.is_relative_to(shell.folder)
    racers = [shell.start("submit", "--json", "--", "true") for _ in range(3)]
    said = [racer.communicate(timeout=120) for racer in racers]
    pid = client.Client(for_client()).get("/v1/server")["pid"]
    try:
        assert sorted(json.loads(out)["ids"] for out, _ in said) == [[1], [2], [3]]
        assert sum(f"`kill {pid}` stops it" in errors for _, errors in said) == 1
        shell.moorage("wait", "1", "2", "3")
    finally:
        os.kill(pid, signal.SIGTERM)


def test_submit_wait_and_follow_ride_out_a_restart(shell, server, monkeypatch):
    monkeypatch.setenv("MOORAGE_HOME", str(server.home.folder))
    shell.moorage("submit", "--", "sh", "-c", f"echo before; {UNTIL_GO}; echo after; exit 5")
    with shell.start("wait", "1", "--exit-code") as waiting, shell.start("logs", "-f", "1") as logs:
        assert logs.stdout.readline() == "before\n"
        server.kill()
        with shell.start("submit", "--json", "--", "true") as late:
            assert "Trying again" in late.stderr.readline()
            shell.write("go", "")
            server.start()
            assert json.load(late.stdout)["ids"] == [2]
        assert logs.stdout.read() == "after\n"
    assert (waiting.returncode, logs.returncode, late.returncode) == (5, 0, 0)


def test_a_submission_whose_answer_is_lost_is_repeated_with_its_key(listener, monkeypatch, capsys):
    keys = []

    def hang_up_twice():
        for _ in range(2):
            with listener.accept()[0] as line, line.makefile("rb") as request:
                head = list(iter(request.readline, b"\r\n"))
                length = next(h for h in head if h.startswith(b"Content-Length")).split()[1]
                keys.append(json.loads(request.read(int(length)))["key"])
        listener.close()

    listener.listen()
    monkeypatch.setattr(client, "_RESTART_TIMEOUT", 0.5)
    thread = threading.Thread(target=hang_up_twice)
    thread.start()
    assert main(["submit", "--", "true"]) == 3
    thread.join()
    assert keys[0] == keys[1]
    assert f"--key {keys[0]}" in capsys.readouterr().err


def test_a_server_that_is_slow_to_answer_is_waited_for_aloud(listener, monkeypatch):
    def answer(words):
        said.append(words)
        lines.enter_context(listener.accept()[0]).sendall(b"HTTP/1.1 200 OK\r\n" + body)

    said, body = [], b"Content-Length: 2\r\n\r\n{}"
    listener.listen()
    monkeypatch.setattr(client, "_BUSY_NOTICE", 0)
    with ExitStack() as lines:
        assert client.Client(for_client(), answer).get("/v1/work") == {}
    assert "is busy" in said[0]


def test_nothing_is_sent_to_another_users_socket(listener, capsys):
    need(os.geteuid() == 0, "root")
    os.seteuid(65534)  # The kernel notes who it was that began to listen.
    try:
        listener.listen()
    finally:
        os.seteuid(0)
    assert main(["submit", "--", "true"]) == 3
    assert "65534" in capsys.readouterr().err
    with listener.accept()[0] as line:
        assert line.recv(1) == b""


def test_systemd_accepts_the_unit(tmp_path):
    analyze = need(which("systemd-analyze"), "systemd-analyze")
    text = (Path(__file__).parents[2] / "deploy/moorage.service").read_text()
    unit = tmp_path / "moorage.service"
    unit.write_text(text.replace("/usr/local/bin/moorage", MOORAGE))
    done = subprocess.run([analyze, "verify", unit], capture_output=True, text=True, check=True)
    assert unit.name not in done.stderr
