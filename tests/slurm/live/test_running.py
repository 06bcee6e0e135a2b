"""`moorage run --on slurm`, against a real cluster."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import moorage
from command import Shell
from control_plane import eventually
from moorage.slurm.jobs import own_in_accounting, own_in_queue
from slurm_runs import UNTIL_GO, finish, history, remembered, reopen, running, wrap


def test_every_kind_of_work_runs(slurm, shell, run):
    shell.write(
        "work.yaml",
        """
        services:
          - name: db
            containers:
              - {name: main, count: 2, cpu: 500m, memory: 100Mi, ready: "test -e up.$MOORAGE_INDEX",
                 command: "echo $MOORAGE_NODE >up.$MOORAGE_INDEX; exec sleep 600"}
            constraints: [{target: db, max: 0}]
        jobs:
          - {name: client, after: db, command: cat up.0 up.1 >seen}
          - {name: sweep, array: "3,5",
             command: "echo $MOORAGE_NAME $SLURM_ARRAY_TASK_ID >s$MOORAGE_INDEX"}
          - {name: far, array: 5000-5001, command: "echo $MOORAGE_NAME >s$MOORAGE_INDEX"}
          - {name: gang, count: 2, cpu: 3, memory: 1Gi, time_limit: 2m,
             command: "echo $MOORAGE_NODE $MOORAGE_LEADER $MOORAGE_NODES >rank$MOORAGE_RANK"}
        workflows:
          - name: flow
            tasks:
              - {name: first, runtime: 1s, command: echo one >made}
              - {name: second, runtime: 1s, after: first, command: cat made}
        """,
    )
    result = json.loads(run("--json").out)
    rows, seats = history(shell), shell.read("seen").split()
    assert {row["state"] for row in rows.values()} == {"succeeded"}
    assert len(set(seats)) == 2
    assert seats == result["placement"]["db"]["main"]
    assert [shell.read(f"s{i}") for i in (3, 5, 5001)] == [
        "sweep[3] 3\n",
        "sweep[5] 5\n",
        "far[5001]\n",
    ]
    one, other = rows["gang"]["nodes"].split()
    assert shell.read("rank0").split() == [one, one, one, other]
    assert shell.read("rank1").split() == [other, one, one, other]
    assert next(shell.folder.glob("logs/flow-second.*.log")).read_text() == "one\n"
    assert "gang 2 6 2:00" in remembered(slurm, shell, "%j %D %C %l")
    assert remembered(slurm, shell, "%j")[:2] == ["db/main/0", "db/main/1"]
    assert not slurm.queue()


def test_each_failure_has_its_cause(slurm, shell, run):
    shell.write(
        "work.yaml",
        """
        jobs:
          - {name: bad, command: exit 3}
          - {name: next, after: bad, command: "true"}
          - {name: shot, command: kill -9 $$}
          - {name: absent, command: [no-such-program]}
          - {name: astray, workdir: nowhere, command: "true"}
          - {name: slow, time_limit: 1s, command: sleep 600}
          - {name: flaky, retries: 1, command: test $MOORAGE_ATTEMPT = 2}
          - {name: gang, count: 2, command: "[ $MOORAGE_RANK = 1 ] && exit 4; exec sleep 600"}
          - {name: huge, cpu: 5, command: "true"}
          - {name: refused, partition: short, command: "true"}
        """,
    )
    slurm.run("scontrol", "update", "partition=short", "state=drain")
    try:
        said = run(status=1).err
    finally:
        slurm.run("scontrol", "update", "partition=short", "state=up")
    assert {name: (r["state"], r["exit_code"]) for name, r in history(shell).items()} == {
        "bad": ("failed", "3"),
        "next": ("skipped", ""),
        "shot": ("failed", "137"),
        "absent": ("failed", "127"),
        "astray": ("failed", "126"),
        "slow": ("timed_out", ""),
        "flaky": ("succeeded", "0"),
        "gang": ("failed", "4"),
        "huge": ("skipped", ""),
        "refused": ("failed", ""),
    }
    assert "rank 1 exited with status 4" in said
    assert "Slurm refused it: Batch job submission failed: Required partition not available" in said


@pytest.mark.usefixtures("run")
def test_names_commands_and_paths_arrive_as_typed(slurm, shell, monkeypatch):
    odd = "a \"b\" 'c' $(touch made) `touch made` %j \\ |\n#SBATCH --hold\né"
    words = [odd, "", ":", "--help"]
    (folder := shell.folder / odd).mkdir()
    script = 'printf "%s\\0" "$@" "$ODD" "$MOORAGE_NAME" "$PWD" "${LC_ALL-}" "$ENVIRONMENT"'
    env = {"ODD": odd, "ENVIRONMENT": odd}
    job = {"command": ["sh", "-c", script, "sh", *words], "env": env, "workdir": odd}
    jobs = [job | {"name": "alone"}, job | {"name": "gang", "count": 2}]
    shell.write("work.json", json.dumps({"jobs": jobs}))
    monkeypatch.delenv("LC_ALL", raising=False)
    monkeypatch.setenv("SBATCH_ARRAY_INX", "1-3")
    workload = moorage.load(shell.folder / "work.json")
    renamed = tuple(replace(each, name=each.name + odd) for each in workload.jobs)
    assert moorage.run(replace(workload, jobs=renamed), on="slurm", logs=folder).ok
    logs = sorted(folder.glob("*.log"))
    for log, name in zip(logs, ["alone", "gang", "gang"], strict=True):
        assert log.read_text().split("\0") == [*words, odd, name + odd, str(folder), "", odd, ""]
    assert f"<alone{odd}>" in slurm.run("squeue", "--states=all", "--format=<%j>")
    assert not list(shell.folder.rglob("made"))


def test_the_plan_and_the_flags_reach_slurm(slurm, shell, run):
    shell.write(
        "work.yaml",
        """
        jobs: [{name: minor, priority: -1, partition: batch, command: "true"}]
        workflows:
          - name: flow
            tasks:
              - {name: brief, cpu: 4, runtime: 1s, command: "true"}
              - {name: head, cpu: 4, runtime: 1s, command: "true"}
              - {name: tail, cpu: 4, runtime: 9s, after: head, command: "true"}
        """,
    )
    for new in ("qos quick", "account physics", "user root account=physics qos=normal,quick"):
        slurm.run("sacctmgr", "--immediate", "add", *new.split())
    flags = ("--partition", "short", "--account", "physics", "--qos", "quick")
    run(*flags, "--planner", "heft")
    assert remembered(slurm, shell, "%j %P %a %q %y") == [
        "flow/head short physics quick 0",
        "flow/brief short physics quick 2",
        "minor batch physics quick 1000",
        "flow/tail short physics quick 1",
    ]


def test_ctrl_c_cancels_the_runs_jobs_and_no_others(slurm, shell):
    other = slurm.submit("--hold", "--comment=a|b\nc")
    shell.write(
        "work.yaml",
        f"""
        jobs:
          - {{name: many, array: 1-200, cpu: 4, partition: short, command: "{UNTIL_GO}"}}
          - {{name: single, command: "{UNTIL_GO}"}}
        """,
    )
    before = len(slurm.calls())
    with running(shell) as process:
        shell.wait_for("many[1].began")
        slurm.run("scancel", shell.wait_for("single.began").strip())
        assert any("was cancelled in Slurm" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        finish(process, 130)
    rows = history(shell)
    assert {row["state"] for row in rows.values()} == {"cancelled"}
    assert {name for name, row in rows.items() if row["start"]} == {"single", "many[1]"}
    assert slurm.queue() == [other]
    calls = slurm.calls()[before:]
    assert (calls.count("sbatch"), calls.count("scancel")) == (2, 1)


def test_a_service_keeps_off_nodes_that_are_busy_drained_or_reserved(slurm, shell, run):
    slurm.submit("--nodelist=n1")
    eventually(lambda: slurm.queue("%T") == ["RUNNING"], "a busy node")
    shell.write(
        "work.yaml",
        """
        services: [{name: db, containers: [{name: c, cpu: 4, command: sleep 600}]}]
        jobs: [{name: use, after: db, cpu: 3, command: "true"}]
        """,
    )
    theirs = ("reservation=theirs", "nodes=n3", "users=nobody", "start=now", "duration=60")
    slurm.run("scontrol", "create", *theirs)
    slurm.run("scontrol", "update", "node=n2", "state=drain", "reason=test")
    try:
        eventually(lambda: "resv" in slurm.run("sinfo", "--nodes=n3"), "the reservation's start")
        assert json.loads(run("--json").out)["placement"]["db"]["c"] == ["n4"]
    finally:
        slurm.run("scontrol", "delete", "reservation=theirs")
        reopen(slurm)


@pytest.mark.parametrize("others", ["n[2-4]", "n[3-4]"])
def test_a_replica_whose_node_closes_waits_no_longer_than_it_must(
    slurm, shell, monkeypatch, run, others
):
    """n1 is drained just before the first submission, and opened once that is taken back."""
    shell.write(
        "work.yaml",
        """
        services: [{name: db, containers: [{name: c, cpu: 2, command: sleep 600}]}]
        jobs: [{name: use, after: db, command: "true"}]
        """,
    )
    drain = f"mkdir {shell.folder}/once 2>&- && scontrol update node=n1 state=drain reason=test"
    wrap(slurm, shell, monkeypatch, "sbatch", f'{drain}; exec $real "$@"')
    if alone := others == "n[2-4]":
        resume = "(sleep 1; scontrol update node=n1 state=undrain) >&- 2>&- &"
        script = f'case $1 in --state=*) {resume} ;; esac; exec $real "$@"'
        wrap(slurm, shell, monkeypatch, "scancel", script)
    slurm.run("scontrol", "update", f"node={others}", "state=drain", "reason=test")
    try:
        said = run("--json")
        assert said.err.count("db/c/0  submitted") == 2
        assert json.loads(said.out)["placement"]["db"]["c"] == ["n1" if alone else "n2"]
    finally:
        reopen(slurm)


@pytest.mark.parametrize(
    "containers",
    [
        [{"name": "halves", "count": 5, "cpu": "500m"}],
        [{"name": "large", "memory": "8000Mi"}, {"name": "usual"}],
    ],
)
def test_a_replica_counts_as_what_slurm_gives_it(shell, run, containers):
    service = {"name": "db", "containers": [each | {"command": "true"} for each in containers]}
    shell.write("work.yaml", json.dumps({"services": [service]}))
    assert "db" in json.loads(run("--partition", "short", "--json", status=1).out)["unplaced"]


def test_a_service_starts_whole(slurm, shell, run):
    blocker = slurm.submit("--nodelist=n1", "--cpus-per-task=2")
    eventually(lambda: slurm.queue("%T") == ["RUNNING"], "a busy node")
    shell.write(
        "work.yaml",
        """
        services:
          - name: db
            containers:
              - {name: c, count: 4, cpu: 3, ready: "test -e up$MOORAGE_INDEX",
                 command: "touch up$MOORAGE_INDEX; exec sleep 600"}
        jobs: [{name: use, after: db, command: "true"}]
        """,
    )
    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(run)
        try:
            eventually(lambda: slurm.queue("%T").count("RUNNING") == 4, "three seats")
            polls = slurm.calls().count("squeue")
            eventually(lambda: slurm.calls().count("squeue") > polls + 1, "two more polls")
            assert not list(shell.folder.glob("up*"))
        finally:
            slurm.run("scancel", blocker)
    done.result()
    assert len(list(shell.folder.glob("up*"))) == 4


def test_a_job_is_taken_back_if_a_later_service_takes_its_room(slurm, shell, run):
    slurm.submit("--nodelist=n1")
    eventually(lambda: slurm.queue("%T") == ["RUNNING"], "a busy node")
    shell.write(
        "work.yaml",
        """
        services: [{name: db, after: first, containers: [{name: c, cpu: 2, command: sleep 600}]}]
        jobs:
          - {name: first, priority: 1, command: "true"}
          - {name: wide, array: 1-2, count: 4, cpu: 4, command: "true"}
          - {name: single, count: 4, cpu: 4, command: "true"}
          - {name: use, after: db, command: "true"}
        """,
    )
    run(status=1)
    skipped = {name for name, row in history(shell).items() if row["state"] != "succeeded"}
    assert skipped == {"wide[1]", "wide[2]", "single"}
    assert {history(shell)[name]["state"] for name in skipped} == {"skipped"}
    assert {"wide CANCELLED", "single CANCELLED"} <= set(remembered(slurm, shell, "%j %T"))


def test_a_job_that_starts_as_it_is_taken_back_goes_on(slurm, shell, run, monkeypatch):
    blocker = slurm.submit("--nodelist=n1")
    eventually(lambda: slurm.queue("%T") == ["RUNNING"], "a busy node")
    wait = "until [ -e wide.began ]; do sleep 0.1; done"
    wrap(slurm, shell, monkeypatch, "scancel", f'$real {blocker}; {wait}; $real "$@"; touch go')
    shell.write(
        "work.yaml",
        f"""
        services: [{{name: db, after: first, containers: [{{name: c, command: sleep 600}}]}}]
        jobs:
          - {{name: first, priority: 1, command: "true"}}
          - {{name: wide, count: 4, cpu: 4, command: "{UNTIL_GO}"}}
          - {{name: use, after: db, command: "true"}}
        """,
    )
    run()
    assert len(set(shell.read("wide.began").split())) == 1


def test_a_run_rides_out_a_restart_of_the_controller(slurm, shell):
    shell.write(
        "work.yaml",
        f"""
        jobs:
          - {{name: long, command: "{UNTIL_GO}"}}
          - {{name: next, after: long, command: "{UNTIL_GO}"}}
        """,
    )
    slurm.configure(MessageTimeout=2)
    try:
        with running(shell) as process:
            shell.wait_for("long.began")
            with slurm.controller_down():
                assert any("the run waits for Slurm" in line for line in process.stderr)
                slurm.configure()
            shell.write("go", "")
            finish(process)
    finally:
        slurm.configure()
    assert remembered(slurm, shell, "%j %T") == ["long COMPLETED", "next COMPLETED"]


@pytest.mark.parametrize("taken", [True, False])
def test_a_job_runs_once_though_sbatch_gives_no_answer(slurm, shell, run, monkeypatch, taken):
    script = '[ -e lost ] && exec $real "$@"; touch lost; ' + ('$real "$@"; ' if taken else "")
    script += "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    wrap(slurm, shell, monkeypatch, "sbatch", script)
    shell.write("work.yaml", "jobs: [{name: once, command: echo ran >>ran}]")
    run()
    assert (shell.read("ran"), remembered(slurm, shell, "%j")) == ("ran\n", ["once"])


def test_an_array_goes_in_portions_under_a_limit_on_submissions(slurm, shell, run):
    shell.write("work.yaml", "jobs: [{name: a, array: 1-5, command: echo $MOORAGE_INDEX >>ran}]")
    slurm.run("sacctmgr", "--immediate", "add", "qos", "two", "MaxSubmitJobsPerUser=2")
    slurm.run("sacctmgr", "--immediate", "modify", "user", "root", "set", "qos+=two")
    try:
        with slurm.controller_down():
            slurm.configure(AccountingStorageEnforce="limits")
        run("--qos", "two")
    finally:
        with slurm.controller_down():
            slurm.configure()
    assert sorted(shell.read("ran").split()) == list("12345")
    assert len(set(remembered(slurm, shell, "%F"))) >= 3


def test_accounting_tells_the_same_ends_as_the_queue(slurm):
    ids = [slurm.submit(script="exit 3"), slurm.submit("--array=7", script="kill -9 $$") + "_7"]

    def ends(rows):
        return [
            (job.state, job.returncode, job.nodes, job.end) for job in map(rows.get, ids) if job
        ]

    eventually(lambda: not slurm.queue(), "their ends")
    told = ends(own_in_queue())
    assert [end[:2] for end in told] == [("failed", 3), ("failed", -9)]
    eventually(lambda: ends(own_in_accounting(ids)) == told, "the same from sacct")


def test_resume_finds_the_jobs_of_a_run_that_was_killed(slurm, shell, run):
    def write(change):
        shell.write(
            "work.yaml",
            f"""
            jobs:
              - {{name: going, array: 1-2, command: "{UNTIL_GO}"}}
              - {{name: unseen, command: "{UNTIL_GO.replace("-e go", "-e early")}"}}
              - {{name: changed, command: "{UNTIL_GO}; {change}"}}
              - {{name: last, after: unseen, command: touch go}}
            """,
        )

    write("false")
    names = ("going[1]", "going[2]", "unseen", "changed")
    with running(shell):
        for name in names:
            shell.wait_for(f"{name}.began")
        assert "is still going" in run("--resume", status=2).err
    shell.write("early", "")
    eventually(lambda: "unseen" not in slurm.queue("%j"), "an end that nobody sees")
    write("true")
    run("--resume")
    assert [len(shell.read(f"{name}.began").split()) for name in names] == [1, 1, 1, 2]
    assert "changed CANCELLED" in remembered(slurm, shell, "%j %T")


@pytest.mark.parametrize(
    ("job", "nodes", "partition", "message"),
    [
        ("partition: shrot", None, None, "which is not a partition"),
        ("time_limit: 11m", None, "short", 'partition "short" allows 10m'),
        ("cpu: 1", None, "none", 'Slurm has no partition "none"'),
        ("user: nobody", None, None, "Slurm runs it as its submitter"),
        ("image: debian", None, None, "has an image"),
        ("count: 2, constraints: [{target: a, max: 0}]", None, None, "Slurm chooses its nodes"),
        ("cpu: 1", "2", None, "--nodes cannot be given"),
    ],
)
def test_what_slurm_cannot_do_is_refused_beforehand(shell, job, nodes, partition, message):
    file = shell.folder / shell.write("work.yaml", f'jobs: [{{name: a, command: "true", {job}}}]')
    with pytest.raises(moorage.InputError, match=message):
        moorage.run(moorage.load(file, nodes=nodes, on="slurm"), on="slurm", partition=partition)


def test_a_ring_is_refused(shell, run):
    shell.write("work.yaml", 'rings: [{name: heat, work: 1s, command: "true"}]')
    assert 'work.yaml:1: ring "heat" cannot run on slurm' in run(status=2).err


def test_slurms_flags_are_refused_elsewhere(tmp_path):
    shell = Shell(tmp_path)
    shell.write("work.yaml", 'jobs: [{name: a, command: "true"}]')
    with pytest.raises(moorage.InputError, match=r"(?s)takes no --qos.*--on slurm"):
        moorage.run(moorage.load(tmp_path / "work.yaml"), qos="high")
