"""`score` with a server that watches Slurm, and remembers only the jobs of its last week."""

import json
from types import SimpleNamespace

import pytest

from moorage.cli import server_connection
from moorage.cli.app import main

DAY, NOW = 86_400, 1_740_787_200
ANSWERS = {
    "/v1/history": (
        "kind,name,user,submit,start,end,cpu,state\n"
        f"job,long,u,{NOW - 28 * DAY},{NOW - 28 * DAY},{NOW},1,succeeded\n"
        f"job,wide,u,{NOW - 7 * DAY},{NOW - 7 * DAY},{NOW},7,succeeded\n"
    ),
    "/v1/setup": "nodes: [{name: n, cpu: 8}]",
}


@pytest.fixture(autouse=True)
def server(monkeypatch):
    client = SimpleNamespace(
        stream=lambda path, _query: [ANSWERS[path].encode()],
        get=lambda _path: {"history_since": NOW - 7 * DAY},
    )
    monkeypatch.setattr(server_connection, "client_for", lambda _home: client)


@pytest.mark.parametrize(
    ("flags", "days"),
    [("", 7), ("--since 30d", 7), ("--since 2025-01-01", 7), ("--since 2d", 2), ("--until 1d", 6)],
)
def test_the_period_reaches_no_further_back_than_its_memory(capsys, flags, days):
    assert main(["score", "--json", *flags.split()]) == 0
    score = json.loads(capsys.readouterr().out)
    assert score["period"]["until"] - score["period"]["since"] == days * DAY
    assert score["metrics"]["utilization"] == 1


def test_a_period_that_it_has_forgotten_is_refused(capsys):
    assert main(["score", "--since", "20d", "--until", "10d"]) != 0
    assert "With --on slurm" in capsys.readouterr().err
