import pytest

import logs
from moorage.advisor.objective import evidence
from moorage.advisor.policy_search import first_objection
from moorage.advisor.replay import Period, Site
from moorage.batch.logged_jobs import LoggedJobs
from moorage.loading.readers import cluster_of
from moorage.model.advice import Goal, Replay

HOUR = 3600


@pytest.fixture
def judge(site):
    """The objection to waits that go from `before` to `after`, as functions of a job's number."""

    def judge(before, after, wide_jobs=40, gap=HOUR):
        rows = [(gap * n, 60, logs.CORES if n < wide_jobs else 1, 60, 1) for n in range(480)]
        workload = site(rows)
        cluster = cluster_of(workload)
        place = Site(LoggedJobs.of(workload.log, cluster), cluster, workload.policy)
        period = Period(place.jobs, 0, len(rows), cluster.total("cpu"))

        def replay(wait):
            history = period.replayed(period.recorded.eligible + [wait(n) for n in range(480)])
            return Replay(workload.policy.queue, place.card(history), history)

        current = replay(before)
        tested = evidence(place, period, Goal.WAIT, 0.25, current, replay(after))
        return first_objection(tested, current, period.span, 0.25, 0)

    return judge


def test_a_steady_gain_passes_with_waits_at_the_very_margin(judge):
    assert judge(lambda _: 1000, lambda n: 1250 if n < 40 else 100) is None


def test_one_starved_job_breaks_a_guard(judge):
    reason = judge(lambda _: 1000, lambda n: 1251 if n == 99 else 100)
    assert reason.code == "guard"
    assert "longest wait from 16m40s to 20m51s" in reason.text


@pytest.mark.parametrize(("wide_jobs", "broken"), [(29, False), (30, True)])
def test_the_wide_jobs_guard_counts_from_thirty_jobs(judge, wide_jobs, broken):
    reason = judge(lambda n: 100 if n < 40 else 1000, lambda _: 200, wide_jobs)
    assert ("mean wait of wide jobs" in reason.text) if broken else reason is None


def test_a_gain_from_one_lucky_day_could_be_chance(judge):
    assert judge(lambda _: 1000, lambda n: 0 if 100 <= n < 115 else 1001).code == "not_significant"


def test_a_tiny_gain_is_not_worth_a_change(judge):
    assert judge(lambda _: 1000, lambda _: 999).code == "no_gain"


def test_a_single_backlog_is_too_short_to_tell(judge):
    assert judge(lambda _: 20 * HOUR, lambda _: HOUR, gap=300).code == "test_too_short"
