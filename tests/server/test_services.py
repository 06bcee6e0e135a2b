"""Scale, update and drain with real processes, which note their own starts and stops."""

import json
import socket
import sys
from contextlib import suppress

import pytest

from servers import Served, eventually

SERVE = """
note() { echo "$1 $VERSION $MOORAGE_INDEX" >> diary; }
trap 'note stop; rm -f up-$MOORAGE_INDEX; exit' TERM
note start
[ $VERSION = broken ] && exit 3
touch up-$MOORAGE_INDEX
sleep 600 & wait
"""


def web(version, count=2, cpu=1, ready="test -e up-$MOORAGE_INDEX"):
    return f"""
    services:
      - name: web
        retries: 0
        containers:
          - {{name: app, count: {count}, cpu: {cpu}, env: {{VERSION: {version}}},
             command: [sh, serve.sh], ready: {ready}}}
        constraints: [{{target: web, max: 0}}]
    """


@pytest.fixture
def server(tmp_path):
    (tmp_path / "serve.sh").write_text(SERVE)
    with Served(tmp_path, "--nodes", "3x2") as served:
        served.send(web("v1"))
        says(served, "has 2 of 2 replicas ready.")
        yield served


def says(server, words):
    eventually(lambda: words in server.item("web", "/why")["details"][0], words)


def diary(server):
    return (server.folder / "diary").read_text().splitlines()


def test_a_service_grows_shrinks_and_leaves_a_drained_node(server):
    server.order("web", "scale", count=4)
    says(server, "is to grow by 2 replicas: needs")
    server.order("web", "scale", count=3)
    says(server, "has 3 of 3 replicas ready.")
    server.post("/v1/nodes/drain", {"nodes": server.item("web")["nodes"][0]})
    says(server, "though drained")
    (drained,) = (node["name"] for node in server.get("/v1/nodes")["nodes"] if node["drained"])
    server.order("web", "scale", count=2)
    says(server, "has 2 of 2 replicas ready.")
    first, second = server.item("web")["nodes"]
    assert drained not in (first, second)
    assert [line.split()[0] for line in diary(server)] == ["start"] * 3 + ["stop"]

    server.post("/v1/nodes/undrain", {"nodes": drained})
    server.post("/v1/nodes/drain", {"nodes": first})
    eventually(lambda: set(server.item("web")["nodes"]) == {drained, second}, "the move")


def test_an_update_that_crashes_is_rolled_back_and_the_next_goes_on_though_the_server_is_killed(
    server,
):
    server.send(web("v2", cpu=3))
    says(server, "cannot be placed")
    # It is never ready, so its predecessor stays however long it takes to crash.
    server.send(web("broken", ready="test -e nothing"))
    rolled_back = "was rolled back to revision 0, as revision 2 failed: 1:web/app/1 exited"
    says(server, rolled_back)
    server.kill()
    server.start()
    assert server.item("web")["reason"].startswith(rolled_back)
    assert diary(server)[2:] == ["start broken 1"]
    server.send(web("v3"))
    says(server, "has 2 of 2 replicas ready.")
    assert all(f"stop v1 {index}" in diary(server) for index in "01")


LISTEN = """
import os, pathlib, socket
port = pathlib.Path("port")
with socket.create_server(("127.0.0.1", int(port.read_text()) if port.exists() else 0)) as server:
    port.write_text(str(server.getsockname()[1]))
    while True:
        with server.accept()[0] as client:
            client.sendall(os.environ["VERSION"].encode())
"""


def lone(command, version="v1", **keys):
    container = {"name": "app", "command": command, "env": {"VERSION": version}}
    container |= {"ready": keys.pop("ready")} if "ready" in keys else {}
    return json.dumps({"services": [{"name": "web", "containers": [container], **keys}]})


def states(server):
    return [attempt["state"] for attempt in server.item("web")["attempts"]]


def test_a_service_on_a_fixed_port_survives_a_typo_untouched_and_can_be_updated(tmp_path):
    def answer():
        with suppress(OSError, ValueError):
            port = int((tmp_path / "port").read_text())
            with socket.create_connection(("127.0.0.1", port)) as line:
                return line.recv(9)

    listen = [sys.executable, "-c", LISTEN]
    with Served(tmp_path, "--nodes", "1x2") as server:
        server.send(lone(listen))
        eventually(lambda: answer() == b"v1")
        server.send(lone("pyton serve.py", ready="test -e nothing", retries=0))
        says(server, "was rolled back")
        assert (states(server), answer()) == (["running", "failed"], b"v1")
        server.send(lone(listen, "v2"))
        eventually(lambda: answer() == b"v2")


def test_a_hang_is_rolled_back_although_the_predecessor_answered_its_probe(tmp_path):
    works = "trap 'rm up; exit' TERM; touch up; sleep 600 & wait"
    with Served(tmp_path, "--nodes", "1x2") as server:
        server.send(lone(works, ready="test -e up"))
        says(server, "has 1 of 1 replica ready.")
        server.send(lone("sleep 600", ready="test -e up", progress_deadline="1s"))
        says(server, "web/app/0 was not ready within 1s")
        eventually(lambda: states(server).count("running") == 1 and (tmp_path / "up").exists())
