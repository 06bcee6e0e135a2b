"""The process in which HiGHS runs. Its one argument is the descriptor of its connection."""

import math
import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import highspy
import numpy as np

from moorage.search.highs import Matrix, Progress, Task

_LARGEST = 2**31 - 1
_OPTIONS = {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_abs_gap": 1e-6}


def main() -> None:
    threading.Thread(target=_follow_parent, daemon=True).start()
    with Connection(int(sys.argv[1])) as connection, suppress(EOFError, ConnectionError):
        while True:
            connection.send(_solve(connection.recv(), connection))


def _follow_parent() -> None:
    """Standard input ends when the parent does, even if it was killed."""
    os.read(0, 1)
    os._exit(0)


def _solve(task: Task, connection: Connection) -> Progress:
    highs = highspy.Highs()  # type: ignore[no-untyped-call]
    options: dict[str, float] = {**_OPTIONS, "random_seed": task.seed % _LARGEST}
    if task.seconds is not None:
        options["time_limit"] = task.seconds
    if task.nodes is not None:
        options["mip_max_nodes"] = min(task.nodes, _LARGEST)
    for name, value in options.items():
        highs.setOptionValue(name, value)
    _load(highs, task.matrix)
    if start := task.start:
        columns, values = np.fromiter(start, np.int32), np.fromiter(start.values(), np.float64)
        highs.setSolution(len(start), columns, values)
    # Each improvement is sent at once, so that it is not lost if this process must be killed.
    highs.cbMipImprovingSolution.subscribe(
        lambda event: connection.send(Progress(np.array(event.data_out.mip_solution)))
    )
    highs.run()
    return _outcome(highs)


def _load(highs: highspy.Highs, matrix: Matrix) -> None:
    rows = len(matrix.limits)
    status = highs.passModel(
        len(matrix.costs),
        rows,
        len(matrix.values),
        int(highspy.MatrixFormat.kRowwise),
        int(highspy.ObjSense.kMinimize),
        matrix.offset,
        matrix.costs,
        matrix.lower,
        matrix.upper,
        np.full(rows, -math.inf),
        matrix.limits,
        matrix.starts,
        matrix.columns,
        matrix.values,
        matrix.integral,
    )
    assert status != highspy.HighsStatus.kError, "HiGHS did not take the model"


def _outcome(highs: highspy.Highs) -> Progress:
    status, info = highs.getModelStatus(), highs.getInfo()
    nodes = max(0, info.mip_node_count)
    if status == highspy.HighsModelStatus.kInfeasible:
        return Progress(None, math.inf, final=True, nodes=nodes)
    found = info.primal_solution_status == int(highspy.SolutionStatus.kSolutionStatusFeasible)
    values = np.array(highs.getSolution().col_value) if found else None
    if status == highspy.HighsModelStatus.kOptimal:
        return Progress(values, info.objective_function_value, final=True, nodes=nodes)
    limited = (highspy.HighsModelStatus.kTimeLimit, highspy.HighsModelStatus.kSolutionLimit)
    bound = info.mip_dual_bound if status in limited and nodes else -math.inf
    return Progress(values, bound, final=True, nodes=nodes)


if __name__ == "__main__":
    main()
