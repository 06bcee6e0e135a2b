"""What `score` shows of a lab's month, and the flags of the period."""

import pytest

from command import QuickShell
from servers import Served

HEADER = "kind,name,user,submit,start,end,cpu,state,resources\n"
NODES = "nodes: [{name: box, cpu: 64, resources: {gpu: 8}}]\n"


@pytest.fixture
def lab(tmp_path):
    """Nine users of cores and three of GPUs, who run for 1,000 s each, one after another."""
    shell = QuickShell(tmp_path)
    needs = ["32,succeeded,"] * 9 + ["1,succeeded,gpu=6"] * 3
    rows = [f"job,j{n},u{n},{n}000,{n}000,{n + 1}000,{need}\n" for n, need in enumerate(needs, 1)]
    shell.write("month.csv", HEADER + "".join(rows))
    shell.write("nodes.yaml", NODES)
    return shell


def test_score_shows_the_users_of_gpus(lab):
    shown = lab.moorage("score", "month.csv", "nodes.yaml").stdout
    assert all(f"User u{n} " in shown for n in (1, 10, 11, 12))
    assert "GPU" in shown[shown.index("Started users") : shown.index("User u10")]


def test_jobs_that_were_cancelled_in_the_queue_did_not_run(lab):
    rows = "".join(f"job,c{n},u1,0,,,1,cancelled,\n" for n in range(99))
    lab.write("month.csv", lab.read("month.csv") + rows)
    assert lab.moorage("score", "month.csv", "nodes.yaml").stdout.startswith("12 jobs ran")


def test_every_command_that_takes_a_history_takes_a_period(lab):
    given = ("month.csv", "nodes.yaml", "--since", "3500s", "--until", "1000s")
    for command in ("score", "simulate"):
        answer = lab.json(command, *given, "--report", "page.html")
        assert answer["period"] == {"since": 9_500, "until": 12_000}
        assert answer["metrics"]["core_seconds"] == 32 * 500 + 2_000
    assert lab.json("advise", *given)["held_out"]["jobs"] == 3
    assert "may be" in lab.moorage("score", "--since", "03/04/2025", status=2).stderr


def test_the_servers_score_has_what_runs_now(lab, monkeypatch):
    work = """
        jobs: [{name: j, cpu: 2, command: echo up > job; sleep 600}]
        services:
          - name: s
            containers: [{name: c, resources: {gpu: 3}, command: echo up > service; sleep 600}]
    """
    with Served(lab.folder, "nodes.yaml") as served:
        monkeypatch.setenv("MOORAGE_HOME", str(served.home.folder))
        lab.moorage("submit", lab.write("work.yaml", work))
        lab.wait_for("job")
        lab.wait_for("service")
        whole, recent = lab.json("score"), lab.json("score", "--since", "1d")
        refused = lab.moorage("score", "--until", "2020-01-01", status=2).stderr
    assert (whole["jobs"], whole["dropped"]) == (0, {"still running": 1})
    assert (recent["jobs"], recent["dropped"]) == (1, {})
    for answer in (whole, recent):
        assert answer["metrics"]["utilization"] > 0
        assert answer["breakdown"]["by_user"][0]["metrics"]["resource_seconds"]["gpu"] > 0
    assert "No work ran on the server" in refused
