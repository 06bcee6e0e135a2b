"""Scale, rollover and drain with real processes, which note their own starts and stops."""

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


def web(version, count=2, cpu=1):
    return f"""
    services:
      - name: web
        retries: 0
        containers:
          - {{name: app, count: {count}, cpu: {cpu}, env: {{VERSION: {version}}},
             command: [sh, serve.sh], ready: test -e up-$MOORAGE_INDEX}}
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


def test_a_rollover_halts_at_a_crash_and_goes_on_when_mended_though_the_server_is_killed(server):
    server.send(web("v2", cpu=3))
    says(server, "cannot be placed")
    server.send(web("broken"))
    says(server, "has halted its rollover")
    server.kill()
    server.start()
    says(server, "has halted its rollover")
    server.send(web("v3"))
    says(server, "has 2 of 2 replicas ready.")
    assert diary(server)[2:] == [
        *("stop v1 1", "start broken 1", "start v3 1"),
        *("stop v1 0", "start v3 0"),
    ]
