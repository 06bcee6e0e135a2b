"""What is v2's alone, and what takes a root with all its rights."""

import subprocess
from pathlib import Path

import pytest

from cgroups import HOG, in_the_guest, inner_run
from moorage.model.attempt import State

pytestmark = pytest.mark.skipif(not in_the_guest(), reason="runs in `make test-cgroup2`")


def test_alone_in_a_cgroup_moorage_steps_aside_and_leaves_it_as_it_was(outer, tmp_path):
    said = subprocess.check_output(outer.around(inner_run(HOG)), cwd=tmp_path, text=True)
    assert said.strip() == "out_of_memory"
    assert not outer.children()
    assert not (outer.folders["cpu"] / "cgroup.subtree_control").read_text().strip()


def test_a_stranger_in_the_cgroup_is_not_moved_and_the_work_runs_anyway(outer, tmp_path):
    command = outer.around(["sh", "-c", '"$@"; cat /proc/$$/cgroup', "sh", *inner_run("true")])
    said = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert said.startswith("succeeded CPU weights, CPU quotas, memory limits and process limits")
    assert "shares its cgroup with other processes" in said
    assert said.endswith(f"0::/{outer.folders['cpu'].name}\n")


def test_an_inner_runs_hog_is_not_blamed_on_the_outer_attempt(harness):
    ended = harness.run(inner_run(HOG), memory=2**29)
    assert (ended.state, ended.log.read_text().strip()) == (State.SUCCEEDED, "out_of_memory")


def test_work_does_not_inherit_immunity_from_the_oom_killer(open_harness):
    score = Path("/proc/self/oom_score_adj")
    score.write_text("-1000")
    try:
        harness = open_harness()
    finally:
        score.write_text("0")
    assert harness.run(["cat", str(score)], memory=2**25).log.read_text() == "0\n"
    assert harness.run(["cat", str(score)]).log.read_text() == "1000\n"
    assert Path(f"/proc/{harness.shim()}/oom_score_adj").read_text() == "-1000\n"


def test_when_the_machine_runs_out_of_memory_the_reason_says_so(harness):
    run = harness.sleeper().parent
    run.write("memory.max", 2**25)
    ended = harness.run(HOG, memory=2**30)
    assert ended.state == State.OUT_OF_MEMORY
    assert ended.reason == (
        "was killed because the machine, or a cgroup around moorage, ran out of memory"
    )
