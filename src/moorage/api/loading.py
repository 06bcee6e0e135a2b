"""`moorage.load`."""

import os
from collections.abc import Sequence

from moorage.formats import loading
from moorage.model.workload import Workload


def load(
    *paths: str | os.PathLike[str],
    nodes: str | None = None,
    policy: str | None = None,
    columns: str | Sequence[str] | None = None,
) -> Workload:
    """Read and merge workload files, job logs, task graphs and Slurm's configuration.

    `nodes`, such as `"4x8"`, and `policy`, such as `"fcfs"`, override what the files say.
    `columns`, such as `"JobID,Submit,Start,End,NCPUS"`, are those of sacct output with no header.
    Raises `InputError` with all that is wrong.
    """
    return loading.load(paths, nodes=nodes, preset=policy, columns=columns)
