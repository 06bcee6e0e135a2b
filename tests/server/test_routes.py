"""A real server, as docs/http.md describes it."""

import csv
import io
import json
import os
import signal
import stat

import pytest

import moorage
from servers import RefusedError, Served, eventually

UNTIL_TOLD = "echo begun; until [ -e {0} ]; do sleep 0.02; done; echo over; exit 5"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("routes")) as served:
        yield served


def test_a_command_keeps_its_arguments_folder_and_environment(shared):
    words = ["", "a b", "$HOME", "\udcff", "010"]
    line = 'printf "<%s>" "$@" "$PWD" "$ODD" "${PYTEST_VERSION-none}" "$MOORAGE_NAME"'
    job = shared.submit("/bin/sh", "-c", line, "-", *words, env={"ODD": "\udcfe\n"})
    assert shared.wait(job)["state"] == "succeeded"
    expected = "".join(f"<{w}>" for w in (*words, shared.folder, "\udcfe\n", "none", "sh"))
    assert shared.item(job, "/log") == os.fsencode(expected)
    assert shared.item(job)["command"][4:] == words


def test_a_log_is_followed_to_its_end_and_why_gives_the_cause(shared):
    job = shared.submit("sh", "-c", UNTIL_TOLD.format("go"), name="{odd}%2F")
    eventually(lambda: shared.item("{odd}%2F", "/log") == b"begun\n")
    assert shared.item(job, "/wait?timeout=0")["state"] == "running"
    assert sum(node["used"]["cpu"] for node in shared.get("/v1/nodes")["nodes"]) == 1
    (shared.folder / "go").touch()
    assert shared.log(job) == "begun\nover\n"
    assert shared.item(job, "/log?offset=6") == b"over\n"
    assert shared.wait(job)["exit_code"] == 5
    assert "exited with status 5" in shared.item(job, "/why")["details"][0]


def test_parts_have_their_own_state_and_logs(shared):
    ids = shared.send("""
        jobs:
          - {name: sweep, array: 0-1, command: "echo $MOORAGE_INDEX; exit $MOORAGE_INDEX"}
          - {name: gang, count: 2, command: echo $MOORAGE_RANK}
        workflows:
          - {name: flow, tasks: [{name: a, command: echo a}, {name: b, after: a, command: echo b}]}
    """)["ids"]
    parts = [shared.wait(each)["parts"] for each in ids]
    assert parts == [{"succeeded": 1, "failed": 1}, {"succeeded": 1}, {"succeeded": 2}]
    assert [shared.item(f"sweep[{i}]")["state"] for i in (0, 1)] == ["succeeded", "failed"]
    assert [shared.log(each) for each in ("sweep[1]", "flow/a")] == ["1\n", "a\n"]
    assert shared.item("gang", "/log?rank=1") == b"1\n"
    assert [log["name"] for log in shared.item("flow", "/logs")["logs"]] == ["flow/a", "flow/b"]


def test_a_service_is_planned_placed_scaled_and_cancelled(shared):
    text = """
        services:
          - name: web
            containers: [{name: app, command: sleep 600}]
            constraints: [{target: web, max: 0}]
    """
    (web,) = shared.send(text)["ids"]
    shared.reaches(web, "running")
    shared.order("web", "scale", count=2)
    eventually(lambda: sorted(shared.item(web)["nodes"]) == ["n1", "n2"])
    dry = shared.send("services: [{name: db, containers: [{name: a, cpu: 2}]}]", dry_run=True)
    assert (dry["ids"], list(dry["plan"]["unplaced"])) == ([], ["db"])
    assert "db" in dry["text"]
    shared.order(web, "cancel")
    assert shared.wait(web)["state"] == "cancelled"


def test_an_upload_that_stalls_holds_up_no_other(shared):
    head = b"POST /v1/work HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n"
    with shared.connect() as stalled:
        stalled.sendall(head + b"{")
        shared.get("/v1/server")
        assert shared.wait(shared.submit("true"))["state"] == "succeeded"
        stalled.sendall(b"}")
        assert b"did not arrive" not in stalled.recv(2**16)


def test_history_and_setup_are_the_input_of_a_score(shared, tmp_path):
    job = shared.wait(shared.submit("true"))
    shared.post("/v1/policy", {"preset": "conservative", "reason": "a trial"})
    setup = tmp_path / "setup.json"
    setup.write_text(json.dumps(shared.get("/v1/setup")))
    (tmp_path / "history.csv").write_bytes(shared.get("/v1/history"))
    workload = moorage.load(setup, tmp_path / "history.csv")
    assert [node.name for node in workload.cluster.nodes] == ["n1", "n2"]
    assert workload.policy.queue.backfill == "conservative"
    assert moorage.score(workload).to_dict()["jobs"] >= 1
    rows = csv.DictReader(io.StringIO(shared.get(f"/v1/history?since={job['end']}").decode()))
    assert [row["id"] for row in rows] == [str(job["id"])]
    assert shared.post("/v1/policy/rollback")["policy"]["preset"] == "fair-share"


COMMAND = {"command": ["true"], "folder": "/"}


def sent(text):
    return {"files": [{"name": "a.yaml", "folder": "/", "text": text}]}


@pytest.mark.parametrize(
    ("path", "body", "refusal"),
    [
        ("/v1/work", b"{", "400: The request is not valid JSON"),
        ("/v1/work", b"[" * 100_000, "400: The request is not valid JSON"),
        ("/v1/work", [], "400: The request is not a JSON object"),
        ("/v1/work", {}, "400: There is nothing to submit"),
        ("/v1/work", COMMAND | {"uid": 0}, '400: .* unknown key "uid"'),
        ("/v1/work", COMMAND | {"folder": "here"}, "400: .* not an absolute path"),
        ("/v1/work", COMMAND | {"command": ["a\0"]}, "400: An argument is not"),
        ("/v1/work", COMMAND | {"command": []}, "400: The command is empty"),
        ("/v1/work", COMMAND | {"env": {"A": 1}}, '400: "A" in env is not'),
        ("/v1/work", COMMAND | {"umask": True}, "400: umask is not a whole number"),
        ("/v1/work", COMMAND | {"job": {"memory": "512"}}, '400: job "true": memory is 512'),
        ("/v1/work", COMMAND | {"job": {"array": "1-300000"}}, "429: The queue takes 250,000"),
        ("/v1/work", sent("jobs: [{name: a}]"), "400: a.yaml:1: .* has no command"),
        ("/v1/work", sent("jobs: [{name: a, image: b}]"), "400: a.yaml:1: .* has an image"),
        ("/v1/work", sent("jobs: [{name: a, command: x, submit: 1h}]"), "400: .* a submit time"),
        ("/v1/work", sent("policy: {preset: fcfs}"), "400: .* cannot be sent with this command"),
        ("/v1/work", sent("rings: [{name: r, work: 1, command: x}]"), "(?s)400: .*takes no rings"),
        ("/v1/work", sent("x" * 2**24), "413: The request is above 16Mi"),
        ("/v1/work", COMMAND | {"umask": 512}, "400: umask is not from 0 to 511"),
        ("/v1/work", COMMAND | {"key": "\udcff" * 201}, "400: key is longer than 200"),
        ("/v1/work", COMMAND | {"\udcff": None}, "400: .* unknown key"),
        ("/v1/work", COMMAND | {"env": []}, "400: env is not an object"),
        ("/v1/work", COMMAND | {"env": {"\ud800": ""}}, "400: A name in env is not"),
        ("/v1/work", COMMAND | {"dry_run": 1}, "400: dry_run is not true or false"),
        ("/v1/work", COMMAND | {"folder": None}, "400: The request has no folder"),
        ("/v1/work", {"command": "true"}, "400: command is not a list"),
        ("/v1/work", {"files": [1]}, "400: A file is not a JSON object"),
        ("/v1/work", {"files": [{"folder": "/"}]}, "400: A file has no text"),
        ("/v1/work", {"files": [{"text": ""}]}, "400: A file has no folder"),
        ("/v1/work", {"files": [{"text": 1}]}, "400: text is not a string"),
        ("/v1/work", sent("\ud800"), "400: a.yaml contains an unpaired Unicode surrogate"),
        ("/v1/work/1/scale", {"count": None}, "400: The request has no count"),
        ("/v1/work/1/scale", {"count": 1.0}, "400: count is not a whole number"),
        ("/v1/work/1/priority", {"priority": 10**30}, "400: priority is not from"),
        ("/v1/work/1/hold", {"now": 1}, '(?s)400: .* unknown key "now".*It takes none'),
        ("/v1/work?all=2", None, "400: all is .* not a whole number up to 1"),
        ("/v1/work?whose=me", None, '400: The query has the unknown key "whose"'),
        ("/v1/work?limit=-1", None, "400: limit is"),
        ("/v1/work?state=asleep", None, '400: "asleep" is no state'),
        ("/v1/work/99999", None, "404: There is no work"),
        ("/v1/work/1/wait?timeout=nan", None, "400: timeout is"),
        ("/v1/nodes/drain", {"nodes": "n9"}, "400: .*n9"),
        ("/v1/policy", {"preset": "quick"}, "400: .*quick"),
        ("/v1/policy/rollback", {"version": 99}, "400: There is no version 99"),
        ("/v2/work", None, "404: There is no such route"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_and_changes_nothing(shared, path, body, refusal):
    before = shared.get("/v1/work?all=1")["total"]
    with pytest.raises(RefusedError, match=refusal):
        shared.ask("GET" if body is None else "POST", path, body)
    assert shared.get("/v1/work?all=1")["total"] == before


def test_a_second_server_is_refused_and_the_store_is_private(shared):
    assert shared.launch().wait(60) == 2
    assert "already" in shared.said
    assert shared.get("/v1/server")["pid"] == shared.process.pid
    modes = {stat.S_IMODE(file.stat().st_mode) for file in shared.home.folder.glob("state.db*")}
    assert modes == {0o600}


def test_stopping_the_server_leaves_work_running(server):
    early, late = (server.submit("sh", "-c", UNTIL_TOLD.format(name)) for name in "ab")
    eventually(lambda: server.item(early, "/log") and server.item(late, "/log"))
    assert server.stop(signal.SIGINT) == 0
    (server.folder / "a").touch()
    eventually(lambda: any("over" in log.read_text() for log in server.home.logs.glob("*.log")))
    assert server.start().wait(early)["exit_code"] == 5
    assert server.item(late)["state"] == "running"
    assert "Reading the queue: 2 items." in server.said
    (server.folder / "b").touch()
    assert server.log(late) == "begun\nover\n"
