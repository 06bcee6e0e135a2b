"""`score`, and the comparisons of `simulate`, called in this process."""

import json
from pathlib import Path

import pytest

import moorage
from moorage.api.compare import compare
from moorage.cli import main

# Under EASY the third job passes the second, which needs all four cores.
JOBS = [(0, 0, 100, 3, 1), (1, 500, 100, 4, 2), (2, 900, 50, 1, 3)]
LOG = "; MaxProcs: 4\n" + "".join(
    f"{n} {submit} {wait} {runtime} {cores} -1 -1 {cores} {runtime} -1 1 {user} 1 -1 1 -1 -1 -1\n"
    for n, (submit, wait, runtime, cores, user) in enumerate(JOBS, 1)
)
COLUMNS = "JobID,User,Partition,Submit,Start,End,State,AllocTRES"
SACCT = """\
1|ana|gpu|2024-01-01T00:00:00|2024-01-01T01:00:00|2024-01-01T02:00:00|COMPLETED|cpu=4,gres/gpu=2
2|bo|cpu|2024-01-01T00:00:00|2024-01-01T00:00:00|2024-01-01T02:00:00|COMPLETED|cpu=2
"""


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    Path("log.swf").write_text(LOG)

    def call(line, status=0, **files):
        for name, text in files.items():
            Path(name).write_text(text)
        found = main(line.split())
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else json.loads(out) if "--json" in line else out

    return call


def waits(result):
    return {each["name"]: round(3 * each["metrics"]["mean_wait"]) for each in result["scenarios"]}


def test_policies_are_compared_against_the_first(call):
    result = call("simulate log.swf --policy fcfs,easy --json")
    assert waits(result) == {"fcfs": 99 + 198, "easy": 99}
    easy = result["scenarios"][1]
    assert easy["changes"]["users"] == [{"name": "3", "jobs": 1, "before": 198, "after": 0}]
    assert easy["same_jobs"]
    alone = call("simulate log.swf --policy easy --json")
    assert all(easy[key] == alone[key] for key in alone.keys() - {"timings"})


def test_the_table_shows_changes_and_what_was_recorded(call):
    lines = call("simulate log.swf --policy fcfs,easy").splitlines()
    assert lines[0] == "easy has the highest efficiency and the shortest mean wait."
    *_, easy, change, recorded = map(str.split, lines)
    assert (easy[0], easy[3], change[1], recorded[0], recorded[3]) == (
        *("easy", "33s", "-67%"),
        *("Recorded", "7m47s"),
    )


def test_each_versus_file_is_one_more_scenario(call):
    big = "nodes: [{name: n, cpu: 8}]"
    result = call("simulate log.swf --policy fcfs,easy --versus big --json", big=big)
    assert waits(result) == {"fcfs": 297, "easy": 99, "big": 0}
    result = call("simulate log.swf --versus base --json", base="policy: {preset: fcfs}")
    assert waits(result) == {"base": 99, "versus base": 297}


def test_a_scenario_that_drops_other_jobs_says_so_and_wins_nothing(call):
    text = call("simulate log.swf --versus small", small="nodes: [{name: n, cpu: 3}]")
    assert text.startswith("2 scenarios, which did not run the same jobs.")
    assert "small leaves out 1 job that base runs" in text
    assert "small: Dropped 1 row of the log: larger than the cluster." in text
    small = call("simulate log.swf --versus small --json")["scenarios"][1]
    assert (small["same_jobs"], small["recorded"]["jobs"]) == (False, 2)


def test_a_scenario_that_cuts_jobs_short_says_so_and_wins_nothing(call):
    text = call("simulate log.swf --versus brief", brief="policy: {limits: {job: {time_limit: 1}}}")
    assert text.startswith("2 scenarios, which did not run the same jobs.")
    assert "brief cuts off 3 jobs more than base at a time limit" in text


def test_a_file_that_changes_only_the_scoring_is_noted(call):
    result = call("simulate log.swf --versus f --json", f="policy: {score: {patience: 1m}}")
    assert result["notes"] == [
        "f gives the same schedule as base.",
        "f is scored by other settings than base.",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--policy easy,fcfss", 'Did you mean "fcfs"?'),
        ("--policy easy,fcfs --history h.csv", "--history holds one simulation"),
        ("--versus f --report f", "f is one of the files to read"),
        ("--versus missing", "missing"),
        ("--window 0", "Give at least 1s"),
        ("--patience soon", "--patience"),
    ],
)
def test_bad_flags_are_named(call, flags, message):
    assert message in call(f"simulate log.swf {flags}", status=2, f="version: 1")


@pytest.mark.parametrize("command", ["score", "simulate"])
def test_window_and_patience_are_flags(call, command):
    usual = call(f"{command} log.swf --json")
    short = call(f"{command} log.swf --window 1m --json")
    hasty = call(f"{command} log.swf --patience 1m --json")
    assert short["efficiency"]["terms"]["started_jobs"] < 1
    assert len(short["breakdown"]["over_time"]) > len(usual["breakdown"]["over_time"]) == 1
    assert hasty["efficiency"]["score"] < usual["efficiency"]["score"]
    assert ("recorded" in usual) == (command == "simulate")


def test_gpus_and_assumptions_are_shown_without_a_cluster(call):
    result = call(f"score jobs --columns {COLUMNS} --json", jobs=SACCT)
    assert result["metrics"]["resource_seconds"] == {"gpu": 7200}
    assert [group["name"] for group in result["breakdown"]["by_partition"]] == ["gpu", "cpu"]
    words = " ".join(call(f"score jobs --columns {COLUMNS} --report r.html").split())
    assert "GPUs in use 1 on average, and at most 2 at once" in words
    assert "Partition gpu 1 4 2 1h 1h" in words
    assert result["assumptions"][-1] in words
    assert "What was assumed" in Path("r.html").read_text()


def test_score_lists_no_assumption_that_only_a_replay_rests_on(call):
    conf = (
        "TopologyPlugin=topology/tree\nPriorityWeightQOS=10\nAccountingStorageEnforce=limits\n"
        "NodeName=a CPUs=8 Gres=gpu:2\nNodeName=b CPUs=8 State=DRAIN\n"
        "PartitionName=all Nodes=ALL Default=YES\n"
    )
    scored, replayed = (
        call(f"{command} jobs conf --columns {COLUMNS} --json", jobs=SACCT, conf=conf)[
            "assumptions"
        ]
        for command in ("score", "simulate")
    )
    waits, nodes = scored
    assert "no Eligible column" in waits
    assert "All nodes count as up" in nodes
    for words in (waits, nodes, "Topology", "No associations", "no Timelimit", "A replay runs"):
        assert words in " ".join(replayed)


def test_python_takes_terms_and_weights(call):
    workload = moorage.load("log.swf")
    terms = {"tenths": lambda history: len(history) / 10}
    assert moorage.score(workload, terms=terms, weights={"tenths": 1}).efficiency.score == 0.3
    usual = moorage.score(workload).efficiency.score
    added = moorage.score(workload, terms=terms).efficiency.score
    assert added == pytest.approx((5 * usual + 0.3) / 6)
    with pytest.raises(moorage.InputError, match='no term "tenths"'):
        moorage.score(workload, weights={"tenths": 1})
    assert list(compare(workload, policy=["easy", "fcfs"]).scenarios) == ["easy", "fcfs"]


def test_planners_are_compared_by_their_workflows(call):
    work = """
    nodes: [{name: slow, cpu: 1}, {name: quick, cpu: 1, speed: 4}]
    workflows: [{name: w, tasks: [{name: a, runtime: 40}, {name: b, runtime: 40, after: [a]}]}]
    """
    lines = call("simulate w --planner heft,list --for sum-flow", w=work).splitlines()
    assert any(line.split()[:2] == ["heft", "20s"] for line in lines)
    assert 'no planner "hefty"' in call("simulate w --planner heft,hefty", status=2)


def test_a_site_function_that_fails_costs_a_run_nothing(call):
    files = {
        "w": "{jobs: [{name: j, command: 'true'}], policy: {score: {functions: {own: 't.py:f'}}}}",
        "t.py": "def f(history):\n    return 7\n",
    }
    result = call("run w --history h.csv --json", **files)
    assert "leaves out the site's functions" in result["assumptions"][0]
    assert "returned 7" in call("score h.csv w", status=2)


def test_a_narrow_terminal_loses_no_figure(call, monkeypatch):
    wide = call("simulate log.swf --policy fcfs,easy")
    monkeypatch.setenv("COLUMNS", "36")
    narrow = call("simulate log.swf --policy fcfs,easy")
    assert max(map(len, narrow.splitlines())) <= 36
    assert set(narrow.split()) == set(wide.split())
