"""The period of a score, of a replay and of advice, and work that still runs."""

import io
import random
import time
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean

import pytest

import moorage
from moorage.history.csv_file import write_history
from moorage.model.errors import InputError
from sacct_exports import job, parsable, ran

HOUR, DAY = 3_600, 86_400
MARCH = 1_740_787_200
"""2025-03-01 in UTC."""
HEADER = "kind,name,user,submit,start,end,cpu,state,resources\n"


@pytest.fixture
def load(tmp_path):
    def load(*contents, nodes="1x8"):
        paths = [tmp_path / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return moorage.load(*paths, nodes=nodes)

    return load


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    """Sets this machine's time zone, which is UTC to begin with."""

    def zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    zone("UTC")
    yield zone
    monkeypatch.undo()
    time.tzset()


def export(*jobs, taken=float("inf")):
    """sacct's export of (submit, start, end, cores), with times counted from the first of March."""
    lines = ["JobID|User|Submit|Eligible|Start|End|ElapsedRaw|TimelimitRaw|NCPUS|State"]
    for number, (submit, start, end, cores) in enumerate(jobs, 1):
        last, state = (MARCH + end, "COMPLETED") if end <= taken else ("Unknown", "RUNNING")
        times = f"{MARCH + submit}|{MARCH + submit}|{MARCH + start}|{last}"
        lines.append(f"{number}|u{number % 3}|{times}|{min(end, taken) - start}||{cores}|{state}")
    return "\n".join(lines)


BUSY_MONTH = (-60 * DAY, 0, DAY, 8), (DAY, DAY, 15 * DAY, 8), (15 * DAY, 15 * DAY, 40 * DAY, 8)


def test_a_busy_month_is_full_without_any_flag(load):
    outcome = moorage.score(load(export(*BUSY_MONTH, taken=30 * DAY)))
    assert (outcome.metrics.utilization, outcome.period.seconds) == (1, 30 * DAY)
    assert (outcome.jobs, outcome.metrics.core_seconds) == (2, 8 * 15 * DAY)
    assert outcome.dropped == {"still running": 1}
    assert outcome.efficiency.terms["started_jobs"] == 1
    assert {each.metrics.utilization for each in outcome.breakdown.over_time} == {1}


def test_a_month_that_was_exported_later_is_scored_between_its_bounds(load):
    hours = [(n * HOUR, n * HOUR, (n + 1) * HOUR, 7) for n in range(720)]
    before, after = (-90 * DAY, -5 * DAY, 30 * DAY, 1), (DAY, 50 * DAY, 51 * DAY, 1)
    workload = load(export(before, *hours, after))
    outcome = moorage.score(workload)
    assert (outcome.metrics.utilization, outcome.period.seconds) == (1, 718 * HOUR)
    assert (outcome.jobs, outcome.metrics.core_seconds) == (722, 7 * 30 * DAY + 36 * DAY)
    assert outcome.efficiency.terms["started_jobs"] > 0.95
    assert {each.metrics.utilization for each in outcome.breakdown.over_time} == {1}
    assert "only from 2025-03-01 01:00:00 UTC to 2025-03-30 23:00" in " ".join(outcome.assumptions)
    assert moorage.simulate(workload).metrics.utilization > 0.87
    assert moorage.score(load(export(*hours, after))).period.seconds == 718 * HOUR


def test_a_batch_that_drains_is_scored_to_its_end(load):
    batch = ((n * 600, n * HOUR, (n + 1) * HOUR, 8 if n < 100 else 1) for n in range(300))
    assert moorage.score(load(export(*batch))).period.seconds == 300 * HOUR


@pytest.mark.parametrize("seed", range(12))
def test_a_period_has_the_figures_of_a_plain_calculation(load, seed):
    chance, taken = random.Random(seed), 20 * DAY
    jobs = [(0, 0, 30 * DAY, 1)]
    for _ in range(60):
        start = chance.randrange(40) * DAY // 2
        submit, length = start - chance.randrange(5 * DAY), chance.randrange(1, 12) * DAY // 2
        jobs.append((submit, start, start + length, chance.randint(1, 8)))
    since, until = sorted(chance.sample(range(0, taken, DAY // 2), 2))
    dates = {"since": MARCH + since, "until": datetime.fromtimestamp(MARCH + until, UTC)}
    workload = load(export(*jobs, taken=taken), nodes="100x8")
    outcome = moorage.score(workload, **dates)
    inside = [each for each in jobs if each[1] < until and each[2] > since]
    used = sum(cores * (min(end, until) - max(start, since)) for _, start, end, cores in inside)
    waits = [start - submit for submit, start, _, _ in inside if start >= since]
    assert (outcome.jobs, outcome.metrics.core_seconds) == (len(inside), used)
    assert outcome.metrics.utilization == pytest.approx(used / (800 * (until - since)))
    assert outcome.metrics.mean_wait == (pytest.approx(fmean(waits)) if waits else None)
    assert sum(each.metrics.core_seconds for each in outcome.breakdown.by_user) == used
    if periods := outcome.breakdown.over_time:
        assert (periods[0].start, periods[-1].end) == (MARCH + since, MARCH + until)
        busy = sum(800 * each.metrics.utilization * (each.end - each.start) for each in periods)
        assert busy == pytest.approx(used)
    replayed = moorage.simulate(workload, **dates)
    assert replayed.jobs == sum(submit < until and end > since for submit, _, end, _ in jobs)
    assert replayed.history.start.min() == MARCH + since


def test_the_windows_of_a_period_begin_with_it(load):
    workload = load(export((-3 * DAY, DAY + HOUR, 2 * DAY, 8)))
    terms = moorage.score(workload, since="2025-03-01").efficiency.terms
    assert terms["started_jobs"] == 0.5
    assert terms["first_job"] == pytest.approx(fmean([1 / 97, 1 / 98]))


def test_a_duration_counts_back_from_the_end_and_not_past_either_end(load):
    workload = load(export(*BUSY_MONTH, taken=30 * DAY))

    def days(**period):
        found = moorage.score(workload, **period).to_dict()["period"]
        return (found["since"] - MARCH) / DAY, (found["until"] - MARCH) / DAY

    assert days(since="20d", until="5d") == (10, 25)
    assert days(until="5d") == days(since="365d", until="2025-03-26") == (0, 25)
    assert days(since="2025-03-11", until="2025-06-01") == (10, 30)


def test_dates_beyond_the_history_are_idle_and_named(load):
    workload = load(export((DAY, DAY, 2 * DAY, 8)))
    outcome = moorage.score(workload, since="2025-03-01", until="2025-03-05")
    assert outcome.metrics.utilization == 0.25
    assert "no work in the first 1d" in outcome.assumptions[1]
    assert "no work in the last 2d" in outcome.assumptions[2]


@pytest.mark.parametrize(
    ("period", "said"),
    [
        ({"since": "1h", "until": "2h"}, "is empty"),
        ({"since": "2024-01-01", "until": "2024-02-01"}, "lasts from 2025-03-02 00:00:00 UTC to"),
    ],
)
def test_a_period_without_work_is_refused_with_what_there_is(load, period, said):
    for function in (moorage.score, moorage.simulate, moorage.advise):
        with pytest.raises(InputError, match=said):
            function(load(export((DAY, DAY, 2 * DAY, 8))), **period)


def test_a_replay_begins_with_the_backlog(load):
    jobs = (0, 0, 1, 1), (0, 3 * DAY, 4 * DAY, 8), (HOUR, HOUR, 3 * DAY, 8)
    outcome = moorage.simulate(load(export(*jobs)), since="2025-03-03")
    assert outcome.history.name.tolist() == ["3", "2"]
    assert (outcome.history.start - MARCH).tolist() == [2 * DAY, 3 * DAY]
    assert outcome.metrics == outcome.recorded.metrics
    assert moorage.advise(load(export(*jobs)), since="2025-03-03", steps=1).held_out.jobs == 2


def test_without_a_period_a_replay_drops_what_still_runs(load):
    outcome = moorage.simulate(load(export(*BUSY_MONTH, taken=30 * DAY)))
    assert (outcome.jobs, outcome.dropped) == (2, {"still running": 1})


def test_of_two_exports_the_one_that_saw_a_run_end_holds(load):
    earlier, later = export(*BUSY_MONTH, taken=30 * DAY), export(*BUSY_MONTH)
    for files in ((earlier, later), (later, earlier)):
        outcome = moorage.score(load(*files))
        assert (outcome.jobs, outcome.metrics.core_seconds) == (3, 8 * 40 * DAY)


def test_a_date_is_local_for_unix_times_and_as_written_for_local_times(load, zone):
    zone("XXX-9")
    unix = moorage.score(load(export((0, 0, 3 * DAY, 8))), since="2025-03-02")
    assert unix.period.since == MARCH + DAY - 9 * HOUR
    local = load(parsable(ran(1, "2025-03-01T00:00:00", "2025-03-04T00:00:00")))
    assert moorage.score(local, since="2025-03-02").period.seconds == 2 * DAY
    with pytest.raises(InputError, match="local times and names none"):
        moorage.score(local, since="2025-03-02T00:00+09:00")


def test_a_day_on_which_the_clocks_change_has_23_hours(load):
    through = ran(1, "2025-03-29T12:00:00", "2025-04-01T12:00:00", "2-23:00:00")
    outcome = moorage.score(load(parsable(through)), since="2025-03-30", until="2025-03-31")
    assert (outcome.period.seconds, outcome.metrics.utilization) == (23 * HOUR, 1)
    assert "from 2025-03-30 00:00:00 to 2025-03-31 00:00:00." in outcome.assumptions[0]


def test_an_swf_log_has_dates_if_its_header_gives_them(load):
    row = f"1 0 0 {3 * DAY} 8 -1 -1 8 -1 -1 1 1 1 1 1 1 -1 -1\n"
    dated = load(f"; UnixStartTime: {MARCH}\n; TimeZoneString: Asia/Tokyo\n{row}")
    assert moorage.score(dated, since="2025-03-02").period.since == DAY - 9 * HOUR
    assert moorage.score(load(row), since="1d").metrics.core_seconds == 8 * DAY
    with pytest.raises(InputError, match="Give a duration"):
        moorage.score(load(row), since="2025-03-02")


def test_the_last_job_of_a_log_without_starts_is_in_the_period(load):
    rows = (f"{n} {n * DAY} -1 60 8 -1 -1 8 -1 -1 1 1 1 1 1 1 -1 -1\n" for n in range(5))
    assert moorage.simulate(load("".join(rows)), since="2d").jobs == 3


def test_what_still_runs_keeps_its_time_in_a_history_file(load):
    log, text = load(parsable(job(1), job(2, State="RUNNING", End="Unknown"))).log, io.StringIO()
    write_history(replace(log, runtime=log.runtime * [1, 2]), text)
    again = load(text.getvalue()).log
    assert (again.running.tolist(), again.runtime.tolist()) == ([False, True], [3630, 7260])


@pytest.mark.parametrize("nothing", ["", "NaN", "n/a"])
def test_a_row_that_ended_without_an_end_is_dropped_and_counted(load, nothing):
    rows = f"job,a,ana,0,0,100,2,succeeded,\njob,b,bo,0,0,{nothing},6,succeeded,\n"
    for outcome in (moorage.score(load(HEADER + rows)), moorage.simulate(load(HEADER + rows))):
        assert (outcome.states, outcome.dropped) == ({"succeeded": 1}, {"no end": 1})


def test_services_are_charged_to_their_users_also_while_they_run(load):
    rows = (
        "job,a,ana,0,0,100,2,succeeded,gpu=1\n"
        "service,s/c/0,bo,0,0,20,1,cancelled,gpu=3\n"
        "service,t/c/0,bo,0,50,,4,running,gpu=3\n"
    )

    def charged(**period):
        users = moorage.score(load(HEADER + rows), **period).breakdown.by_user
        return {u.name: (u.metrics.core_seconds, u.metrics.resource_seconds["gpu"]) for u in users}

    assert charged() == {"ana": (200, 100), "bo": (220, 210)}
    assert charged(since="10s") == {"ana": (20, 10), "bo": (40, 30)}


@pytest.mark.parametrize(("whole", "attempts"), [(True, [1]), (False, [1, 2])])
def test_a_checkpointed_job_counts_once(load, whole, attempts):
    summary = "1 0 0 200 4 -1 -1 4 300 -1 1 1 1 1 1 1 -1 -1\n" * whole
    parts = "1 0 0 100 4 -1 -1 4 300 -1 2 1 1 1 1 1 -1 -1\n"
    parts += "1 -1 50 100 4 -1 -1 4 300 -1 3 1 1 1 1 1 -1 -1\n"
    outcome = moorage.score(load(summary + parts))
    assert (outcome.metrics.core_seconds, outcome.history.attempt.tolist()) == (800, attempts)
    assert outcome.metrics.sum_flow == (200 if whole else 250)


def short_jobs(since, days):
    return [(t, t, t + 600, 4) for t in range(since, since + days * DAY, 900)]


WHOLE_LOGS = {
    "jobs of one length": [(n * 600, n * 600, n * 600 + 12 * HOUR, 1) for n in range(300)],
    "a long last job": [*short_jobs(0, 20), (19 * DAY, 19 * DAY, 33 * DAY, 1)],
    "a full start": [(0, 0, DAY, 80), *short_jobs(DAY, 4), (DAY, 5 * DAY, 9 * DAY, 1)],
    "a queue that drains": [
        *short_jobs(0, 8),
        *((8 * DAY, n * DAY, (n + 1) * DAY, 4) for n in range(8, 12)),
        (8 * DAY, 12 * DAY, 40 * DAY, 1),
    ],
}


@pytest.mark.parametrize("jobs", WHOLE_LOGS.values(), ids=WHOLE_LOGS)
def test_a_whole_log_is_not_taken_for_a_cut_one(load, jobs):
    outcome = moorage.score(load(export(*jobs), nodes="10x8"))
    seconds = max(end for _, _, end, _ in jobs)
    used = sum(cores * (end - start) for _, start, end, cores in jobs)
    assert (outcome.period.seconds, outcome.metrics.core_seconds) == (seconds, used)
    assert outcome.metrics.utilization == pytest.approx(used / (80 * seconds))
