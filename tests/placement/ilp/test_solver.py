"""HiGHS's process ends with its solve, however that ends."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from builders import cluster, service
from moorage.cluster.ledger import Ledger
from moorage.model.policy import Objectives
from moorage.placement.ilp.program import Program
from moorage.placement.placers import PLACERS
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import Budget
from moorage.search.highs import Allowance, Solver, SolverError

FOR_EVER = Budget(seconds=3600)


def hard_packing():
    sizes = [(20 + i * 7 % 31, 20 + i * 11 % 29) for i in range(60)]
    services = tuple(service(f"s{i}", cpu=c, memory=m) for i, (c, m) in enumerate(sizes))
    return PlacementProblem(
        Ledger(cluster(36, cpu=100, memory=100)), services, (), Objectives(nodes=1)
    )


def read(path):
    try:
        return path.read_text()
    except OSError:
        return ""


def workers(parent):
    children = " ".join(map(read, Path(f"/proc/{parent}/task").glob("*/children"))).split()
    return [int(pid) for pid in children if is_worker(pid)]


def is_worker(pid):
    return "worker_process" in read(Path(f"/proc/{pid}/cmdline"))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.fixture
def solving():
    """A long solve in a thread: its future, its worker, and what stops it."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(PLACERS["ilp"], hard_packing(), FOR_EVER, stop)
        try:
            yield future, eventually(lambda: workers(os.getpid()))[0], stop
        finally:
            stop.set()


def test_stop_gives_the_best_so_far(solving):
    future, worker, stop = solving
    stop.set()
    assert len(future.result(30).placement) == 60
    assert not Path(f"/proc/{worker}").exists()


def test_a_worker_that_dies_is_an_error_that_says_so(solving):
    future, worker, _ = solving
    os.kill(worker, signal.SIGKILL)
    with pytest.raises(SolverError, match="got signal 9"):
        future.result(30)


def test_a_worker_that_hangs_is_ended_at_the_limit():
    program = Program()
    matrix = program.matrix(program.variable())
    with Solver() as solver:
        assert solver.solve(matrix, {}, Allowance(FOR_EVER)).final
        (worker,) = workers(os.getpid())
        os.kill(worker, signal.SIGSTOP)
        assert not solver.solve(matrix, {}, Allowance(Budget(seconds=0.3))).final
        assert not Path(f"/proc/{worker}").exists()
        assert solver.solve(matrix, {}, Allowance(FOR_EVER)).final


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_script_without_a_main_guard_runs_once_and_leaves_no_child(tmp_path, ending):
    here = Path(__file__).parent
    script = tmp_path / "script.py"
    script.write_text(
        "import signal, sys\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sys.path += {[str(here), str(here.parents[1] / 'support')]}\n"
        "from test_solver import FOR_EVER, PLACERS, hard_packing\n"
        "print('began', flush=True)\n"
        "PLACERS['ilp'](hard_packing(), FOR_EVER, None)\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script], text=True, **pipes) as process:
        try:
            (worker,) = eventually(lambda: workers(process.pid))
            process.send_signal(ending)
            assert process.communicate(timeout=30)[0] == "began\n"
        finally:
            process.kill()
    assert eventually(lambda: not is_worker(worker))
