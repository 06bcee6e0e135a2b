"""Takes a decision in a process of its own, so that neither the server nor the work waits."""

import asyncio
import os
import pickle
import sys
from contextlib import suppress

from moorage.model.errors import MoorageError
from moorage.model.queueing import HOUR
from moorage.model.wording import duration
from moorage.server.autopilot.decisions import Decision, Situation

_LONGEST = 6 * HOUR


async def decide_apart(situation: Situation) -> Decision:
    question = await asyncio.to_thread(pickle.dumps, situation)
    paths = os.pathsep.join(filter(None, sys.path))
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-Pm", "moorage.server.autopilot.worker"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        # Ctrl-C is for the server. A new session would be a group with a full share of the CPU.
        process_group=0,
    )
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(question)
        answer = await asyncio.wait_for(process.stdout.read(), _LONGEST)
        status = await process.wait()
    except TimeoutError:
        raise MoorageError(f"it was not done after {duration(_LONGEST)}.") from None
    finally:
        process.stdin.close()
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if status:
        ending = f"got signal {-status}" if status < 0 else f"exited with {status}"
        raise MoorageError(f"its process {ending}.")
    decision: Decision | str = pickle.loads(answer)
    if isinstance(decision, str):
        raise MoorageError(decision)
    return decision
