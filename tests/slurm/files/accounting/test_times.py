from datetime import UTC, datetime, timedelta

import pytest

from sacct_exports import SUBMIT, facts, job, parsable, ran

TIMES = ("Submit", "Eligible", "Start", "End")
HOUR = 3600


def spelled(row, form):
    moments = {name: datetime.fromisoformat(row[name]).replace(tzinfo=UTC) for name in TIMES}
    spell = form if callable(form) else lambda moment: moment.strftime(form)
    return row | {name: spell(moment) for name, moment in moments.items()}


def unix(moment):
    return str(int(moment.timestamp()))


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M:%S", "%m/%d/%y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S"),
        *("%d-%b-%y %H:%M:%S", "%B %d, %Y %I:%M:%S %p", "%d. %m. %Y. %H.%M.%S"),
        unix,
        lambda moment: f"{moment.timestamp():,.0f}",
        lambda moment: f"{moment.timestamp() / 86_400 + 25_569:.8f}".replace(".", ","),
        lambda moment: f"{moment + timedelta(hours=2):%FT%T}+0200",
    ],
)
def test_every_spelling_gives_the_same_times(read, form):
    workload = read(parsable(spelled(job(), form), delimiter=";"), nodes="2x8")
    assert (facts(workload.log), workload.assumptions) == (facts(read(parsable(job())).log), ())


@pytest.mark.parametrize(
    ("form", "first"),
    [("%d/%m/%Y", "day"), ("%m/%d/%Y", "month"), ("%d.%m.%y", "day"), ("%y-%m-%d", "year")],
)
def test_dates_that_could_be_either_way_make_the_shorter_log_and_it_is_said(read, form, first):
    rows = [ran(d, f"2025-03-0{d}T10:00:07", f"2025-03-0{d}T11:00:00") for d in (4, 5)]
    workload = read(parsable(*(spelled(row, form + " %T") for row in rows)))
    assert facts(workload.log) == facts(read(parsable(*rows)).log)
    assert f"with the {first} first" in workload.assumptions[0]


def test_one_date_that_can_only_be_month_first_decides_for_the_file(read):
    days = ("2025-03-04", "2025-03-28")
    rows = [ran(n, f"{day}T10:00:07", f"{day}T11:00:00") for n, day in enumerate(days, 1)]
    workload = read(parsable(*(spelled(row, "%m/%d/%Y %T") for row in rows)))
    assert facts(workload.log) == facts(read(parsable(*rows)).log)


def test_one_day_that_could_begin_with_its_year_is_not_guessed_silently(read):
    workload = read(parsable(spelled(job(), "%y/%m/%d %T")))
    assert "with the day first" in workload.assumptions[0]


@pytest.mark.parametrize("never", ["1/1/70 0:00", "12/31/69 19:00", "01.01.1970 01:00"])
def test_the_first_moment_of_1970_is_no_time(read, never):
    log = read(parsable(job(1), job(2, Start=never))).log
    assert facts(log) == facts(read(parsable(job(1), job(2, Start="None"))).log)


def test_when_a_spreadsheet_cuts_the_seconds_elapsed_still_has_them(read):
    workload = read(parsable(*(spelled(job(n), "%m/%d/%Y %H:%M") for n in range(1, 6))))
    assert set(workload.log.runtime.tolist()) == {3630}
    assert "no seconds" in workload.assumptions[0]


@pytest.mark.parametrize(
    "text",
    [
        "1.75E+09",
        "13/06/2025",
        "########",
        "2025-02-30T08:00:00",
        "2025/13/06 8:00",
        "Fri Jun 13 8:00",
        "13/06/2025 13:00 AM",
        "13/06/2025 32:00 PM",
        "2025-06-13 08:00 +99:99",
        "13 marraskuu 2025 8:00",
    ],
)
def test_a_time_that_is_lost_is_refused(fault, text):
    message = fault(parsable(job(1), job(2, Start=text)))
    assert message.startswith(f'a:3: Start is "{text}", which is not a date with a time of day.')


def test_a_wait_begins_no_later_than_the_start(read):
    rows = [job(1, Eligible="Unknown"), job(2, Submit="2025-06-13T08:10:20", Eligible="Unknown")]
    workload = read(parsable(*rows))
    assert (workload.log.eligible - SUBMIT).tolist() == [0, 610]
    assert "Start is before Submit for 1 job" in workload.assumptions[0]


SPRING = [
    ran(1, "2025-03-29T22:00:07", "2025-03-30T06:00:07", "07:00:00"),
    ran(2, "2025-03-30T03:10:07", "2025-03-30T03:20:07", submit="2025-03-30T01:50:07"),
    ran(3, "2025-04-02T12:00:07", "2025-04-02T13:00:07"),
]


def test_the_hour_that_spring_skips_is_no_wait_and_no_runtime(read):
    workload = read(parsable(*SPRING))
    log = workload.log
    assert (log.end[0] - log.start[0], log.start[1] - log.submit[1]) == (7 * HOUR, 1200)
    assert log.start[2] - log.start[0] == (3 * 24 + 14 - 1) * HOUR
    assert "clocks changed on 2025-03-30" in workload.assumptions[0]


def test_the_hour_that_autumn_repeats_is_told_apart(read):
    rows = [
        ran(1, "2025-10-26T00:00:07", "2025-10-26T05:00:07", "06:00:00"),
        ran(2, "2025-10-26T02:50:07", "2025-10-26T02:10:07", "00:20:00"),
        ran(3, "2025-10-26T02:10:07", "2025-10-26T02:15:07", submit="2025-10-26T02:40:07"),
        ran(4, "2025-10-26T02:30:07", "2025-10-26T03:30:07"),
    ]
    log = read(parsable(*rows)).log
    assert ((log.start - log.start[0]) / 60).tolist() == [0, 170, 190, 210]
    assert ((log.start - log.submit) / 60).tolist() == [0, 0, 30, 0]


def test_a_job_suspended_for_an_hour_changes_no_clock(read):
    steady = ran(4, "2025-03-29T20:00:07", "2025-03-30T08:00:07")
    workload = read(parsable(*SPRING, steady))
    log = workload.log
    assert (log.runtime[0], log.start[1] - log.submit[1]) == (7 * HOUR, HOUR + 1200)
    assert "for 1 job, as for one that was suspended" in workload.assumptions[0]


def test_exports_on_different_clocks_are_joined_by_the_runs_that_they_share(read):
    later = [SPRING[2], ran(4, "2025-04-03T12:00:07", "2025-04-03T13:00:07")]
    in_unix = [spelled(row, lambda moment: unix(moment - timedelta(hours=2))) for row in later]
    expected = facts(read(parsable(*SPRING, later[1])).log)
    for second in (later, in_unix):
        assert facts(read(parsable(*SPRING), parsable(*second)).log) == expected
