"""Preemption from a workload file, in virtual time and with real processes."""

import pytest

WORK = """
    nodes: [{name: n1, cpu: 1}]
    jobs:
      - name: filler
        preemptible: true
        cpu: 0.5
        runtime: 600
        command: touch begun; test -e done || sleep 600
      - {name: cue, cpu: 0.5, runtime: 1, command: until test -e begun; do sleep 0.05; done}
      - {name: urgent, after: cue, runtime: 1, command: touch done}
"""


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_an_ordinary_job_preempts_by_default_and_its_victim_runs_again(shell, command):
    shell.json(command, shell.write("w.yaml", WORK), "--history", "h.csv")
    rows = sorted(shell.rows("h.csv"), key=lambda r: float(r["start"]))
    assert [(row["name"], row["state"]) for row in rows if row["name"] != "cue"] == [
        ("filler", "cancelled"),
        ("urgent", "succeeded"),
        ("filler", "succeeded"),
    ]
