"""Slurm's job states and pending reasons, in moorage's terms.

One state can mean three things, because its three readers ask about different subjects:

- `OF_RUN` is for accounting, where a row is one run. A requeue or a resize ends that run.
- `OF_JOB` is for the server that watches the queue, where a requeued job lives on.
- `OF_ATTEMPT` is for the engine, which must decide whether to wait, to retry or to give up.
"""

import re
from functools import lru_cache

from moorage.model.attempt import State

# Each row gives the words, and what they mean for a run, for a job and for an attempt.
_TABLE: tuple[tuple[str, State, State, State], ...] = (
    ("COMPLETED", State.SUCCEEDED, State.SUCCEEDED, State.SUCCEEDED),
    ("TIMEOUT DEADLINE", State.TIMED_OUT, State.TIMED_OUT, State.TIMED_OUT),
    ("OUT_OF_MEMORY", State.OUT_OF_MEMORY, State.OUT_OF_MEMORY, State.OUT_OF_MEMORY),
    ("FAILED LAUNCH_FAILED", State.FAILED, State.FAILED, State.FAILED),
    # The command failed, and the site holds the job so that someone can release it.
    ("SPECIAL_EXIT", State.FAILED, State.HELD, State.FAILED),
    ("NODE_FAIL BOOT_FAIL", State.LOST, State.LOST, State.LOST),
    ("CANCELLED REVOKED", State.CANCELLED, State.CANCELLED, State.CANCELLED),
    # The site stopped it on purpose. For our own attempt that is a loss, which is tried again.
    ("PREEMPTED", State.CANCELLED, State.CANCELLED, State.LOST),
    # Slurm will go on with the same job, so the engine waits for it.
    ("REQUEUED REQUEUE_FED", State.CANCELLED, State.WAITING, State.WAITING),
    ("REQUEUE_HOLD", State.CANCELLED, State.HELD, State.WAITING),
    ("RESIZING", State.CANCELLED, State.RUNNING, State.WAITING),
    ("PENDING EXPEDITING", State.WAITING, State.WAITING, State.WAITING),
    ("RESV_DEL_HOLD", State.WAITING, State.HELD, State.WAITING),
    # The job holds its nodes while they boot, but its command has not begun.
    ("CONFIGURING", State.RUNNING, State.RUNNING, State.WAITING),
    ("RUNNING SUSPENDED COMPLETING", State.RUNNING, State.RUNNING, State.RUNNING),
    ("STOPPED SIGNALING STAGE_OUT", State.RUNNING, State.RUNNING, State.RUNNING),
)

OF_RUN, OF_JOB, OF_ATTEMPT = (
    {word: meanings[reader] for words, *meanings in _TABLE for word in words.split()}
    for reader in range(3)
)

_REASON_CODES = {
    "priority": "Priority",
    "resources": "Resources|Licenses|Partition(Config|NodeLimit)",
    "dependency": "Dependency.*",
    "held": "JobHeld.*",
    "user_limit": "Assoc.*|QOS(Grp|Max|Job|Resource|Time|Usage).*|Max.*|JobArrayTaskLimit",
    "nodes_closed": "ReqNodeNotAvail.*|Nodes required.*|NodeDown|Partition(Down|Inactive)",
    "constraint": "BadConstraints|Constraints",
    "reservation": "Reservation",
    "preempted": "PREEMPTED",
}
"""Slurm's reasons, as patterns, for each of our codes. For any other, the code is the state."""


@lru_cache(maxsize=1024)
def reason_code(slurm_reason: str) -> str:
    """Return our code for one of Slurm's reasons, or "" if we have none."""
    codes = (code for code, reasons in _REASON_CODES.items() if re.fullmatch(reasons, slurm_reason))
    return next(codes, "")
