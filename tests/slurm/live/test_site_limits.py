"""`moorage run --on slurm` where the site gives whole nodes, or limits the number of jobs."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from control_plane import eventually
from slurm_runs import UNTIL_GO, finish, history, remembered, running, wrap

pytestmark = pytest.mark.xdist_group("restarts")  # A second cluster, beside the other tests.

WHOLE = ("whole", "Nodes=n[3-4]", "OverSubscribe=EXCLUSIVE")


def write_service(shell, replicas, **job):
    container = {"name": "part", "count": replicas, "command": "touch up; exec sleep 600"}
    job = {"name": "use", "after": "store", "command": "true", **job}
    work = {"services": [{"name": "store", "containers": [container]}], "jobs": [job]}
    shell.write("work.yaml", json.dumps(work))


def test_each_replica_has_a_node_to_itself_where_slurm_gives_whole_nodes(slurm, shell, run):
    with slurm.partition(*WHOLE):
        write_service(shell, 3)
        answer = json.loads(run("--partition", "whole", "--json", status=1).out)
        assert "store" in answer["unplaced"]
        assert not remembered(slurm, shell, "%j")

        write_service(shell, 2)
        answer = json.loads(run("--partition", "whole", "--json", status=1).out)
        assert sorted(answer["placement"]["store"]["part"]) == ["n3", "n4"]
        assert history(shell)["use"]["state"] == "skipped"

        write_service(shell, 2, partition="batch")
        run("--partition", "whole")
        assert history(shell)["use"]["nodes"] in ("n1", "n2")


def test_a_job_for_whole_nodes_is_skipped_if_replicas_stand_on_all_of_them(slurm, shell, run):
    with slurm.partition("whole", "Nodes=n1", "OverSubscribe=EXCLUSIVE"):
        write_service(shell, 1, partition="whole")
        run("--partition", "short", status=1)
    assert history(shell)["use"]["state"] == "skipped"


@pytest.fixture(scope="class")
def enforcing(slurm_of_the_session):
    with slurm_of_the_session.configured(AccountingStorageEnforce="limits"):
        yield


@contextmanager
def qos(slurm, limit):
    name = "".join(filter(str.isalnum, limit)).lower()
    slurm.run("sacctmgr", "--immediate", "add", "qos", name, limit)
    slurm.run("sacctmgr", "--immediate", "modify", "user", "root", "set", f"qos+={name}")
    try:
        probe = ("sbatch", "--test-only", f"--qos={name}", "--wrap=true")
        eventually(lambda: slurm.succeeds(*probe), "the controller to know the QOS")
        yield name
    finally:
        slurm.clear()
        slurm.run("sacctmgr", "--immediate", "modify", "user", "root", "set", f"qos-={name}")


@pytest.mark.usefixtures("enforcing")
class TestLimitsOnJobs:
    @pytest.mark.parametrize(
        ("limit", "reason"),
        [
            ("MaxJobsPU=2", "QOSMaxJobsPerUserLimit"),
            ("GrpTRES=cpu=2", "QOSGrpCpuLimit"),
            ("MaxSubmitJobsPerUser=2", "QOSMaxSubmitJobPerUserLimit"),
        ],
    )
    def test_a_service_that_fills_one_itself_gives_its_nodes_back(
        self, slurm, shell, run, limit, reason
    ):
        with qos(slurm, limit) as name:
            write_service(shell, 3)
            assert reason in run("--qos", name, status=1).err
            assert not slurm.queue()
            assert not (shell.folder / "up").exists()

            write_service(shell, 2)
            assert reason in run("--qos", name, status=1).err
            assert history(shell)["use"]["state"] == "skipped"

    def test_a_submission_is_tried_again_once_the_users_other_job_has_ended(
        self, slurm, shell, run, monkeypatch
    ):
        monkeypatch.setattr("moorage.slurm.engine.sbatch._PAUSE_AT_LIMIT", 1e6)
        shell.write("work.yaml", 'jobs: [{name: a, command: "true"}]')
        with qos(slurm, "MaxSubmitJobsPerUser=1") as name, ThreadPoolExecutor(1) as pool:
            other = slurm.submit(f"--qos={name}")
            before = slurm.calls().count("sbatch")
            done = pool.submit(run, "--qos", name)
            try:
                eventually(lambda: slurm.calls().count("sbatch") > before, "a submission")
                polls = slurm.calls().count("squeue")
                eventually(lambda: slurm.calls().count("squeue") > polls + 1, "its refusal")
            finally:
                slurm.run("scancel", other)
            done.result()
        assert history(shell)["a"]["state"] == "succeeded"

    def test_a_service_waits_for_the_users_other_job(self, slurm, shell, run):
        write_service(shell, 2)
        with qos(slurm, "MaxJobsPU=3") as name, ThreadPoolExecutor(1) as pool:
            others = [slurm.submit(f"--qos={name}") for _ in range(2)]
            eventually(lambda: slurm.queue("%T") == ["RUNNING"] * 2, "the other jobs")
            done = pool.submit(run, "--qos", name)
            try:
                eventually(lambda: "QOSMaxJobsPerUserLimit" in slurm.queue("%r"), "the limit")
                polls = slurm.calls().count("squeue")
                eventually(lambda: slurm.calls().count("squeue") > polls + 2, "three more polls")
            finally:
                slurm.run("scancel", *others)
            done.result()


def test_an_array_is_split_at_max_job_count_and_ctrl_c_is_heard(slurm, shell):
    shell.write("work.yaml", f'jobs: [{{name: a, array: 1-100, command: "{UNTIL_GO}"}}]')
    known = len(slurm.queue("%i", "--states=all", "--array"))
    with slurm.configured(MaxJobCount=known + 12), running(shell) as process:
        eventually(slurm.queue, "a part of the array")
        process.send_signal(signal.SIGINT)
        submissions = slurm.calls().count("sbatch")
        assert "the run waits for Slurm" not in finish(process, 130)
        assert slurm.calls().count("sbatch") <= submissions + 1  # One may have been under way.
        assert not slurm.queue()
    assert {row["state"] for row in history(shell).values()} == {"cancelled"}


def test_the_rest_of_an_array_goes_in_once_the_queue_has_room(slurm, shell, run, monkeypatch):
    """The wrapper stands for a queue that is full for the first three tries."""
    full = "echo 'sbatch: error: Slurm job queue full, sleeping and retrying' >&2; sleep 600"
    script = f'echo >>tries; [ $(wc -l <tries) -gt 3 ] && exec $real "$@"; {full}'
    wrap(slurm, shell, monkeypatch, "sbatch", script)
    shell.write("work.yaml", "jobs: [{name: a, array: 1-16, command: echo $MOORAGE_INDEX >>ran}]")
    run()
    assert sorted(map(int, shell.read("ran").split())) == list(range(1, 17))


def test_a_job_cancelled_during_a_lost_submission_is_not_sent_again(slurm, shell, monkeypatch):
    lost = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
    wrap(slurm, shell, monkeypatch, "sbatch", f"{UNTIL_GO.replace('$MOORAGE_NAME', 'a')}; {lost}")
    shell.write("work.yaml", 'jobs: [{name: a, command: "true"}]')
    with running(shell) as process:
        shell.wait_for("a.began")
        process.send_signal(signal.SIGINT)
        shell.write("go", "")
        finish(process, 130)
    assert shell.read("a.began") == "\n"


def test_a_second_ctrl_c_does_not_wait_for_sbatch(slurm, shell, monkeypatch):
    wrap(slurm, shell, monkeypatch, "sbatch", "echo $$ >began; exec sleep 600")
    shell.write("work.yaml", 'jobs: [{name: a, command: "true"}]')
    with running(shell) as process:
        shell.wait_for("began")
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)  # Two signals of one kind may arrive as one.
        _, said = process.communicate(timeout=100)
    assert "no answer within" not in said
    assert history(shell)["a"]["state"] == "cancelled"
