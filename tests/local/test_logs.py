"""Logs are capped, tell what they lack, and outlive their folder and the shim."""

import os
import random
import re
import shutil
import signal
import sys

import pytest

from moorage.local.shim import logs as capped
from moorage.model.attempt import State
from moorage.scheduler.events import Ended

MI = 2**20
WAIT = "until [ -e go ]; do sleep 0.02; done"
MARK = re.compile(rb"\nmoorage: (\d+) bytes of output were cut here, because [^\n]+\n")


def counted(last):
    return "".join(f"{number}\n" for number in range(1, last + 1)).encode()


def assert_accounts_for(seen, output):
    """What is there is in its place, and the marks count just what is not."""
    position, pieces = 0, MARK.split(seen)
    for piece, missing in zip(pieces[::2], [*pieces[1::2], 0], strict=True):
        assert output[position : position + len(piece)] == piece
        position += len(piece) + int(missing)
    assert position == len(output)


def test_a_log_below_the_cap_is_whole(open_harness):
    ended = open_harness(log_limit=MI).run("seq 150000")
    assert (ended.log.read_bytes(), ended.lost_output) == (counted(150_000), "")


def test_a_long_log_keeps_its_start_and_its_end_and_says_what_is_missing(open_harness):
    ended = open_harness(log_limit=MI).run("seq 900000")
    log = ended.log.read_bytes()
    head, missing, tail = MARK.split(log)
    assert_accounts_for(log, counted(900_000))
    assert len(log) <= MI
    assert min(len(head), len(tail)) > MI // 5
    assert head.endswith(b"\n")
    assert ended.state == State.SUCCEEDED
    assert ended.lost_output == (
        f"{int(missing):,} bytes were cut from the middle of its log, "
        "because the log reached policy.log_limit"
    )
    assert capped.cut_so_far(ended.log) == ended.lost_output


def test_each_member_of_a_gang_and_a_ready_command_are_capped(open_harness):
    harness = open_harness(log_limit=MI)
    gang = harness.run("[ $MOORAGE_RANK = 0 ] || seq 400000", shares=(("n1", 2),))
    assert gang.lost_output.startswith("rank 1: ")
    harness.start("sleep 600", ready="[ -e once ] && exec sleep 600; touch once; seq 400000; false")
    assert "were cut here" in harness.read("logs/job.2.ready.log")
    assert all(log.stat().st_size <= MI for log in (harness.folder / "logs").glob("*.log"))


@pytest.mark.parametrize("seed", range(20))
def test_a_reader_that_follows_misses_only_what_it_is_told(tmp_path, seed):
    chance = random.Random(seed)
    output = counted(60_000) if seed % 2 else chance.randbytes(400_000)
    descriptor = os.open(tmp_path / "log", os.O_RDWR | os.O_APPEND | os.O_CREAT)
    disk = capped.Disk()
    disk.allowance = lambda _: chance.choice([0, 20_000, 90_000])
    log = capped.CappedLog(descriptor, 64_000, disk)
    seen, position, written = b"", 0, 0
    while position < len(output):
        piece = output[written : written + chance.choice([10, 3_000, 70_000])]
        log.write(piece)
        written += len(piece)
        assert os.fstat(descriptor).st_size <= 64_000
        data, position = capped.read(descriptor, position, chance.choice([100, 2_000, 30_000]))
        seen += data
    os.close(descriptor)
    assert_accounts_for(seen, output)
    assert_accounts_for((tmp_path / "log").read_bytes(), output)


def test_noisy_work_leaves_room_on_a_small_disk(served, small_disk):
    home = small_disk("24m")
    served.serve()
    noisy = [served.start("yes | head -c 6000000; echo end") for _ in range(24)]
    for ended in (served.expect(Ended, attempt) for attempt in noisy):
        assert ended.lost_output.endswith("because the disk was low on space")
        assert ended.log.read_text().endswith("y\nend\n")
    quiet = served.run("seq 20000")
    assert (quiet.log.read_bytes(), quiet.lost_output) == (counted(20_000), "")
    assert shutil.disk_usage(home).free > 4 * MI


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(MI))


def test_output_that_a_full_disk_refuses_is_told_as_lost(served, small_disk):
    home = small_disk("256k")
    served.serve()
    attempt = served.start(f"seq 1000; {WAIT}; seq 1000")
    log = served.engine.log_of(served.running[attempt])
    served.until(lambda: log.exists() and log.read_bytes() == counted(1000))
    fill(home)
    empty = served.run("echo result")
    assert empty.lost_output == "7 bytes could not be written to its log: No space left on device"
    (served.folder / "go").touch()
    assert "could not be written" in served.expect(Ended, attempt).lost_output
    assert log.read_text().endswith("bytes of output were lost here: No space left on device\n")


def test_output_is_held_back_until_a_full_disk_has_room_again(served, small_disk):
    home = small_disk("256k")
    served.serve()
    fill(home)
    attempt = served.start(f"echo first; echo >said; {WAIT}; echo second")
    served.read("said")
    (home / "ballast").unlink()
    (served.folder / "go").touch()
    ended = served.expect(Ended, attempt)
    assert (ended.log.read_text(), ended.lost_output) == ("first\nsecond\n", "")


@pytest.mark.parametrize("detached", [True, False])
def test_the_folder_of_logs_may_be_removed(served, open_harness, detached):
    harness = served if detached else open_harness()
    if detached:
        served.serve()
    attempt = harness.start(f"echo before; echo >said; {WAIT}; echo after")
    harness.read("said")
    logs = harness.run("true").log.parent
    mode = logs.stat().st_mode
    shutil.rmtree(logs, ignore_errors=True)
    assert harness.run("echo new").log.read_text() == "new\n"
    (harness.folder / "go").touch()
    ended = harness.expect(Ended, attempt)
    assert (ended.log.read_text(), ended.lost_output) == ("before\nafter\n", "")
    assert logs.stat().st_mode == mode


def test_output_goes_on_when_the_server_and_the_shim_have_died(served, pretend, linux):
    # Any shim that starts on this machine, as in another test, kills a dead shim's cgroup.
    pretend("no cgroups")
    served.serve()
    attempt = served.start(f"echo before; echo >said; {WAIT}; echo after; echo >done; sleep 600")
    served.read("said")
    served.leave()
    os.kill(served.engine.shim_pid, signal.SIGKILL)
    served.until(served.vacant)
    (served.folder / "go").touch()
    served.read("done")
    served.serve()
    log = served.expect(Ended, attempt).log
    served.until(lambda: log.read_text() == "before\nafter\n")


def test_the_death_of_a_log_writer_is_told_and_harms_no_later_work(harness, linux):
    attempt = harness.start(f"echo $$ $PPID >pids; {WAIT}")
    work, shim = harness.read("pids").split()
    with open(f"/proc/{shim}/task/{shim}/children") as children:  # noqa: PTH123
        (writer,) = set(children.read().split()) - {work}
    os.kill(int(writer), signal.SIGKILL)
    harness.until(lambda: not harness.alive(writer))
    (harness.folder / "go").touch()
    assert "the process that wrote its log died" in harness.expect(Ended, attempt).lost_output
    assert harness.run("echo fine").log.read_text() == "fine\n"


def test_writing_to_dev_stderr_does_not_empty_the_log(harness):
    assert harness.run("echo out; echo error >/dev/stderr").log.read_text() == "out\nerror\n"


def test_python_that_is_killed_has_left_its_output(open_harness, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    harness = open_harness()
    program = "import os; print('epoch 1'); os.kill(os.getpid(), 15)"
    assert harness.run([sys.executable, "-c", program]).log.read_text() == "epoch 1\n"
    buffered = harness.run([sys.executable, "-c", program], env={"PYTHONUNBUFFERED": ""})
    assert buffered.log.read_text() == ""
