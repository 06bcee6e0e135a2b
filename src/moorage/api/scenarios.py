"""One piece of work done in several ways."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product

from moorage.api.inputs import check_placer
from moorage.model.comparison import Comparison, Result
from moorage.model.errors import InputError

_CHECKS: Mapping[str, Callable[[str], None]] = {"placer": check_placer}


def each_way(
    result_of: Callable[..., Result], choices: Mapping[str, Sequence[str]]
) -> Comparison[Result]:
    """A scenario for each combination of the choices, which `result_of` gets as keywords.

    It is named by the choices that vary. One that refuses the workload is left out, unless all do.
    """
    for keyword, check in _CHECKS.items():
        for name in choices.get(keyword, ()):
            check(name)
    varying = [keyword for keyword, names in choices.items() if len(names) > 1] or list(choices)[:1]
    results, refusals = {}, {}
    for combination in product(*choices.values()):
        chosen = dict(zip(choices, combination, strict=True))
        name = " + ".join(chosen[keyword] for keyword in varying)
        try:
            results[name] = result_of(**chosen)
        except InputError as error:
            refusals[name] = error
    if not results:
        raise next(iter(refusals.values()))
    return Comparison(results, {name: str(error) for name, error in refusals.items()})
