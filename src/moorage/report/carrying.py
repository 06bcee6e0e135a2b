"""Sentences on how planned workflows went, and on what a resumed run left out."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice

from moorage.model.promise import Promise
from moorage.model.resumption import Resumption
from moorage.model.wording import duration, number, plural, some

_MOST = 6


def of_promises(promises: Mapping[str, Promise]) -> Iterator[str]:
    for name, promise in islice(promises.items(), _MOST):
        parts = ["had no plan for all its tasks", "did not succeed"]
        if promise.promised is not None:
            parts[0] = f"was promised in {duration(promise.promised)}"
        if promise.reached is not None:
            parts[1] = f"took {duration(promise.reached)}"
        again = f", with {plural(promise.replans, 'new plan')} on the way"
        yield f"{name} {' and '.join(parts)}{again if promise.replans else ''}."
    if len(promises) > _MOST:
        yield f"--json has the promises of all {number(len(promises))} workflows."


def of_resumption(resumption: Resumption) -> Iterator[str]:
    skipped, total = resumption.skipped, len(resumption.skipped) + len(resumption.due)
    if skipped:
        yield (
            f"Skipped {number(len(skipped))} of {number(total)} "
            f"as done and unchanged ({some(skipped)})."
        )
    elif total:
        yield "Found nothing to skip."


def of_what_is_due(resumption: Resumption) -> Iterator[str]:
    by_reason = defaultdict(list)
    for name, reason in resumption.due.items():
        by_reason[reason].append(name)
    for reason, names in islice(by_reason.items(), _MOST):
        more = f" and {number(len(names) - 1)} more" if names[1:] else ""
        yield f"Not skipped: {names[0]}{more} ({reason})."
    if len(by_reason) > _MOST:
        yield "--json has the reason for each of the others."
