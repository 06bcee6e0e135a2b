"""Logs expire, the history stays, and a restart reads no more of it as it grows."""

import csv
import io
import os
import time
from dataclasses import replace

import pytest

from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.server import commands
from moorage.server.disk_space import remove_expired
from moorage.server.permissions import Caller
from moorage.server.store import reader
from moorage.server.store.reader import Period, history_csv

DAY = 86_400


def job(name, seconds=1):
    return f"jobs: [{{name: {name}, command: [{seconds}, 0]}}]"


def service(seconds=10**9):
    return f"services: [{{name: web, containers: [{{name: app, command: [{seconds}, 0]}}]}}]"


def logs_after(server, seconds):
    server.machine.time += seconds
    list(remove_expired(server.store, server.machine, server.view.policy.log_retention))
    return len(list(server.folder.glob("*.log")))


def rows(server, *period):
    now, starts = server.view.now(), server.core.index.starts()
    text = history_csv(server.store.path, server.setup.cluster, Period(*period), now, starts)
    return {row["name"]: row for row in csv.DictReader(io.StringIO(text.decode()))}


def test_old_logs_and_keys_expire_and_the_accounts_stay(simulated):
    simulated.submit(service())
    simulated.run(2)
    simulated.submit(job("old"), key="k")
    simulated.run(1)
    assert [logs_after(simulated, days * DAY) for days in (89, 2)] == [2, 1]
    assert simulated.store.has_expired(2)
    assert simulated.start().item("old")["state"] == "succeeded"
    assert list(rows(simulated)) == ["1:web/app/0", "2:old"]
    assert simulated.submit(job("new"), key="k") == [3]


@pytest.mark.parametrize(("retention", "left"), [("1h", 0), ("never", 1)])
def test_the_policy_says_how_long_logs_are_kept(simulated, retention, left):
    text = f"policy: {{log_retention: {retention}}}".encode()
    policy = simulated.core.policies.overridden([Source("p.yaml", simulated.folder, text)], None)
    commands.set_policy(simulated.core, policy, "root", "")
    simulated.submit(job("a"))
    simulated.run(1)
    assert logs_after(simulated, 1000 * DAY if left else 3601) == left


def test_a_users_files_go_with_the_last_logs_of_work_that_may_have_written_them(simulated):
    folder, elsewhere = simulated.folder / "logs" / "user-0", simulated.folder / "elsewhere"
    simulated.machine.time = time.time()
    simulated.submit(job("a"), Caller(os.geteuid(), "me"))
    simulated.run(1)
    for each in (folder / "deep" / "down", elsewhere):
        each.mkdir(parents=True)
        (each / "file").touch()
    os.utime(folder / "deep" / "down" / "file", (0, 0))
    (folder / "link").symlink_to(elsewhere)
    logs_after(simulated, 89 * DAY)
    assert len(list(folder.rglob("*"))) == 4
    logs_after(simulated, 2 * DAY)
    assert (list(folder.iterdir()), (elsewhere / "file").exists()) == ([], True)


def test_the_history_of_a_period_has_what_overlaps_it_and_what_still_runs(simulated, monkeypatch):
    simulated.submit(service())
    for name in ("early", "middle", "late"):
        simulated.submit(job(name, 10))
        simulated.run(20)
    period = rows(simulated, 1025, 1026)
    assert {name: row["state"] for name, row in period.items()} == {
        "1:web/app/0": "running",
        "3:middle": "succeeded",
    }
    assert list(rows(simulated, 1025, 9999, False)) == ["3:middle", "4:late"]
    monkeypatch.setattr(reader, "_MOST_EXPORTED", 2)
    with pytest.raises(InputError, match="has 3 attempts in that period"):
        rows(simulated)


def test_a_restart_does_no_more_work_as_a_services_past_grows(simulated):
    simulated.submit(service(40))
    simulated.run(45)
    store, ended = simulated.store, simulated.store.attempt(1)

    def steps_after(more):
        first = store.next_id("attempts")
        with store.transaction():
            for number in range(first, first + more):
                store.put_record(replace(ended, attempt=replace(ended.attempt, id=number)), 0)
        steps = []
        store._database.set_progress_handler(lambda: steps.append(1), 10)
        ids = [record.attempt.id for record in store.attempts_of_unfinished()]
        store._database.set_progress_handler(None, 0)
        assert (ids[:2], ids[-1]) == ([1, 2], first + more - 1)
        return len(steps)

    assert steps_after(300) * 1.1 > steps_after(3000)
