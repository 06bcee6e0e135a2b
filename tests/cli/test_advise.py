import json
from dataclasses import replace

import pytest

import logs
import moorage
from moorage.cli import main
from moorage.report.html.pages import advice_page

JOBS = logs.jobs()


@pytest.fixture
def advise(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.swf").write_text(logs.swf(JOBS))
    (tmp_path / "few.swf").write_text(logs.swf(JOBS[:50]))
    (tmp_path / "slurm.conf").write_text(logs.SLURM_CONF)

    def advise(line, status=0):
        assert main(["advise", *line.split()]) == status
        return capsys.readouterr()

    return advise


def test_the_output_is_the_advised_policy_and_progress_stays_off_the_json(advise, tmp_path):
    said = advise("jobs.swf --for slowdown --steps 40 --margin 30% --json --output p.yaml")
    answer = json.loads(said.out)
    assert (answer["verdict"], answer["goal"], answer["margin"]) == ("change", "slowdown", 0.3)
    assert "Searching" in said.err
    (tmp_path / "p.json").write_text(json.dumps({"policy": answer["policy"]}))
    assert (
        moorage.load("p.yaml").policy == moorage.load("p.json").policy != moorage.Workload().policy
    )


def test_the_terminal_says_what_to_change_who_loses_and_how_sure_that_is(advise):
    text = " ".join(advise("jobs.swf slurm.conf --for slowdown --steps 8").out.split())
    assert text.startswith("Change ")
    for part in (
        "In slurm.conf",
        "- SchedulerType=sched/builtin + SchedulerType=sched/backfill",
        "the last 1,000 jobs",
        "users, longer for",
        "with 90% confidence",
        "really waited 10m on average",
    ):
        assert part in text


def test_keep_is_a_result_too(advise, tmp_path):
    said = advise("few.swf --policy fcfs --output p.yaml --report p.html")
    assert said.out.startswith("Keep the current settings.")
    assert "too short to tell" in (tmp_path / "p.html").read_text()
    assert moorage.load("p.yaml").policy == moorage.load("few.swf", policy="fcfs").policy


def test_a_choice_that_fails_the_test_is_named_but_not_advised(advise, tmp_path):
    later_idle = [(submit * 1000, *job) for submit, *job in JOBS[2000:]]
    (tmp_path / "calm.swf").write_text(logs.swf([*JOBS[:2000], *later_idle]))
    said = advise("calm.swf slurm.conf --for slowdown --steps 8 --report p.html")
    assert said.out.startswith("Keep the current settings.")
    for text in (said.out, (tmp_path / "p.html").read_text()):
        assert "SchedulerType=sched/backfill" in text.partition("How far to trust it")[2]
        assert "In slurm.conf" not in text


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--margin 0.25", "Write it as in 25%"),
        ("--margin=-5%", "not a percentage"),
        ("--margin lots%", "not a percentage"),
        ("--for makespan", "slowdown"),
        ("--output few.swf", "is one of the files to read"),
        ("--output nowhere/p.yaml", "its folder does not exist"),
    ],
)
def test_bad_flags_are_refused_before_the_search(advise, line, cause):
    said = advise(f"few.swf {line}", status=2)
    assert cause in said.err
    assert "Testing" not in said.err


def test_the_page_shows_the_changes_and_users_names_stay_text(tmp_path):
    (tmp_path / "jobs.swf").write_text(logs.swf(JOBS))
    workload = moorage.load(tmp_path / "jobs.swf", policy="fcfs")
    users = workload.log.user
    marked = replace(users, values=[f"<img/src={name}>" for name in users.values])
    workload = replace(workload, log=replace(workload.log, user=marked))
    advice = moorage.advise(workload, goal="slowdown", steps=24)
    page = advice_page(advice, title="Advice")
    assert advice.changes
    assert all(f"<ins>{edit.new}</ins>" in page for edit in advice.changes)
    assert all(f'id="{key}"' in page for key in ("trust", "gains", "periods", "waits"))
    assert "&lt;img/src=" in page
    assert "<img/src" not in page
