"""Forgets what ended long ago, so that a home does not grow for ever."""

from collections.abc import Iterator
from contextlib import suppress

from moorage.server.core import Core

KEPT = 90 * 86_400.0
"""Seconds for which ended work, its logs and the key of its request stay."""
_BATCH = 200


def forgetting(core: Core) -> Iterator[None]:
    """It yields after every small step, to let the queue go on."""
    store, before = core.store, core.engine.now() - KEPT
    while expired := store.expired_attempts(before, _BATCH):
        # The logs go first: nothing but these rows leads to them.
        for record in expired:
            for rank in range(0 if record.start is None else record.attempt.count):
                log = core.engine.log_of(record.attempt, rank)
                for file in (log, log.with_suffix(".ready.log")):
                    with suppress(OSError):
                        file.unlink()
        store.forget_attempts([record.attempt.id for record in expired])
        yield
    while store.forget_work(before, _BATCH):
        yield
    store.forget_leftovers(before)
