import io
from pathlib import Path

import pytest
from rich.cells import cell_len

from builders import service
from histories import history, row
from moorage.model.attempt import State
from moorage.model.outcome import Failure
from moorage.model.plan import Plan
from moorage.report.screen import Screen
from moorage.report.summary import of_outcome
from moorage.report.terminal import show_outcome, show_plan
from results import mixed_outcome, mixed_plan, outcome, plan, spread_plan


def shown(result, title="Run", encoding="utf-8", terminal=False):
    """The lines that reach a file, or a terminal, of 80 columns."""
    file = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    if terminal:
        file.isatty = lambda: True
    screen = Screen(file, 80)
    if isinstance(result, Plan):
        show_plan(result, screen)
    else:
        show_outcome(result, screen, title=title)
    file.seek(0)
    return file.read().splitlines()


def test_a_plan_says_where_everything_goes():
    assert shown(mixed_plan(nodes_bound=3)) == [
        "Placed 2 services on 4 nodes. Planned 1 workflow, to end at 10m.",
        "Plan; 4 nodes, 16 cores",
        "",
        "  Nodes used   4 of 4  at least 3 are needed",
        "  Containers        6  of 2 services",
        "  Violations        0  every constraint holds",
        "  Makespan        10m  25% above the bound of 8m",
        "  Search time    0.2s",
        "",
        "Services",
        "  store/master  n1",
        "  store/region  n1, n2, n3",
        "  web           n2, n4",
        "",
        "Workflows",
        "  align  10m, no schedule is shorter than 8m; 5 tasks on 2 nodes",
    ]


def test_a_plan_tells_a_service_left_out_from_a_job_that_cannot_fit():
    reasons = {"db": "needs 3 nodes; 2 are left", "huge": "needs 9 cores"}
    lines = shown(plan(services=[service("db")], unplaced=reasons))
    assert lines[0] == "Placed 0 of 1 service. 1 job or task can never run."
    assert lines[-4:] == [
        "db: left out",
        "  needs 3 nodes; 2 are left",
        "huge: cannot fit",
        "  needs 9 cores",
    ]


def test_a_failure_comes_with_its_reason_and_log_before_what_it_caused():
    lines = shown(mixed_outcome())
    assert lines[0] == "Not all work succeeded: 1 failed, 1 skipped."
    first = lines.index("flaky: failed")
    assert lines[first + 1 : first + 5] == [
        "  exit code 3",
        "  log: moorage-logs/1/flaky.log",
        "publish: skipped",
        "  flaky failed",
    ]


def test_a_job_that_succeeds_at_its_second_try_has_succeeded():
    tries = history(row(0, 0, 5, name="a", state="failed"), row(0, 5, 30, name="a", attempt=2))
    lines = shown(outcome(tries))
    assert lines[0] == "1 job succeeded in 30s."
    assert "Attempts: 1 failed, 1 succeeded." in lines


def test_a_log_with_failed_and_dropped_rows_counts_both():
    dropped = {"too wide": 1, "no runtime": 8}
    lines = shown(outcome(history(row(), row(state="timed_out")), dropped=dropped))
    assert lines[0] == "2 jobs ran in 10s."
    assert lines[-2:] == [
        "Attempts: 1 succeeded, 1 timed out.",
        "Dropped 9 rows of the log: no runtime (8), too wide (1).",
    ]


def test_an_interrupted_run_and_an_empty_one_say_so():
    assert shown(outcome(history(row()), interrupted=True))[0] == "Interrupted."
    assert shown(outcome(history())) == ["No job ran.", "Run; 2 nodes, 8 cores"]


def test_thousands_of_services_and_failures_fit_on_a_screen():
    failures = [Failure(f"sweep[{n}]", State.FAILED, "exit code 1") for n in range(600)]
    failures += [Failure(f"odd{n}", State.LOST, f"reason {n}, " * 12) for n in range(400)]
    failed = shown(mixed_outcome(failures=tuple(failures)))
    assert "sweep[0] and 599 more: failed" in failed
    assert "... and 396 more; --json lists them all." in failed
    for lines in (failed, shown(spread_plan(2000, 200))):
        assert len(lines) <= 26
        assert max(map(cell_len, lines)) <= 80


def test_a_long_path_stays_on_one_line():
    logs = Path("/data", *["a folder"] * 20)
    assert shown(mixed_outcome(logs=logs))[-1] == f"Logs: {logs}"


def test_users_text_is_neither_markup_nor_a_command_to_the_terminal():
    name = "[/x]:smile:\x1b]0;hi\x07"
    results = [
        outcome(history(), failures=(Failure(name, State.FAILED, name, 1, Path(name)),)),
        plan(services=[service(name)], placement={name: {"main": ("n1",)}}, notes=(name,)),
    ]
    for result, times in zip(results, (4, 2), strict=True):
        text = "\n".join(shown(result, title=name, terminal=True))
        assert text.count(r"[/x]:smile:\x1b]0;hi\x07") == times
        assert "\x1b]" not in text


def test_a_name_that_the_terminal_cannot_encode_is_spelled_out():
    lines = shown(plan(unplaced={"日本": "too wide"}), encoding="ascii")
    assert r"\u65e5\u672c: cannot fit" in lines


def test_usage_is_set_against_the_request_with_what_to_ask_for():
    measured = {"cpu_seconds": 9, "throttled_seconds": 1, "peak_memory": 100 * 2**20}
    past = history(row(name="fit", cpu=4, memory=1, **measured), row(end=0.1, **measured))
    lines = shown(outcome(past))
    assert lines[lines.index("Used against requested") + 1 :] == [
        "  fit  0.9 of 4 cores, 100Mi of 1Gi, throttled for 1s; try cpu: 1, memory: 128Mi"
    ]


@pytest.mark.parametrize(("other", "verb"), [("succeeded", "succeeded"), ("timed_out", "ran")])
def test_a_retry_makes_up_only_for_its_own_job(other, verb):
    tries = row(name="a"), row(name="a", attempt=2), row(name="b", state="lost")
    past = history(*tries, row(name="b", attempt=2), row(name="c", state=other))
    assert of_outcome(outcome(past)).verdict == f"3 jobs {verb} in 10s."
