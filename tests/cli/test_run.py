import json
import os
import pty
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from command import EXAMPLES, MOORAGE


def test_the_tour_serves_backfills_and_reports(shell):
    # `prepare` lasts until `quick` has run, however slow the machine is.
    tour = (EXAMPLES / "tour.yaml").read_text().replace("sleep 2", "touch backfilled")
    tour = tour.replace("sleep 5", "'until test -e backfilled; do sleep 0.02; done'")
    shell.write("tour.py", (EXAMPLES / "tour.py").read_text())
    arguments = ("--report", "tour.html", "--history", "tour.csv")
    result = shell.json("run", shell.write("tour.yaml", tour), *arguments)
    assert result["placement"]["library"] == {"shelf": ["a1"]}
    assert sorted(result["placement"]["web"]["proxy"]) == ["a1", "a2", "b1", "b2"]
    assert result["states"] == {"succeeded": 12}
    start = {row["name"]: float(row["start"]) for row in shell.rows("tour.csv")}
    assert start["prepare"] < start["quick"] < start["train"]
    (log,) = Path(result["logs"]).glob("words-total.*.log")
    assert log.read_text().startswith("38 words")
    assert "prepare" in shell.read("tour.html")
    assert shell.json("score", "tour.csv")["efficiency"] == result["efficiency"]


def test_the_tour_comes_with_the_package(shell):
    assert shell.json("tour")["states"] == {"succeeded": 12}
    assert "words/total" in shell.read("tour.html")


def test_a_failure_is_retried_and_then_skips_what_comes_after(shell):
    work = """
        nodes: [{name: n1, cpu: 2}]
        jobs:
          - {name: flaky, retries: 2, command: test $MOORAGE_ATTEMPT = 2}
          - {name: broken, retries: 1, command: echo oops; exit 3}
          - {name: after, after: broken, command: touch never}
          - {name: slow, time_limit: 0.2s, command: sleep 60}
          - {name: huge, cpu: 3, command: touch never}
    """
    result = shell.json("run", shell.write("w.yaml", work), "--history", "h.csv", status=1)
    failures = {failure["name"]: failure for failure in result["failures"]}
    states = {name: failure["state"] for name, failure in failures.items()}
    assert states == {
        "broken": "failed",
        "after": "skipped",
        "slow": "timed_out",
        "huge": "skipped",
    }
    assert Path(failures["broken"]["log"]).read_text() == "oops\n"
    assert failures["huge"]["reason"].startswith("needs 3 cores")
    rows = [(r["state"], r["exit_code"]) for r in shell.rows("h.csv") if r["name"] == "flaky"]
    assert rows == [("failed", "1"), ("succeeded", "0")]
    assert not (shell.folder / "never").exists()


def test_a_service_that_fails_is_restarted_and_its_users_wait_until_it_is_ready(shell):
    work = """
        services:
          - name: db
            containers:
              - name: main
                cpu: 0.1
                command: test $MOORAGE_ATTEMPT = 3 && touch up && sleep 60
                ready: test -e up
        jobs: [{name: load, cpu: 0.1, after: db, command: test -e up}]
    """
    result = shell.json("run", shell.write("w.yaml", work))
    assert result["states"] == {"failed": 2, "succeeded": 2}


def test_a_job_waits_for_its_submit_time(shell):
    work = "jobs: [{name: now, command: 'true'}, {name: later, submit: 0.5s, command: 'true'}]"
    launched = time.time()
    shell.moorage("run", shell.write("w.yaml", work), "--history", "h.csv")
    now, later = shell.rows("h.csv")
    assert float(now["submit"]) <= float(later["submit"]) <= float(later["start"])
    assert float(later["start"]) >= launched + 0.5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_whole_tree_and_keeps_the_history(shell, number):
    work = """
        nodes: [{name: n1}]
        jobs:
          - {name: tree, command: sleep 600 & echo $! > child; wait}
          - {name: queued, command: touch never}
          - {name: future, submit: 1h, command: touch never}
    """
    with shell.start("run", shell.write("w.yaml", work), "--history", "h.csv") as process:
        child = int(shell.wait_for("child"))
        process.send_signal(number)
        _, errors = process.communicate(timeout=60)
    assert process.returncode == 130, errors
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
    assert [row["state"] for row in shell.rows("h.csv")] == ["cancelled"] * 3


def test_with_only_services_it_runs_until_interrupted(shell):
    # The start of the second shows that the run knows the first to be ready.
    work = """
    nodes: [{name: n1, cpu: 2}]
    services:
      - {name: s, containers: [{name: c, command: sleep 600}]}
      - name: t
        after: [s]
        containers: [{name: c, command: echo 1 > up; sleep 600, ready: exit 1}]
    """
    with shell.start("run", shell.write("w.yaml", work), "--json") as process:
        shell.wait_for("up")
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=60)
    assert process.returncode == 130
    assert json.loads(output)["states"] == {"succeeded": 1, "cancelled": 1}


def test_a_service_that_cannot_be_placed_does_not_hold_up_the_jobs(shell):
    work = """
        services: [{name: big, containers: [{name: c, cpu: 9, command: sleep 600}]}]
        jobs: [{name: small, command: touch ran}]
    """
    result = shell.json("run", shell.write("w.yaml", work), "--nodes", "2x4", status=1)
    assert list(result["unplaced"]) == ["big"]
    assert (shell.folder / "ran").exists()


def test_a_terminal_shows_why_work_waits(shell):
    work = """
        jobs:
          - {name: one, command: "until [ -e seen ]; do sleep 0.02; done"}
          - {name: two, after: one, command: 'true'}
    """
    ours, theirs = pty.openpty()
    command = [MOORAGE, "run", shell.write("w.yaml", work)]
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, cwd=shell.folder, env=environment, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown, deadline = b"", time.monotonic() + 120
        with suppress(OSError):  # Linux ends a terminal's output with EIO
            while chunk := os.read(ours, 4096):
                shown += chunk
                if b"two waits for one" in shown or time.monotonic() > deadline:
                    (shell.folder / "seen").touch()
    os.close(ours)
    assert b"two waits for one" in shown


def test_what_cannot_be_run_is_refused_before_anything_starts(shell):
    work = """\
        jobs:
          - {name: fine, command: touch never}
          - {name: silent, runtime: 5}
    """
    errors = shell.moorage("run", shell.write("w.yaml", work), status=2).stderr
    assert errors.startswith('w.yaml:3: job "silent" has no command to run.')
    assert [path.name for path in shell.folder.iterdir()] == ["w.yaml"]
