"""Delegation, by a real systemd that is the machine's first process."""

import json
import multiprocessing
import os
import pwd
import signal
import subprocess
from contextlib import ExitStack

import pytest

from cgroups import HOG, ROOT, Group, in_the_guest, inner_run
from command import MOORAGE
from moorage.model.attempt import State

pytestmark = pytest.mark.skipif(not in_the_guest(), reason="runs in `make test-cgroup2`")


def as_user(name, folder):
    """Like a login's shell, it stands in a cgroup that is root's and holds other processes."""
    entry = pwd.getpwnam(name)
    env = {"PATH": os.environ["PATH"], "XDG_RUNTIME_DIR": f"/run/user/{entry.pw_uid}"}
    identity = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
    return {**identity, "env": env, "cwd": folder, "text": True}


def test_root_gets_a_scope_when_its_cgroup_holds_others(open_harness):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            harness = open_harness()
            assert harness.engine.enforcement.cgroups[0].endswith(".scope")
            assert harness.run(HOG, memory=2**25).state == State.OUT_OF_MEMORY
        finally:
            stranger.kill()


def test_a_user_gets_a_scope_and_the_next_start_sweeps_a_dead_one(harness, public_folder):
    manager = f"user@{pwd.getpwnam('daemon').pw_uid}.service"
    subprocess.run(["systemctl", "start", manager], check=True)
    harness.folder, options = public_folder, as_user("daemon", public_folder)
    command = inner_run("echo $PPID >shim; echo $$ >pid; exec sleep 600")
    with subprocess.Popen(command, **options) as run, ExitStack() as stack:
        stack.callback(run.kill)
        shim, work = harness.pid("shim"), harness.pid("pid")
        group = Group.of(work)
        run.send_signal(signal.SIGSTOP)
        os.kill(shim, signal.SIGKILL)
    scope = group.parent.parent.folders["cpu"]
    assert manager in scope.parts
    assert (group.weight(), group.memory_limit(), harness.alive(work)) == (1, 2**25, True)

    assert subprocess.check_output(inner_run(HOG), **options).strip() == "out_of_memory"
    assert not harness.alive(work)
    try:
        assert harness.until(lambda: not list(scope.parent.glob("moorage-*")))
    finally:
        # The guest is gone by the time that anyone reads of a failure.
        for left in scope.parent.glob("moorage-*/**/cgroup.procs"):
            print(f"left beside the dead {scope.name}: {left.parent}", left.read_text().split())


def test_a_servers_work_outlives_its_unit(served):
    subprocess.run(["systemd-run", "--quiet", "--unit=server", "sleep", "600"], check=True)
    attempt = served.store("echo $$ >pid; exec sleep 600", memory=2**25)

    def serve_in_the_unit():
        (ROOT / "system.slice/server.service/cgroup.procs").write_text("0")
        served.serve()
        served.engine.start(attempt, served.submitter)
        signal.pause()

    server = multiprocessing.get_context("fork").Process(target=serve_in_the_unit, daemon=True)
    server.start()
    work = served.pid("pid")
    subprocess.run(["systemctl", "stop", "server"], check=True)
    server.join()
    assert (served.serve(), served.engine.warnings) == ([], [])
    assert (served.alive(work), Group.of(work).memory_limit()) == (True, attempt.request.memory)


def test_a_user_without_a_login_session_is_told_what_is_missing(public_folder):
    found = json.loads(
        subprocess.check_output([MOORAGE, "doctor", "--json"], **as_user("nobody", public_folder))
    )
    assert not any(found["enforced"].values())
    assert "login session" in found["remedy"]


def test_a_scope_is_never_a_way_out_of_a_limited_unit(public_folder):
    unit = ["systemd-run", "--scope", "--quiet", "--property=MemoryMax=800M"]
    command = [*unit, "sh", "-c", '"$@"; true', "sh", *inner_run("cat /proc/self/cgroup")]
    assert "shares its cgroup" in subprocess.check_output(command, cwd=public_folder, text=True)
    assert "moorage" not in next(public_folder.glob("inner-logs/*")).read_text()
