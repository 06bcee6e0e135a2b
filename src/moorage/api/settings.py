"""The settings of the score that flags and keywords lay over the files'."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from moorage.formats.choices import check_name
from moorage.model.errors import InputError
from moorage.model.scoring import TERMS, Scoring, SiteTerm
from moorage.model.workload import Workload


def with_scoring(
    workload: Workload,
    window: float | None,
    patience: float | None,
    terms: Mapping[str, SiteTerm] | None = None,
    weights: Mapping[str, float] | None = None,
) -> Workload:
    scoring = _with_terms(workload.policy.scoring, terms or {})
    scoring = replace(
        scoring,
        window=scoring.window if window is None else _seconds("window", window),
        patience=scoring.patience if patience is None else _seconds("patience", patience),
        weights=scoring.weights if weights is None else _weights(weights, scoring),
    )
    return replace(workload, policy=replace(workload.policy, scoring=scoring))


def _seconds(what: str, value: float) -> float:
    if not 1 <= value < math.inf:
        raise InputError.of(f"The {what} is {value:g} seconds.", "Give at least 1s.")
    return value


def _with_terms(scoring: Scoring, terms: Mapping[str, SiteTerm]) -> Scoring:
    for name in terms:
        if name in (*TERMS, *scoring.classes):
            raise InputError.of(f'There is a term "{name}" already.', "Give yours another name.")
    usual = fmean([weight for weight in scoring.weights.values() if weight] or [1.0])
    weights = {**dict.fromkeys(terms, usual), **scoring.weights}
    return replace(scoring, functions={**scoring.functions, **terms}, weights=weights)


def _weights(weights: Mapping[str, float], scoring: Scoring) -> Mapping[str, float]:
    known = (*TERMS, *scoring.classes, *scoring.functions)
    for name, weight in weights.items():
        check_name("term", name, known)
        if not 0 <= weight < math.inf:
            raise InputError.of(f'The weight of "{name}" is {weight}.', "Give 0 or more.")
    if not any(weights.values()):
        raise InputError.of("No term has a weight above zero.", "Name those that should count.")
    return dict(weights)
