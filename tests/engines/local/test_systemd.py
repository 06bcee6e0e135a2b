"""Delegation, by a real systemd that is the machine's first process."""

import json
import os
import pickle
import pwd
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cgroups import HOG, Group, in_the_guest, inner_run
from command import MOORAGE
from moorage.model.attempt import State
from moorage.scheduler.events import Ended

pytestmark = pytest.mark.skipif(not in_the_guest(), reason="runs in `make test-cgroup2`")

BRIEF_SERVER = """
import pickle, sys
from moorage.engines.local.lasting import LastingLocalEngine
from moorage.engines.local.machine import this_machine

home, attempt, submitter = pickle.load(sys.stdin.buffer)
with LastingLocalEngine(this_machine(), home, home / "logs") as engine:
    engine.adopt([])
    engine.start(attempt, submitter)
"""


def as_user(name, folder):
    """Like a login's shell, it stands in a cgroup that is root's and holds other processes."""
    entry = pwd.getpwnam(name)
    env = {"PATH": os.environ["PATH"], "XDG_RUNTIME_DIR": f"/run/user/{entry.pw_uid}"}
    identity = {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": []}
    return {**identity, "env": env, "cwd": folder, "text": True}


def test_root_gets_a_scope_when_its_cgroup_holds_others(open_bench):
    with subprocess.Popen(["sleep", "600"]) as stranger:
        try:
            bench = open_bench()
            assert bench.engine.enforcement.cgroups[0].endswith(".scope")
            assert bench.run(HOG, memory=2**25).state == State.OUT_OF_MEMORY
        finally:
            stranger.kill()


def test_a_user_gets_a_scope_and_the_next_start_sweeps_a_dead_one(bench, commons):
    manager = f"user@{pwd.getpwnam('daemon').pw_uid}.service"
    subprocess.run(["systemctl", "start", manager], check=True)
    bench.folder, options = commons, as_user("daemon", commons)
    command = inner_run("echo $PPID >keeper; echo $$ >pid; exec sleep 600")
    with subprocess.Popen(command, **options) as run:
        keeper, work = bench.pid("keeper"), bench.pid("pid")
        group = Group.of(work)
        run.send_signal(signal.SIGSTOP)
        os.kill(keeper, signal.SIGKILL)
        run.kill()
    scope = group.parent.parent.folders["cpu"]
    assert manager in scope.parts
    assert (group.weight(), group.memory_limit(), bench.alive(work)) == (1, 2**25, True)

    assert subprocess.check_output(inner_run(HOG), **options).strip() == "out_of_memory"
    assert not bench.alive(work)
    try:
        assert bench.until(lambda: not list(scope.parent.glob("moorage-*")))
    finally:
        # The guest is gone by the time that anyone reads of a failure.
        for left in scope.parent.glob("moorage-*/**/cgroup.procs"):
            print(f"left beside the dead {scope.name}: {left.parent}", left.read_text().split())


def test_a_servers_work_outlives_its_unit(served):
    attempt = served.store("echo $$ >pid; exec sleep 600", memory=2**25)
    # When this ends, systemd kills all that is left in the unit, as it does for a restart.
    unit = ["systemd-run", "--quiet", "--wait", "--pipe", sys.executable, "-c", BRIEF_SERVER]
    subprocess.run(unit, input=pickle.dumps((served.home, attempt, served.submitter)), check=True)
    work = served.pid("pid")
    assert served.serve() == []
    assert (served.alive(work), Group.of(work).memory_limit()) == (True, 2**25)
    assert served.engine.warnings == []

    scope = Path(served.engine.enforcement.cgroups[0])
    subprocess.run(["systemctl", "stop", scope.name], check=True)
    served.serve()
    assert served.expect(Ended, attempt.id).state == State.LOST


def test_a_user_without_a_login_session_is_told_what_is_missing(commons):
    found = json.loads(
        subprocess.check_output([MOORAGE, "doctor", "--json"], **as_user("nobody", commons))
    )
    assert not any(found["enforced"].values())
    assert "login session" in found["remedy"]


def test_a_scope_is_never_a_way_out_of_a_limited_unit(commons):
    unit = ["systemd-run", "--scope", "--quiet", "--property=MemoryMax=800M"]
    command = [*unit, "sh", "-c", '"$@"; true', "sh", *inner_run("cat /proc/self/cgroup")]
    assert "shares its cgroup" in subprocess.check_output(command, cwd=commons, text=True)
    assert "moorage" not in next(commons.glob("inner-logs/*")).read_text()
