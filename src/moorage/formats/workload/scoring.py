"""`policy.score` and `policy.efficiency`: the terms of the score, and their weights."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.formats.workload import policy_schema as schema
from moorage.formats.workload.document import Place
from moorage.formats.workload.fields import given
from moorage.formats.workload.functions import SiteFunction
from moorage.model.scoring import TERMS, JobClass, Scoring


def scoring_of(entries: Sequence[tuple[Place, schema.Policy]]) -> Scoring:
    """A weight may stand in one file, and its term in a later one."""
    scoring = Scoring()
    for place, entry in entries:
        if entry.score:
            scoring = _with_settings(scoring, place / "score", entry.score)
    terms = (*TERMS, *scoring.classes, *scoring.functions)
    complete = not any(_lost_a_term(place) for place, _ in entries)
    weights, where = dict.fromkeys(terms, 1.0), None
    for place, entry in entries:
        if named := {k: v for k, v in (entry.efficiency or {}).items() if v is not None}:
            weights, where = named, place / "efficiency"
            _check_weights(where, weights, terms if complete else (*terms, *weights))
    if where and not weights.get("utilization"):
        where.warn(
            "gives utilization no weight",
            "Then nothing speaks against idle cores: a queue can score best by starting only each "
            "user's first job, and keeping the rest of the cluster empty for the next user.",
        )
    return replace(scoring, weights=weights)


def _lost_a_term(policy: Place) -> bool:
    score = policy / "score"
    places = (policy, score, score / "classes", score / "functions")
    return not policy.document.reading.knows_all("policy") or any(p.lost_a_value for p in places)


def _check_weights(place: Place, weights: dict[str, float], terms: Sequence[str]) -> None:
    for name in weights:
        if name not in terms:
            otherwise = f"The terms are {', '.join(terms)}. Add others under policy.score."
            remedy = place.document.reading.errors.suggest(name, terms, otherwise)
            (place / name).complain("is no term of the score", remedy)
    if not any(weights.values()) and not place.lost_a_value:
        remedy = "Terms that it does not name weigh 0: name those that should count."
        place.complain("has no weight above zero", remedy)


def _with_settings(scoring: Scoring, place: Place, entry: schema.Score) -> Scoring:
    classes, functions = dict(scoring.classes), dict(scoring.functions)
    for name, conditions in (entry.classes or {}).items():
        _check_free(place / "classes" / name, name in TERMS or name in functions)
        classes[name] = _job_class(place / "classes" / name, conditions)
    for name, (file, function) in (entry.functions or {}).items():
        at = place / "functions" / name
        _check_free(at, name in TERMS or name in classes)
        functions[name] = SiteFunction(at.document.source.folder / file, function, at.exact_origin)
    chosen = entry.job_class and _job_class(place / "class", entry.job_class)
    return Scoring(
        window=entry.window or scoring.window,
        patience=entry.patience or scoring.patience,
        job_class=chosen or scoring.job_class,
        classes=classes,
        functions=functions,
    )


def _check_free(place: Place, taken: bool) -> None:
    if taken:
        place.complain("has the name of another term", "Rename it.")


def _job_class(place: Place, entry: schema.JobClass) -> JobClass:
    if entry.max_cpu is not None and (entry.min_cpu or 0) > entry.max_cpu:
        remedy = "No job is in that range: lower min_cpu, or raise max_cpu."
        (place / "min_cpu").complain("is above max_cpu", remedy)
    return JobClass(**given(entry))
