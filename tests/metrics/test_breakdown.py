import json
from dataclasses import asdict, replace
from random import Random
from statistics import fmean

import pytest

from histories import history, row
from moorage.metrics.breakdown import MOST_LISTED, MOST_PERIODS, breakdown, changes, sizes
from moorage.metrics.runs import most_at_once
from moorage.metrics.scorecard import scorecard
from moorage.model.policy import JobClass, Scoring

HOUR, DAY = 3_600, 86_400
CAPACITY = {"cpu": 8000, "gpu": 2000}


def parts(*rows, partitions=None, **settings):
    return breakdown(history(*rows), CAPACITY, Scoring(**settings), partitions or {})


def random_rows(count, days, users=5):
    draw = Random(count).randrange
    for _ in range(count):
        submit = draw(days * DAY)
        start = submit + draw(3 * DAY)
        labels = {"user": f"u{draw(users)}", "partition": f"p{draw(2)}", "account": f"a{draw(3)}"}
        yield row(submit, start, start + draw(DAY), cpu=1 + draw(8), gpu=draw(2), **labels)


@pytest.mark.parametrize(("count", "days", "users"), [(400, 30, 300), (12, 900, 3)])
def test_the_parts_add_up_to_the_whole(count, days, users):
    rows = list(random_rows(count, days, users))
    whole, found = scorecard(history(*rows), CAPACITY, Scoring()).metrics, parts(*rows)
    for kind in ("over_time", "by_user", "by_account", "by_partition", "by_size"):
        some = [each for each in getattr(found, kind) if each.jobs]
        assert sum(each.jobs for each in some) == count
        assert sum(each.metrics.core_seconds for each in some) == pytest.approx(whole.core_seconds)
        waited = sum(each.jobs * each.metrics.mean_wait for each in some)
        assert waited == pytest.approx(count * whole.mean_wait)
    assert sum(g.metrics.utilization for g in found.by_user) == pytest.approx(whole.utilization)
    busy = sum(p.metrics.resource_utilization["gpu"] * (p.end - p.start) for p in found.over_time)
    assert 2 * busy == pytest.approx(whole.resource_seconds["gpu"])


def test_a_term_is_the_mean_of_its_windows():
    rows = list(random_rows(9, 80))
    periods = parts(*rows).over_time
    assert periods[0].end - periods[0].start == DAY
    terms = dict(scorecard(history(*rows), CAPACITY, Scoring()).efficiency.terms)
    del terms["utilization"]
    for term, value in terms.items():
        values = [period.efficiency.terms[term] for period in periods]
        assert fmean(each for each in values if each is not None) == pytest.approx(value)


def test_a_long_wait_lowers_each_period_that_it_crosses():
    periods = parts(row(0, 2.5 * DAY, 3 * DAY, cpu=8)).over_time
    figures = [(p.jobs, p.efficiency.terms["first_job"], p.metrics.utilization) for p in periods]
    assert figures == [
        (1, pytest.approx(1 / 25), 0),
        (0, pytest.approx(1 / 49), 0),
        (0, pytest.approx(1 / 61), 0.5),
    ]


def test_many_users_and_ages_stay_few_and_keep_those_who_wait_most():
    rows = [row(n * 10**7, n * 10**7, n * 10**7 + 99, user=f"u{n}") for n in range(1000)]
    found = parts(*rows, row(0, DAY, DAY + 1, user="starved"))
    *listed, others = found.by_user
    assert len(found.over_time) <= MOST_PERIODS
    assert MOST_LISTED <= len(listed) <= 2 * MOST_LISTED
    assert listed[-1].name == "starved"
    assert (others.name, others.members) == (None, 1001 - len(listed))


def test_a_partition_is_measured_against_its_own_nodes():
    rows = row(cpu=2, partition="small"), row(cpu=4, partition="unknown")
    groups = parts(*rows, partitions={"small": {"cpu": 2000}}).by_partition
    assert [(g.name, g.metrics.utilization) for g in groups] == [("unknown", 0.5), ("small", 1)]
    assert groups[0].efficiency.terms["utilization"] is None


def test_each_class_with_jobs_is_a_group_and_functions_see_only_its_rows():
    classes = {"bo": JobClass(users=("bo",)), "cy": JobClass(users=("cy",))}
    functions = {"tenths": lambda past: len(past) / 10}
    found = parts(row(cpu=8), row(user="bo"), row(user="bo"), classes=classes, functions=functions)
    tenths = {group.name: group.efficiency.terms["tenths"] for group in found.by_class}
    assert tenths == {"class_wait": 0.1, "bo": 0.2}
    assert found.by_partition == ()


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [row(0, None, None)],
        [row(5, 5, 5)],
        [row(0, DAY, DAY)],
        [row(None, 0, 10)],
        [row(kind="service")],
        [row(0, 10**15, 10**15 + 1)],
    ],
)
def test_odd_histories_give_json(rows):
    found = parts(*rows, window=1)
    json.dumps(asdict(found), allow_nan=False)
    assert sum(g.jobs for g in found.by_user) == scorecard(history(*rows), {}, Scoring()).jobs


def test_sizes_end_at_the_largest_job():
    cpu = history(*(row(cpu=n) for n in (0.5, 2, 3, 4, 12))).cpu
    assert sizes(cpu, 12_000).tolist() == ["1", "2", "3-4", "3-4", "9-12"]


def test_the_peak_counts_no_job_that_has_just_ended():
    past = history(row(0, 10, 20, gpu=2), row(0, 0, 10, gpu=2), row(0, 5, 15, gpu=1))
    assert most_at_once(past, past.resources["gpu"]) == 3000


def test_changes_are_of_the_jobs_that_ran_both_times():
    before = history(row(0, 10, 20), row(0, 0, 9, user="bo", cpu=2), row(0, 99, 100))
    after = history(row(0, 0, 10), row(0, 30, 39, user="bo", cpu=2))
    found = changes(before, after)
    assert [tuple(vars(each).values()) for each in found.users] == [
        ("ana", 1, 10, 0),
        ("bo", 1, 0, 30),
    ]
    assert found.sizes == (replace(found.users[0], name="1"), replace(found.users[1], name="2"))
    assert (found.users_better, found.users_worse) == (1, 1)
