"""What a process sees, where its output goes, and why it may not start."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from moorage.model.attempt import State
from moorage.scheduler.events import Ended


def variables(log, prefix=""):
    lines = log.read_text(errors="surrogateescape").splitlines()
    return dict(line.partition("=")[::2] for line in lines if line.startswith(prefix))


def script(path, text, mode=0o755):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(mode)


@pytest.fixture(autouse=True)
def _no_settings_of_the_tester(monkeypatch):
    for name in [name for name in os.environ if name.startswith("MOORAGE_")]:
        monkeypatch.delenv(name)


def test_a_process_is_told_who_and_where_it_is(bench):
    ended = bench.run(["env"], name="sweep[0]", index=0, number=2, cpu=1000.5)
    assert variables(ended.log, "MOORAGE_") == {
        "MOORAGE_NAME": "sweep[0]",
        "MOORAGE_ID": "7",
        "MOORAGE_ATTEMPT": "2",
        "MOORAGE_NODE": "n1",
        "MOORAGE_CPU": "1000.5",
        "MOORAGE_LOGS": str(bench.folder / "logs"),
        "MOORAGE_INDEX": "0",
    }


def test_the_submitters_environment_comes_along_but_not_an_outer_runs(open_bench, monkeypatch):
    outer = {"MOORAGE_RANK": "3", "MOORAGE_INDEX": "4", "MOORAGE_HOME": "/h", "A": "1", "B": "1"}
    for name, value in {**outer, "RAW": "caf\udce9"}.items():
        monkeypatch.setenv(name, value)
    seen = variables(open_bench().run(["env"], env={"B": "é $A"}).log)
    assert [seen.get(name) for name in outer] == [None, None, "/h", "1", "é $A"]
    assert seen["RAW"] == "caf\udce9"


def test_each_member_of_a_gang_has_its_rank_and_its_log(bench):
    line = "echo $MOORAGE_RANK/$MOORAGE_COUNT $MOORAGE_NODE $MOORAGE_LEADER $MOORAGE_NODES"
    ended = bench.run(line, name="train", shares=(("n2", 2), ("n1", 1)))
    assert ended.log.name == "train.1.rank0.log"
    assert [log.read_text() for log in sorted(ended.log.parent.iterdir())] == [
        "0/3 n2 n2 n2 n2 n1\n",
        "1/3 n2 n2 n2 n2 n1\n",
        "2/3 n1 n2 n2 n2 n1\n",
    ]


def test_pwd_is_the_workdir_however_that_was_written(bench, monkeypatch):
    (bench.folder / "a").mkdir()
    monkeypatch.chdir(bench.folder)
    for workdir in (Path("a"), Path("a/../a")):
        assert variables(bench.run(["env"], workdir=workdir).log)["PWD"] == f"{bench.folder}/a"
        assert bench.run(["pwd", "-P"], workdir=workdir).log.read_text() == f"{bench.folder}/a\n"


def test_the_command_is_looked_up_on_the_attempts_own_path(bench):
    script(bench.folder / "first/tool", "#!/bin/sh\necho first", mode=0o644)
    (bench.folder / "second/tool").mkdir(parents=True)
    script(bench.folder / "third/tool", "#!/bin/sh\necho third")
    assert bench.run(["tool"], env={"PATH": "first:second:third"}).log.read_text() == "third\n"
    assert bench.run(["tool"], env={"PATH": "first"}).exit_code == 126
    assert bench.run(["env"], env={"PATH": "third"}).exit_code == 127


def test_signals_and_files_are_not_inherited(linux, open_bench):
    read, write = os.pipe()
    os.set_inheritable(write, True)
    handlers = {s: signal.signal(s, signal.SIG_IGN) for s in (signal.SIGHUP, signal.SIGQUIT)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
    try:
        bench = open_bench()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(read)
        os.close(write)
    masks = bench.run(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]).log.read_text().split()
    libcs_own = 0b11 << 31
    assert [int(mask, 16) & ~libcs_own for mask in masks[1::2]] == [0, 0]
    files = bench.run("ls /proc/$$/fd; readlink /proc/$$/fd/0").log.read_text().split()
    assert files == ["0", "1", "2", "/dev/null"]


@pytest.mark.parametrize(
    ("command", "options", "code", "reason"),
    [
        (["no-such"], {}, 127, "command 'no-such' not found on PATH"),
        (["./no-such"], {}, 127, "command './no-such' not found"),
        ([""], {}, 127, "command '' not found"),
        (["\x1b[2J"], {}, 127, r"command '\x1b[2J' not found"),
        (["./plain"], {}, 126, "it is not executable"),
        (["./logs"], {}, 126, "it is a folder"),
        (["./bare"], {}, 126, "has no #! line"),
        (["./windows"], {}, 127, "its interpreter was not found"),
        (["true"], {"workdir": Path("/no/such")}, 126, "workdir '/no/such': No such file"),
        (["true", "a\0b"], {}, 126, "null byte"),
        (["true"], {"env": {"A=B": "c"}}, 126, "illegal environment variable name"),
        (["true", "x" * 3_000_000], {}, 126, "Argument list too long"),
    ],
)
def test_what_cannot_start_fails_and_says_why(bench, command, options, code, reason):
    script(bench.folder / "plain", "#!/bin/sh\n", mode=0o644)
    script(bench.folder / "bare", "echo hello\n")
    script(bench.folder / "windows", "#!/bin/sh\r\necho hello\r\n")
    ended = bench.run(command, **options)
    assert bench.story() == [Ended]
    assert (ended.state, ended.exit_code) == (State.FAILED, code)
    assert reason in ended.reason
    assert ended.log.read_text() == f"moorage: {ended.reason}\n"
    assert bench.run("true").state == State.SUCCEEDED


def test_a_gang_that_starts_in_part_is_stopped_and_never_called_started(bench):
    ended = bench.run(["sleep", "600"], shares=(("n1", 1), ("bad\0", 1)))
    assert (ended.state, ended.exit_code) == (State.FAILED, 126)
    assert bench.story() == [Ended]


def test_work_fails_when_its_log_cannot_be_made(bench):
    shutil.rmtree(bench.folder / "logs")
    (bench.folder / "logs").touch()
    ended = bench.run("true")
    assert (ended.state, ended.log) == (State.FAILED, None)
    assert "cannot create the log" in ended.reason


def test_any_name_gets_a_log_of_its_own_inside_the_folder(bench):
    names = ["db/main/0", "sweep[3]", "größe", "..", "../../x", "-rf", "a\nb", "Job", "job"]
    logs = [bench.run("true", name=name).log for name in [*names, "語" * 900 + "/last"]]
    assert {log.parent for log in logs} == {bench.folder / "logs"}
    assert [log.name for log in logs] == [
        *("db-main-0.1.log", "sweep-3.2.log", "größe.3.log", "work.4.log", "x.5.log"),
        *("rf.6.log", "a-b.7.log", "Job.8.log", "job.9.log"),
        f"{'語' * 20}--{'語' * 18}-last.10.log",
    ]


def test_a_second_run_leaves_the_logs_of_the_first_alone(open_bench):
    first, second = open_bench().run("echo 1").log, open_bench().run("echo 2").log
    assert (first.read_text(), second.read_text()) == ("1\n", "2\n")
