"""Keeps the journal of a real run, for a later one to resume from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from moorage.api.resuming import Review
from moorage.engines.loop import Observer
from moorage.formats.journal import Journal
from moorage.model.attempt import State
from moorage.model.resumption import Fingerprint
from moorage.scheduler.actions import Action, Keep, Start


@contextmanager
def journaling(
    folder: Path, run: str, review: Review, warn: Callable[[str], None]
) -> Iterator[Observer]:
    """Starts are noted too: one that never ends may have spoiled what an earlier run had made."""
    journal: Journal | None = None
    broken = False

    def observe(_now: float, actions: Sequence[Action]) -> None:
        nonlocal journal, broken
        news = list(_news(actions, review))
        if broken or not news:
            return
        try:
            if journal is None:
                journal = Journal(folder, run)
                stack.callback(journal.close)
            journal.note(news)
        except OSError as error:
            broken = True
            warn(
                f"cannot keep the journal in {folder}: {error.strerror}. "
                "--resume will not know what runs from here on."
            )

    with ExitStack() as stack:
        yield observe


def _news(actions: Sequence[Action], review: Review) -> Iterator[tuple[str, State, Fingerprint]]:
    for action in actions:
        if isinstance(action, Start) and action.attempt.name in review.fingerprints:
            yield action.attempt.name, State.RUNNING, review.fingerprint_at_start(action.attempt)
        elif isinstance(action, Keep) and action.record.start is not None:
            attempt = action.record.attempt
            if attempt.name in review.fingerprints:
                yield attempt.name, action.record.state, review.fingerprint_at_end(attempt)
