import json
import tracemalloc
from dataclasses import asdict
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from histories import history, row
from moorage.metrics.scorecard import scorecard
from moorage.model.policy import TERMS, Scoring

HOUR, DAY = 3_600, 86_400


def score(*rows, cores=4, weights=None, **others):
    capacity = {"cpu": cores * 1000, **others}
    return scorecard(
        history(*rows), capacity, Scoring(weights=dict(zip(TERMS, weights or [1] * 5, strict=True)))
    )


def close(figures):
    return {k: v if v is None else pytest.approx(v, rel=1e-9) for k, v in figures.items()}


def plain_terms(jobs, cores, window=DAY, patience=HOUR):
    """The definitions of docs/scoring.md, one window and one job at a time."""
    terms = {"first_job": [], "class_wait": [], "started_jobs": [], "started_users": []}
    a = min(job["submit"] for job in jobs)
    while a <= max(job["start"] for job in jobs):
        b = a + window
        present = [job for job in jobs if job["eligible"] < b and job["start"] >= a]
        present.sort(key=lambda job: job["eligible"])
        users = {job["user"] for job in present}
        earliest = [next(job for job in present if job["user"] == user) for user in users]
        wide = [job for job in present if job["cpu"] > cores / 4]
        for name, some in (("first_job", earliest), ("class_wait", wide)):
            if some:
                wait = fmean(min(job["start"], b) - job["eligible"] for job in some)
                terms[name].append(patience / (patience + wait))
        if present:
            started = [job for job in present if job["start"] < b]
            terms["started_jobs"].append(len(started) / len(present))
            terms["started_users"].append(len({job["user"] for job in started}) / len(users))
        a = b
    return {name: fmean(values) if values else None for name, values in terms.items()}


def plain_metrics(jobs, cores):
    first = min(job["submit"] for job in jobs)
    waits = [job["start"] - job["eligible"] for job in jobs]
    runtimes = [job["end"] - job["start"] for job in jobs]
    wide = [wait for job, wait in zip(jobs, waits, strict=True) if job["cpu"] > cores / 4]
    ends, flows, stretches = [], [], []
    for unit in {job["id"] for job in jobs}:
        own = [job for job in jobs if job["id"] == unit]
        last = sorted(own, key=lambda job: (job["end"], job["eligible"]))[-1]
        ends.append(last["end"] - first)
        flows.append(last["end"] - min(job["submit"] for job in own))
        stretches.append(flows[-1] / max(10, last["critical_path"] or last["end"] - last["start"]))
    return {
        "core_seconds": sum(job["cpu"] * (job["end"] - job["start"]) for job in jobs),
        "makespan": max(ends),
        "mean_wait": fmean(waits),
        "max_wait": max(waits),
        "mean_class_wait": fmean(wide) if wide else None,
        "mean_bounded_slowdown": fmean(
            max(1, (w + r) / max(r, 10)) for w, r in zip(waits, runtimes, strict=True)
        ),
        "sum_completion": sum(ends),
        "max_flow": max(flows),
        "sum_flow": sum(flows),
        "max_stretch": max(stretches),
        "sum_stretch": sum(stretches),
    }


# Halves of a day make ties, and put events on the very edges of windows.
gaps = st.one_of(
    st.integers(0, 6).map(lambda halves: halves * DAY // 2),
    st.integers(0, 80).map(lambda quarters: quarters / 4),
    st.integers(0, 90 * DAY),
)


@st.composite
def rows(draw):
    submit = 1_700_000_000 + draw(gaps)
    eligible = submit + draw(st.just(0) | gaps)
    start = eligible + draw(gaps)
    times = draw(st.sampled_from([(start, start + draw(gaps))] * 7 + [(None, None)]))
    kind = draw(st.sampled_from(["job", "job", "job", "task", "service"]))
    return row(
        submit,
        *times,
        eligible=eligible,
        kind=kind,
        id=draw(st.integers(0, 9)) + 10 * (kind == "task"),
        critical_path=500 if kind == "task" else None,
        user=draw(st.sampled_from(["ana", "bo", "cy"])),
        cpu=draw(st.sampled_from([0.5, 1, 2, 3, 8])),
    )


@given(st.lists(rows(), max_size=14))
def test_every_figure_equals_its_plain_definition(some):
    card = score(*some, cores=8)
    started = [each for each in some if each["start"] is not None]
    jobs = [each for each in started if each["kind"] != "service"]
    assert card.jobs == len(jobs)
    json.dumps(asdict(card), allow_nan=False)
    if not jobs:
        return
    span = max(each["end"] for each in started) - min(each["start"] for each in started)
    busy = sum(each["cpu"] * (each["end"] - each["start"]) for each in started)
    utilization = busy / (8 * span) if span else None
    metrics = asdict(card.metrics)
    assert metrics.pop("resource_utilization") == metrics.pop("resource_seconds") == {}
    assert metrics == close(plain_metrics(jobs, 8) | {"utilization": utilization})
    terms = plain_terms(jobs, 8) | {"utilization": utilization and min(1, utilization)}
    assert card.efficiency.terms == close(terms)
    assert card.efficiency.score == pytest.approx(fmean(v for v in terms.values() if v is not None))


@given(
    st.lists(st.tuples(st.integers(0, 60), st.integers(0, 60), st.sampled_from("ab")), min_size=1),
    st.sampled_from([0.5, 7, 20, 500]),
    st.sampled_from([1, 30]),
)
def test_the_window_and_the_patience_are_settings(triples, window, patience):
    jobs = [row(at, at + wait, at + wait + 5, user=user, cpu=4) for at, wait, user in triples]
    card = scorecard(history(*jobs), {"cpu": 8000}, Scoring(window=window, patience=patience))
    expected = plain_terms(jobs, 8, window, patience)
    assert {term: card.efficiency.terms[term] for term in expected} == close(expected)


def test_an_hour_of_waiting_scores_a_half():
    card = score(row(0, HOUR, 2 * HOUR, cpu=2))
    assert card.efficiency.terms == pytest.approx(
        {
            "utilization": 0.5,
            "first_job": 0.5,
            "class_wait": 0.5,
            "started_jobs": 1,
            "started_users": 1,
        }
    )
    assert card.efficiency.score == pytest.approx(0.7)


def test_weights_apply_to_the_terms_that_are_defined():
    narrow = row(0, HOUR, 2 * HOUR, cpu=1)
    card = score(narrow, weights=(3, 1, 100, 0, 0))
    assert card.efficiency.terms["class_wait"] is None
    assert card.efficiency.score == pytest.approx((3 * 0.25 + 0.5) / 4)
    assert score(narrow, weights=(0, 0, 1, 0, 0)).efficiency.score is None


def test_services_count_in_utilization_only():
    card = score(row(0, 0, 100, kind="service", cpu=2))
    assert (card.jobs, card.metrics.core_seconds, card.metrics.makespan) == (0, 0, None)
    assert card.metrics.utilization == card.efficiency.score == 0.5


def test_a_workflow_is_one_unit_whose_stretch_is_over_its_critical_path():
    shared = {"kind": "task", "id": 7, "critical_path": 50}
    card = score(row(0, 0, 20, **shared), row(0, 70, 100, eligible=20, **shared))
    assert (card.jobs, card.metrics.mean_wait) == (2, 25)
    assert (card.metrics.sum_flow, card.metrics.sum_stretch) == (100, 2)


def test_a_resource_whose_total_is_unknown_has_no_utilization():
    card = score(row(memory=1, gpu=1), gpu=4000, licence=1000)
    assert card.metrics.resource_utilization == {"memory": None, "gpu": 0.25, "licence": 0}
    assert score(row(memory=2**20), memory=2**51).metrics.resource_utilization == {"memory": 0.5}


def test_without_the_size_of_the_cluster_the_waits_are_still_scored():
    terms = score(row(0, HOUR, DAY), cores=0).efficiency.terms
    assert (terms["utilization"], terms["class_wait"]) == (None, None)
    assert terms["first_job"] == pytest.approx(0.5)


@pytest.mark.parametrize("some", [[], [row(0, None, None)], [row(0, 5, None)]])
def test_when_nothing_ran_nothing_is_defined(some):
    card = score(*some)
    assert (card.jobs, card.efficiency.score) == (0, None)
    assert [name for name, value in asdict(card.metrics).items() if value is not None] == [
        "core_seconds",
        "resource_utilization",
        "resource_seconds",
    ]


def test_a_history_of_one_instant_has_no_utilization():
    assert score(row(5, 5, 5)).metrics.utilization is None


def test_a_job_that_starts_before_its_submission_did_not_wait():
    card = score(row(50, 20, 30))
    assert (card.metrics.max_wait, card.metrics.makespan, card.metrics.max_flow) == (0, 10, 10)


def test_a_job_with_no_known_submission_is_counted_but_has_no_wait():
    card = score(row(None, 0, 10), row(0, 6, 10))
    assert (card.jobs, card.metrics.core_seconds, card.metrics.mean_wait) == (2, 14, 6)


def test_memory_does_not_grow_with_the_waits():
    ages = 10**15
    some = [row(n, ages + n * DAY, ages + n * DAY + 1, user=str(n)) for n in range(500)]
    tracemalloc.start()
    card = score(*some)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5_000_000
    assert 0 < card.efficiency.terms["first_job"] < 1e-9
