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


def test_a_process_is_told_who_and_where_it_is(harness):
    ended = harness.run(["env"], name="sweep[0]", index=0, number=2, cpu=1000.5)
    assert variables(ended.log, "MOORAGE_") == {
        "MOORAGE_NAME": "sweep[0]",
        "MOORAGE_ID": "7",
        "MOORAGE_ATTEMPT": "2",
        "MOORAGE_NODE": "n1",
        "MOORAGE_CPU": "1000.5",
        "MOORAGE_LOGS": str(harness.folder / "logs"),
        "MOORAGE_INDEX": "0",
    }


def test_the_submitters_environment_comes_along_but_not_an_outer_runs(open_harness, monkeypatch):
    outer = {"MOORAGE_RANK": "3", "MOORAGE_INDEX": "4", "MOORAGE_HOME": "/h", "A": "1", "B": "1"}
    for name, value in {**outer, "RAW": "caf\udce9"}.items():
        monkeypatch.setenv(name, value)
    seen = variables(open_harness().run(["env"], env={"B": "é $A"}).log)
    assert [seen.get(name) for name in outer] == [None, None, "/h", "1", "é $A"]
    assert seen["RAW"] == "caf\udce9"


def test_each_member_of_a_gang_has_its_rank_and_its_log(harness):
    line = "echo $MOORAGE_RANK/$MOORAGE_COUNT $MOORAGE_NODE $MOORAGE_LEADER $MOORAGE_NODES"
    ended = harness.run(line, name="train", shares=(("n2", 2), ("n1", 1)))
    assert ended.log.name == "train.1.rank0.log"
    assert [log.read_text() for log in sorted(ended.log.parent.iterdir())] == [
        "0/3 n2 n2 n2 n2 n1\n",
        "1/3 n2 n2 n2 n2 n1\n",
        "2/3 n1 n2 n2 n2 n1\n",
    ]


def test_pwd_is_the_workdir_however_that_was_written(harness, monkeypatch):
    (harness.folder / "a").mkdir()
    monkeypatch.chdir(harness.folder)
    for workdir in (Path("a"), Path("a/../a")):
        assert variables(harness.run(["env"], workdir=workdir).log)["PWD"] == f"{harness.folder}/a"
        assert (
            harness.run(["pwd", "-P"], workdir=workdir).log.read_text() == f"{harness.folder}/a\n"
        )


def test_the_command_is_looked_up_on_the_attempts_own_path(harness):
    script(harness.folder / "first/tool", "#!/bin/sh\necho first", mode=0o644)
    (harness.folder / "second/tool").mkdir(parents=True)
    script(harness.folder / "third/tool", "#!/bin/sh\necho third")
    assert harness.run(["tool"], env={"PATH": "first:second:third"}).log.read_text() == "third\n"
    assert harness.run(["tool"], env={"PATH": "first"}).exit_code == 126
    assert harness.run(["env"], env={"PATH": "third"}).exit_code == 127


def test_signals_and_files_are_not_inherited(linux, open_harness):
    read, write = os.pipe()
    os.set_inheritable(write, True)
    handlers = {s: signal.signal(s, signal.SIG_IGN) for s in (signal.SIGHUP, signal.SIGQUIT)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGCHLD})
    try:
        harness = open_harness()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        os.close(read)
        os.close(write)
    masks = harness.run(["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]).log.read_text().split()
    libcs_own = 0b11 << 31
    assert [int(mask, 16) & ~libcs_own for mask in masks[1::2]] == [0, 0]
    files = harness.run("ls /proc/$$/fd; readlink /proc/$$/fd/0").log.read_text().split()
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
def test_what_cannot_start_fails_and_says_why(harness, command, options, code, reason):
    script(harness.folder / "plain", "#!/bin/sh\n", mode=0o644)
    script(harness.folder / "bare", "echo hello\n")
    script(harness.folder / "windows", "#!/bin/sh\r\necho hello\r\n")
    ended = harness.run(command, **options)
    assert harness.event_types() == [Ended]
    assert (ended.state, ended.exit_code) == (State.FAILED, code)
    assert reason in ended.reason
    assert ended.log.read_text() == f"moorage: {ended.reason}\n"
    assert harness.run("true").state == State.SUCCEEDED


def test_a_gang_that_starts_in_part_is_stopped_and_never_called_started(harness):
    ended = harness.run(["sleep", "600"], shares=(("n1", 1), ("bad\0", 1)))
    assert (ended.state, ended.exit_code) == (State.FAILED, 126)
    assert harness.event_types() == [Ended]


def test_work_fails_when_its_log_cannot_be_made(harness):
    shutil.rmtree(harness.folder / "logs")
    (harness.folder / "logs").touch()
    ended = harness.run("true")
    assert (ended.state, ended.log) == (State.FAILED, None)
    assert "cannot create the log" in ended.reason


def test_any_name_gets_a_log_of_its_own_inside_the_folder(harness):
    names = ["db/main/0", "sweep[3]", "größe", "..", "../../x", "-rf", "a\nb", "Job", "job"]
    logs = [harness.run("true", name=name).log for name in [*names, "語" * 900 + "/last"]]
    assert {log.parent for log in logs} == {harness.folder / "logs"}
    assert [log.name for log in logs] == [
        *("db-main-0.1.log", "sweep-3.2.log", "größe.3.log", "work.4.log", "x.5.log"),
        *("rf.6.log", "a-b.7.log", "Job.8.log", "job.9.log"),
        f"{'語' * 20}--{'語' * 18}-last.10.log",
    ]


def test_a_second_run_leaves_the_logs_of_the_first_alone(open_harness):
    first, second = open_harness().run("echo 1").log, open_harness().run("echo 2").log
    assert (first.read_text(), second.read_text()) == ("1\n", "2\n")
