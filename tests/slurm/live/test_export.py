"""`score` and `advise` with `--on slurm`, and what Slurm's own commands export."""

import shutil
import subprocess
import time

import pytest

import logs
import moorage
from command import QuickShell
from moorage.slurm.accounting.cells import COLUMNS
from moorage.slurm.commands import PermissionDeniedError, SlurmError
from moorage.slurm.fetch import SiteExport, checked_diff
from servers import eventually


def in_database(slurm, statement):
    socket = f"--socket={slurm.folder}/db/sock"
    slurm.run("mariadb", "--no-defaults", socket, "slurm_acct_db", stdin=statement)


@pytest.fixture(scope="module")
def two_runs(slurm_of_the_session):
    """One's name has quotes and breaks, and one's looks like a row. Gives their ids."""
    slurm = slurm_of_the_session
    cells = {"JobID": 77, "User": "x", "AllocTRES": "cpu=1", "State": "FAILED", "ExitCode": "1:0"}
    cells |= dict.fromkeys(("Submit", "Eligible", "Start", "End"), int(time.time()))
    row = "|".join(str(cells.get(column, "")) for column in COLUMNS.split(","))
    names = ("\n'a' \"b\"|c\r", f"forged\n{row}")
    jobs = [slurm.submit("-n2", "-t1", "-J", name, script="sleep 1") for name in names]
    # By id, sacct finds a job seconds before its whole record has come.
    lately = ("sacct", "-aXnP", "--starttime=now-1hour", "-oJobID,State")
    done = {f"{job}|COMPLETED" for job in jobs}
    eventually(lambda: done <= set(slurm.run(*lately).splitlines()), "the accounts")
    slurm.run("sacctmgr", "--immediate", "add", "cluster", "past")
    return jobs


@pytest.fixture
def conf(slurm, two_runs, monkeypatch):
    """Under it those two are all the history. Other tests' records keep coming for seconds."""
    theirs = f"SELECT * FROM lab_job_table WHERE id_job IN ({','.join(two_runs)})"
    in_database(slurm, f"DELETE FROM past_job_table; INSERT INTO past_job_table {theirs}")
    conf = slurm.new_folder() / "slurm.conf"
    conf.write_text(slurm.conf.read_text().replace("ClusterName=lab", "ClusterName=past"))
    monkeypatch.setenv("SLURM_CONF", str(conf))
    return conf


@pytest.fixture
def busy_months(slurm, conf):
    """In the accounting database, as no test can wait for them."""
    rows, began = [], int(time.time()) - 80 * 86400
    for number, (at, runtime, cores, limit, user) in enumerate(logs.jobs(1500, load=0.2), 10**6):
        at, cores = began + at // 2, max(cores // 2, 1)
        times = f"{at},{at},{at},{at + runtime},{limit // 60}"
        rows.append(f"({number},{user % 10},{times},'1={cores},4=1','n1',1,'batch',3)")
    columns = "id_job,id_user,time_submit,time_eligible,time_start,time_end,timelimit,tres_alloc"
    columns += ",nodelist,nodes_alloc,`partition`,state"
    in_database(slurm, f"INSERT IGNORE INTO past_job_table ({columns}) VALUES {','.join(rows)}")


def test_score_fetches_the_history_and_no_name_passes_for_a_row(conf, tmp_path):
    answer = QuickShell(tmp_path).json("score", "--on", "slurm", "--since", "1h")
    assert answer["states"] == {"succeeded": 2}
    assert 0 < answer["metrics"]["utilization"] <= 4 / 16


def test_a_job_that_still_runs_is_fetched(slurm):
    job = slurm.submit()

    def states():
        return dict(SiteExport.take().accounting(["JobID", "State"], 3600, 0))

    eventually(lambda: states().get(job) == "RUNNING", "its record")


def test_a_long_history_is_fetched_in_slices_that_slurmdbd_allows(slurm, tmp_path, monkeypatch):
    """Each job spans several slices."""
    now, day = int(time.time()), 86400
    starts = {2 * 10**6 + n: now - (n + 3) * day for n in range(20)}
    rows = [f"({job},0,{at},{at},{at},{at + 2 * day},'n1',1,3)" for job, at in starts.items()]
    columns = "id_job,id_user,time_submit,time_eligible,time_start,time_end"
    columns += ",nodelist,nodes_alloc,state"
    in_database(slurm, f"INSERT IGNORE INTO lab_job_table ({columns}) VALUES {','.join(rows)}")
    try:
        with slurm.accounting_configured(MaxQueryTimeRange="1-00:00:00"):
            slurm.become("games", tmp_path, monkeypatch)
            found = SiteExport.take().accounting(["JobID", "Start"], 30 * day, day / 2)
            assert sorted((int(job), int(at)) for job, at in found) == sorted(starts.items())
    finally:
        in_database(slurm, f"DELETE FROM lab_job_table WHERE id_job >= {min(starts)}")


def test_shares_that_slurmdbd_hides_are_not_taken_for_all(slurm, tmp_path, monkeypatch):
    with slurm.accounting_configured(PrivateData="users"):
        slurm.become("games", tmp_path, monkeypatch)
        with pytest.raises(PermissionDeniedError, match="With PrivateData=users"):
            SiteExport.take().shares(tmp_path)


def test_an_error_names_the_command_and_no_temporary_file(slurm, conf, tmp_path, monkeypatch):
    odd = f'#!/bin/sh\n{slurm.folder}/bin/scontrol "$@" | sed s/CPUTot=4/CPUTot=many/\n'
    (tmp_path / "scontrol").write_text(odd)
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for command in ("score", "advise", "serve --home home"):
        message = QuickShell(tmp_path).moorage(*command.split(), "--on", "slurm", status=2).stderr
        assert "scontrol show nodes:" in message
        assert "/scontrol show" not in message


def test_an_empty_history_is_named(slurm, conf, tmp_path):
    in_database(slurm, "DELETE FROM past_job_table")
    done = QuickShell(tmp_path).moorage("score", "--on", "slurm", status=2)
    assert "no job on record for the last 90d" in done.stderr


def test_a_period_of_the_cluster_is_clipped_and_has_what_still_runs(slurm, conf, tmp_path):
    now, day = int(time.time()), 86400
    in_database(slurm, "DELETE FROM past_job_table")
    # One job of 8 cores ran from 100 to 20 days ago, and one of 16 has run since.
    first, second = now - 100 * day, now - 20 * day
    rows = f"(1000001,{first},{first},{first},{second},'1=8,4=2',3),"
    rows += f"(1000002,{second},{second},{second},0,'1=16,4=4',1)"
    columns = "id_job,time_submit,time_eligible,time_start,time_end,tres_alloc,state"
    in_database(slurm, f"INSERT IGNORE INTO past_job_table ({columns}) VALUES {rows}")

    def in_use(*period):
        answer = QuickShell(tmp_path).json("score", "--on", "slurm", *period)
        return answer["metrics"]["utilization"]

    assert in_use() == pytest.approx((70 * 0.5 + 20) / 90, abs=0.01)
    assert in_use("--since", "30d", "--until", "10d") == pytest.approx(0.75, abs=0.01)
    assert in_use("--since", first + day, "--until", first + 2 * day) == 0.5


def test_the_export_that_an_error_asks_for_works(slurm, two_runs, conf, tmp_path):
    # In an export with a known delimiter, nothing tells the forged row from a true one.
    in_database(slurm, f"DELETE FROM past_job_table WHERE id_job = {two_runs[1]}")
    shell = QuickShell(tmp_path)
    shell.write("short.txt", slurm.run("sacct", "-aXP", "-oJobID,User,State"))
    command = shell.moorage("simulate", "short.txt", status=2).stderr.splitlines()[-1]
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert shell.json("simulate", "jobs.txt", conf)["jobs"] == 1


def test_what_sacctmgr_prints_is_read(slurm, conf, tmp_path):
    for order in (
        "add account physics cluster=past fairshare=3 GrpTRES=cpu=8",
        "add user news cluster=past account=physics fairshare=2 MaxJobs=5",
        "add qos rush priority=9 MaxJobsPU=2",
    ):
        slurm.run("sacctmgr", "-i", *order.split())
    (tmp_path / "conf").write_text(conf.read_text() + "AccountingStorageEnforce=limits")
    for shown in ("assoc tree", "qos names=normal,rush"):
        (tmp_path / shown).write_text(slurm.run("sacctmgr", "-P", "show", *shown.split()))
    policy = moorage.load(*tmp_path.iterdir()).policy
    assert policy.accounts.user_shares["news", "physics"] == 2
    assert policy.accounts.account_shares == {"physics": 3}
    assert policy.accounts.qos_priorities == {"normal": 0, "rush": 9}
    assert SiteExport.of_controller().policy().accounts.qos_priorities["rush"] == 9
    assert [(n.user, n.account, n.qos, n.running, n.resources) for n in policy.limits] == [
        (None, "physics", None, None, {"cpu": 8000}),
        ("news", "physics", None, 5, {}),
        (None, None, "rush", 2, {}),
    ]


def test_advice_is_a_diff_that_slurm_takes_and_the_file_stays(conf, busy_months, tmp_path):
    before = conf.read_bytes()
    asking = ("advise", "--on", "slurm", "--for", "slowdown", "--margin", "200%", "--steps", 16)
    advice = QuickShell(tmp_path).json(*asking)
    assert advice["verdict"] == "change", advice["reason"]
    assert conf.read_bytes() == before
    copy = shutil.copy(conf, tmp_path)
    subprocess.run(["patch", "-p0"], input=advice["diff"], text=True, cwd=tmp_path, check=True)
    assert {edit["new"] for edit in advice["changes"]} <= set(
        QuickShell(tmp_path).read(copy).split()
    )


def test_lines_that_slurm_cannot_parse_give_no_diff(slurm):
    with pytest.raises(SlurmError, match="sinfo fails on a copy"):
        checked_diff(slurm.conf, "lab", ["PriorityWieghtAge=1"])


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("score --on slurm", 3, "scontrol, sacct cannot be found on the PATH"),
        ("score --on slurm --since 2999-01-01", 2, "no time in the past"),
        ("serve --steer", 2, "takes no --steer"),
        ("serve --on slurm --nodes 2", 2, "takes no --nodes"),
    ],
)
def test_what_is_missing_or_has_no_effect_is_named(monkeypatch, tmp_path, flags, status, words):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert words in QuickShell(tmp_path).moorage(*flags.split(), status=status).stderr
