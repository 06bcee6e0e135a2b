"""One piece of work done in several ways."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product

from moorage.api.searching import check_placer, planners_of
from moorage.model.comparison import Comparison, Result
from moorage.model.errors import InputError

_CHECKS: Mapping[str, Callable[[str], object]] = {"placer": check_placer, "planner": planners_of}


def names(given: str | Sequence[str]) -> list[str]:
    """Each once, from a list or from a text with commas."""
    parts = given.split(",") if isinstance(given, str) else given
    return list(dict.fromkeys(part.strip() for part in parts))


def ways(choices: Mapping[str, Sequence[str]]) -> dict[str, dict[str, str]]:
    """Every combination of the choices, named by those that vary, or else by the first."""
    for keyword, each in choices.items():
        if not each:
            raise InputError.of(f"There is no {keyword} to compare.", "Give at least one.")
        for name in each if keyword in _CHECKS else ():
            _CHECKS[keyword](name)
    varying = [keyword for keyword, each in choices.items() if len(each) > 1] or list(choices)[:1]
    found = (dict(zip(choices, each, strict=True)) for each in product(*choices.values()))
    return {" + ".join(chosen[keyword] for keyword in varying): chosen for chosen in found}


def each_way(
    result_of: Callable[..., Result], choices: Mapping[str, Sequence[str]]
) -> Comparison[Result]:
    """`result_of` gets each combination as keywords."""
    return attempt({name: partial(result_of, **chosen) for name, chosen in ways(choices).items()})


def attempt(trials: Mapping[str, Callable[[], Result]], threads: int = 1) -> Comparison[Result]:
    """One that refuses the workload is left out, unless all do."""

    def answer(trial: Callable[[], Result]) -> Result | InputError:
        try:
            return trial()
        except InputError as error:
            return error

    if min(threads, len(trials)) > 1:
        # Unlike an executor, this pool does not wait for its threads after Ctrl-C.
        from multiprocessing.pool import ThreadPool

        with ThreadPool(threads) as pool:
            answers = dict(zip(trials, pool.imap(answer, trials.values()), strict=True))
    else:
        answers = {name: answer(trial) for name, trial in trials.items()}
    refusals = {name: each for name, each in answers.items() if isinstance(each, InputError)}
    results = {name: each for name, each in answers.items() if not isinstance(each, InputError)}
    if not results:
        raise next(iter(refusals.values()))
    return Comparison(results, {name: str(error) for name, error in refusals.items()})
