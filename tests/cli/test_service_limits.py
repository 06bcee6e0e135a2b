"""One limit over a user's services and jobs, in virtual time and with real processes."""

import pytest

WORK = """
    nodes: [{name: n1, cpu: 1}]
    policy: {limits: {user: {cpu: 0.3}}}
    services: [{name: web, containers: [{name: app, cpu: 0.2, command: sleep 600}]}]
    jobs:
      - {name: wide, cpu: 0.2, runtime: 1, command: "true"}
      - {name: small, array: 1-2, cpu: 0.1, runtime: 1, command: "true"}
"""


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_jobs_get_only_what_their_owners_service_leaves(shell, command):
    status = int(command == "run")
    shell.moorage(command, shell.write("w.yaml", WORK), "--history", "h.csv", status=status)
    rows = {row["name"]: row for row in shell.rows("h.csv")}
    assert rows["wide"]["state"] == "skipped"
    assert float(rows["small[2]"]["start"]) >= float(rows["small[1]"]["end"])
