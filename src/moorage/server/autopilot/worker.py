"""The process of one review: a situation comes in, and a decision or a complaint goes out."""

import os
import pickle
import sys
import threading

_NICENESS = 10
"""About a tenth of a busy core. At 19, a review on a full machine would hardly ever end."""


def main() -> None:
    _step_back()
    # A site's own term may print.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    from moorage.model.errors import MoorageError
    from moorage.server.autopilot.decisions import decide

    situation = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_end_with_server, daemon=True).start()
    with answers:
        try:
            pickle.dump(decide(situation), answers)
        except MoorageError as error:
            pickle.dump(str(error), answers)


def _step_back() -> None:
    """One core at most, since priority counts for nothing against work in another cgroup."""
    os.nice(_NICENESS)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def _end_with_server() -> None:
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
