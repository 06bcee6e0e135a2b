"""`moorage.advise`, from a log to its verdict."""

import json
import signal
import threading
import time
from dataclasses import replace

import numpy as np
import pytest

import logs
import moorage
from moorage.advisor import replay
from moorage.model.queue_policy import Multifactor

JOBS = logs.jobs()
HELD_OUT = len(JOBS) // 3


def without_timings(advice):
    return {**advice.to_dict(), "timings": None}


@pytest.mark.parametrize(
    ("goal", "better"),
    [
        ("slowdown", lambda metrics: -metrics["mean_bounded_slowdown"]),
        ("wait", lambda metrics: -metrics["mean_wait"]),
        ("efficiency", lambda metrics: metrics["efficiency"]["score"]),
    ],
)
def test_the_gain_is_that_of_the_held_out_replays(site, goal, better):
    answer = moorage.advise(site(JOBS), goal=goal, steps=30).to_dict()
    current, advised = (answer["held_out"][key] for key in ("current", "advised"))
    gain = answer["tested"]["gain"]
    assert answer["verdict"] == "change"
    assert gain["share"] == pytest.approx(
        (better(advised) - better(current)) / abs(better(current))
    )
    assert 0 < gain["low"] < gain["share"] < gain["high"]
    assert advised["max_wait"] <= 1.25 * current["max_wait"]
    assert advised["mean_class_wait"] <= 1.25 * current["mean_class_wait"]
    assert json.loads(json.dumps(answer, allow_nan=False)) == answer


def test_the_advised_policy_loads_back_and_gains_on_fresh_jobs(site):
    advice = moorage.advise(site(JOBS), goal="slowdown", steps=30)
    fresh = logs.jobs(seed=2)
    advised = site(fresh, json.dumps({"policy": advice.policy}))
    assert advised.policy.queue == advice.held_out.advised.queue
    before, after = (moorage.simulate(each).metrics for each in (site(fresh), advised))
    assert after.mean_bounded_slowdown < 0.8 * before.mean_bounded_slowdown


def test_the_search_never_sees_the_held_out_jobs(site):
    others = [(submit, 60, 1, 60, 1) for submit, *_ in JOBS[-HELD_OUT:]]
    first, second = (
        moorage.advise(site(rows), goal="slowdown", steps=30)
        for rows in (JOBS, JOBS[:-HELD_OUT] + others)
    )
    assert first.search == second.search
    assert first.search.periods[-1].until <= first.held_out.since
    # None of the other jobs waits for long, so that the same choice gains nothing on them.
    assert (first.verdict, second.verdict) == ("change", "keep")
    assert second.rejected == first.policy


def test_the_held_out_jobs_are_replayed_under_two_policies_only(site, monkeypatch):
    last_arrivals, starts = [], replay.starts

    def spy(jobs, *rest, **check):
        last_arrivals.append(jobs.rows.eligible[-1])
        return starts(jobs, *rest, **check)

    monkeypatch.setattr(replay, "starts", spy)
    advice = moorage.advise(site(JOBS), goal="slowdown", steps=30)
    assert advice.search.policies <= 30
    assert sum(arrival > advice.held_out.since for arrival in last_arrivals) == 2


def test_with_steps_the_answer_depends_on_neither_clock_nor_cores(site, monkeypatch):
    workload = site(JOBS)
    first = moorage.advise(workload, goal="wait", steps=24, seed=3)
    monkeypatch.setattr(replay, "_MOST_THREADS", 1)
    monkeypatch.setattr(time, "monotonic", None)
    second = moorage.advise(workload, goal="wait", steps=24, seed=3, search_time=1e-6)
    assert without_timings(first) == without_timings(second)


def test_keep_advises_the_current_policy(site):
    workload = site(JOBS, policy="conservative")
    advice = moorage.advise(workload, steps=0)
    assert (advice.verdict, advice.changes, advice.tested) == ("keep", (), None)
    assert advice.to_dict()["reason_code"] == "no_time"
    assert advice.held_out.advised.queue == workload.policy.queue


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        (JOBS[:1], "too short to tell: it has 1 job"),
        (JOBS[:999], "too short to tell: it has 999 jobs"),
        ([(n, 5, 1, 60, 1) for n in range(2000)], "2,000 jobs in 33m19s"),
        ([(600 * n, 5, 1, 60, 1) for n in range(2000)], "No job waits"),
        ([(600 * (n - n % 2), 500, 64, 600, 1) for n in range(2000)], "No policy of the"),
    ],
    ids=["one job", "few jobs", "few days", "idle", "all alike"],
)
def test_keep_gives_its_reason(site, rows, reason):
    advice = moorage.advise(site(rows), steps=20)
    assert advice.verdict == "keep"
    assert reason in advice.reason
    assert advice.to_dict()["held_out"]["current"]["mean_wait"] is not None


def test_a_wider_margin_buys_a_larger_gain(site):
    tight, loose = (
        moorage.advise(site(JOBS, policy="easy"), goal="slowdown", margin=margin, steps=24)
        for margin in (0.1, 20)
    )
    assert sum(loose.search.gains) > max(1, sum(tight.search.gains))


def test_recorded_waits_stand_beside_the_replayed(site):
    workload = site(JOBS)
    advice = moorage.advise(workload, steps=0)
    assert advice.waits.recorded.mean == 600
    assert advice.waits.replayed.mean == advice.held_out.current.card.metrics.mean_wait
    undated = replace(workload.log, start=np.full(len(JOBS), np.nan))
    assert moorage.advise(replace(workload, log=undated), steps=0).waits is None


def test_the_lines_for_slurm_conf_give_the_policy_that_was_tested(site):
    advice = moorage.advise(site(JOBS, logs.SLURM_CONF), goal="slowdown", steps=8)
    assert (advice.verdict, advice.in_slurm_conf) == ("change", True)
    text = logs.SLURM_CONF
    for edit in advice.changes:
        text = text.replace(edit.old, edit.new) if edit.old else f"{text}{edit.new}\n"
    queue = site(JOBS, text).policy.queue
    assert queue == advice.held_out.advised.queue
    assert isinstance(queue.order, Multifactor)
    assert queue.order.qos == 50000


def test_slow_replays_are_shortened_to_fit_the_time(site, monkeypatch):
    """On a clock of its own, which each replayed job moves by a millisecond."""
    now, starts = [0.0], replay.starts

    def slow(jobs, cluster, policy, check):
        for _ in range(len(jobs.rows) // 10):
            now[0] += 0.01
            check()
        return starts(jobs, cluster, policy)

    monkeypatch.setattr(replay, "starts", slow)
    monkeypatch.setattr(replay, "_MOST_THREADS", 1)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    advice = moorage.advise(site(logs.jobs(12_000)), goal="slowdown", search_time=60)
    assert 40 < now[0] <= 60
    assert advice.search.policies > 30
    assert advice.unused_jobs > 6000
    assert advice.tested


def test_an_interrupt_ends_the_replays_that_are_under_way(site, monkeypatch):
    def endless(*_, check):
        threading.Thread(target=interrupt_once).start()
        while True:
            check()

    def interrupt_once(once=threading.Lock()):  # noqa: B008
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(replay, "starts", endless)
    with pytest.raises(KeyboardInterrupt):
        moorage.advise(site(JOBS), steps=10)
    for thread in threading.enumerate():
        if "advise" in thread.name:
            thread.join(60)
            assert not thread.is_alive()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"goal": "speed"}, "efficiency, slowdown or wait"),
        ({"margin": -1}, "margin is -1"),
        ({"margin": float("nan")}, "margin is nan"),
        ({"steps": -1}, "steps is -1"),
        ({"search_time": 0}, "search time is 0"),
    ],
)
def test_bad_options_are_refused(site, options, cause):
    with pytest.raises(moorage.InputError, match=cause):
        moorage.advise(site(JOBS[:3]), **options)


def test_advice_needs_a_log_that_can_be_replayed_and_no_other_work(site):
    with pytest.raises(moorage.InputError, match="no job log"):
        moorage.advise(moorage.Workload())
    with pytest.raises(moorage.InputError, match="also hold work"):
        moorage.advise(site(JOBS[:3], "jobs: [{name: a, runtime: 1}]"))
    with pytest.raises(moorage.InputError, match="larger than the cluster"):
        moorage.advise(site([(0, 5, 8, 60, 1)], nodes="1x4"))
