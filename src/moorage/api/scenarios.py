"""One piece of work done in several ways."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

from moorage.api.inputs import check_placer
from moorage.model.comparison import Comparison, Result
from moorage.model.errors import InputError

_CHECKS: Mapping[str, Callable[[str], None]] = {"placer": check_placer}


def names(given: str | Sequence[str]) -> list[str]:
    """Each once, from a list or from a text with commas."""
    parts = given.split(",") if isinstance(given, str) else given
    return list(dict.fromkeys(part.strip() for part in parts))


def each_way(
    result_of: Callable[..., Result], choices: Mapping[str, Sequence[str]], threads: int = 1
) -> Comparison[Result]:
    """A scenario for each combination of the choices, which `result_of` gets as keywords.

    It is named by the choices that vary. One that refuses the workload is left out, unless all do.
    """

    def attempt(chosen: Mapping[str, str]) -> Result | InputError:
        try:
            return result_of(**chosen)
        except InputError as error:
            return error

    ways = _ways(choices)
    if min(threads, len(ways)) > 1:
        # Unlike an executor, this pool does not wait for its threads after Ctrl-C.
        from multiprocessing.pool import ThreadPool

        with ThreadPool(threads) as pool:
            answers = dict(zip(ways, pool.imap(attempt, ways.values()), strict=True))
    else:
        answers = {name: attempt(chosen) for name, chosen in ways.items()}
    refusals = {name: each for name, each in answers.items() if isinstance(each, InputError)}
    results = {name: each for name, each in answers.items() if not isinstance(each, InputError)}
    if not results:
        raise next(iter(refusals.values()))
    return Comparison(results, {name: str(error) for name, error in refusals.items()})


def _ways(choices: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    for keyword, each in choices.items():
        if not each:
            raise InputError.of(f"There is no {keyword} to compare.", "Give at least one.")
        for name in each if keyword in _CHECKS else ():
            _CHECKS[keyword](name)
    varying = [keyword for keyword, each in choices.items() if len(each) > 1] or list(choices)[:1]
    ways = (dict(zip(choices, each, strict=True)) for each in product(*choices.values()))
    return {" + ".join(chosen[keyword] for keyword in varying): chosen for chosen in ways}
