"""The server's answers in a terminal."""

import io
import os
import pty
import re
import termios

import pytest
from rich.cells import cell_len

from moorage.report import queue_terminal
from moorage.report.screen import Screen

NOW = 1_800_000_000


def item(number=1, **keys):
    return {
        **{"id": number, "name": "train", "kind": "job", "user": "ana", "state": "waiting"},
        **{"cpu": 2, "memory": 0, "resources": {}, "nodes": [], "parts": {"waiting": 1}},
        **keys,
    }


def piped(show, *arguments, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    show(Screen(stream), *arguments)
    stream.seek(0)
    return stream.read()


def in_terminal(columns, show, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    with os.fdopen(ours, "rb", 0) as reader, os.fdopen(theirs, "w", encoding="utf-8") as writer:
        show(Screen(writer), *arguments)
        writer.write("\0")
        writer.flush()
        written = b""
        while not written.endswith(b"\0"):
            written += os.read(reader.fileno(), 4096)
    return written[:-1].decode()


@pytest.fixture(autouse=True)
def _colors(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)


def test_what_runs_comes_first_and_what_waits_has_its_start_and_reason():
    items = [
        item(9, estimated_start=NOW + 3000, reason="behind 10:fit", resources={"gpu": 1}),
        item(10, name="fit", state="running", start=NOW - 600, time_limit=3600, memory=2**33),
    ]
    assert piped(queue_terminal.show_items, items, NOW).splitlines() == [
        "ID  NAME   USER  STATE    NEEDS           TIME",
        "10  fit    ana   running  2 cores, 8Gi    10m of 1h",
        " 9  train  ana   waiting  2 cores, 1 GPU  starts in ~50m  behind 10:fit",
    ]


def test_wide_letters_keep_the_columns_aligned():
    lines = piped(queue_terminal.show_items, [item(1, name="学習"), item(2)], NOW).splitlines()[1:]
    assert len({cell_len(line.partition("waiting")[0]) for line in lines}) == 1


def test_what_the_terminal_cannot_encode_is_spelled_out():
    assert r"caf\xe9" in piped(
        queue_terminal.show_items, [item(name="café")], NOW, encoding="ascii"
    )


@pytest.mark.parametrize("columns", [50, 80, 120])
def test_a_long_reason_is_kept_whole_within_the_terminal(columns):
    reason = "needs 2 GPUs and " * 10 + "nothing else"
    shown = in_terminal(columns, queue_terminal.show_items, [item(reason=reason)], NOW)
    assert "\x1b[33mwaiting" in shown
    text = re.sub(r"\x1b\[\d+m", "", shown)
    assert max(map(len, text.splitlines())) <= columns
    assert reason in " ".join(text.split())


def test_no_color_is_obeyed(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in in_terminal(80, queue_terminal.show_items, [item()], NOW)


def test_nothing_of_a_users_steers_the_terminal():
    bad = "\x1b]0;x\x07\x9b2J\u202e\udcff"
    attempt = {"id": 1, "attempt": 1, "name": bad, "state": "failed", "nodes": [bad]}
    one = item(name=bad, user=bad, reason=bad, nodes=[bad], resources={bad: 1}, details=[bad])
    one |= {"command": [bad], "workdir": bad, "attempts": [attempt, attempt]}
    node = {"name": bad, "drained": True, "running": 0, "capacity": {bad: 1}, "used": {}}
    version = {"version": 1, "time": NOW, "by": bad, "reason": bad}
    views = [
        (queue_terminal.show_items, [one], NOW),
        (queue_terminal.show_total, [one], 1),
        (queue_terminal.show_item, one, NOW),
        (queue_terminal.show_why, one, NOW),
        (queue_terminal.show_load, [node]),
        (queue_terminal.show_drained, [bad], [node]),
        (
            queue_terminal.show_policy,
            {"version": 1, "versions": [version], "text": bad, "autopilot": bad},
        ),
    ]
    for view in views:
        shown = re.sub(r"\x1b\[\d+m|\r\n", "", in_terminal(100, *view))
        assert shown.isprintable()
        assert r"\x1b" in shown


def test_the_load_adds_up_the_nodes_and_leaves_out_what_has_no_limit():
    node = {"drained": False, "capacity": {"cpu": 8, "memory": None}, "used": {"cpu": 3}}
    with_gpus = {"capacity": {"cpu": 8, "memory": 2**30, "gpu": 2}, "used": {"cpu": 1, "gpu": 1}}
    nodes = [{**node, "name": "n1"}, {**node, **with_gpus, "name": "g1"}]
    assert piped(queue_terminal.show_load, nodes) == "2 nodes: 4 of 16 cores, 1 of 2 GPUs in use.\n"
