"""Preemption from a workload file, in virtual time and with real processes."""

import csv

import pytest

WORK = """
    nodes: [{name: n1, cpu: 1}]
    policy: {preemption: true}
    jobs:
      - {name: filler, preemptible: true, runtime: 60, command: test -e done || sleep 60}
      - {name: urgent, priority: 1, submit: 0.2, runtime: 1, command: touch done}
"""


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_an_urgent_job_preempts_and_its_victim_runs_again(shell, command):
    shell.json(command, shell.write("w.yaml", WORK), "--history", "h.csv")
    rows = sorted(csv.DictReader(shell.read("h.csv").splitlines()), key=lambda row: row["start"])
    assert [(row["name"], row["state"]) for row in rows] == [
        ("filler", "cancelled"),
        ("urgent", "succeeded"),
        ("filler", "succeeded"),
    ]
