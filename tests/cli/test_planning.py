"""`plan` for workflows, from files to results."""

import json
import re
import shlex

import pytest

import moorage
from command import EXAMPLES
from moorage.model.errors import InputError

FORK = "digraph fork { node [Weight=10]; edge [Weight=0.5]; a -> {b c} }"
TWO = """
    nodes: [{name: n1, cpu: 1}]
    workflows:
      - {name: long, tasks: [{name: t, runtime: 100}]}
      - {name: short, submit: 1, tasks: [{name: t, runtime: 10}]}
"""


@pytest.fixture
def plan(shell):
    def plan(*texts, nodes=None, **options):
        files = [shell.folder / shell.write(f"file{n}", text) for n, text in enumerate(texts)]
        return moorage.plan(moorage.load(*files, nodes=nodes), steps=20_000, **options)

    return plan


def test_a_dot_files_fractional_transfer_counts(plan):
    assert plan(FORK, nodes="2").workflows["fork"].makespan == 20.5
    assert plan(FORK, "network: {bandwidth: 2B/s}", nodes="2").workflows["fork"].makespan == 20.25


@pytest.mark.parametrize(
    ("texts", "told"),
    [
        ([FORK], True),
        ([FORK, "network: {model: shared}"], True),
        ([FORK, "network: {bandwidth: 1B/s}"], False),
        ([FORK.replace("0.5", "0")], False),
    ],
)
def test_a_plan_says_when_an_edges_weight_is_taken_as_seconds(plan, texts, told):
    assert any("1 B/s" in note for note in plan(*texts, nodes="2").notes) == told


def test_a_platform_gives_speeds_and_the_time_of_a_transfer(plan):
    platform = """<platform version="4.1"><cluster id="c" prefix="n" suffix="" radical="1-2"
        speed="1Gf" bw="1Bps" lat="1s" bb_bw="0.25Bps" bb_lat="2s"/></platform>"""
    assert plan(FORK, platform).workflows["fork"].makespan == 10 + (1 + 2 + 1) + 0.5 / 0.25 + 10


def test_the_objective_decides_which_workflow_goes_first(plan):
    assert plan(TWO).to_dict()["schedule"] == {"goal": "makespan", "value": 110, "bound": 110}
    fair = plan(TWO, goal="sum-flow")
    assert {name: each.makespan for name, each in fair.workflows.items()} == {
        "long": 111,
        "short": 10,
    }


def test_tasks_get_what_services_and_drains_leave(plan):
    text = """
        services: [{name: db, containers: [{name: main, cpu: 1, running_on: [n1]}]}]
        workflows:
          - {name: w, tasks: [{name: a, runtime: 5, cpu: 2}, {name: b, runtime: 5, cpu: 2}]}
    """
    assert plan(text, nodes="3x2").workflows["w"].makespan == 5
    drained = plan(text, nodes="3x2", drain="n3", max_moves=0, stream=3)
    assert {slot.node for slot in drained.workflows["w"].tasks.values()} == {"n2"}
    assert drained.stream.reached == pytest.approx(1 / 10)
    assert drained.stream.bound == pytest.approx(1 / 10)


def test_a_task_keeps_off_the_nodes_where_a_service_forbids_its_tags(plan):
    text = """
        nodes: [{name: fast, cpu: 4, speed: 9}, {name: slow, cpu: 4}]
        services:
          - {name: db, containers: [{name: main, running_on: [fast]}],
             constraints: [{target: noisy, max: 0}]}
        workflows: [{name: w, tasks: [{name: a, runtime: 5, tags: noisy}]}]
    """
    assert plan(text).workflows["w"].tasks["a"].node == "slow"


def test_what_cannot_be_planned_is_told_and_the_rest_is_planned(plan):
    text = """
        jobs: [{name: prepare}]
        workflows:
          - {name: wide, tasks: [{name: t, runtime: 1, cpu: 9}]}
          - {name: later, after: wide, tasks: [{name: t, runtime: 1}]}
          - {name: vague, tasks: [{name: t}]}
          - {name: barred, tasks: [{name: t, runtime: 1, cpu: 3}]}
          - {name: last, after: barred, tasks: [{name: t, runtime: 1}]}
          - {name: fine, after: prepare, tasks: [{name: t, runtime: 1}]}
        policy: {limits: {user: {cpu: 2}}}
    """
    result = plan(text, nodes="1x4")
    assert (list(result.workflows), list(result.unplaced)) == (["fine"], ["wide/t", "barred/t"])
    assert sorted(result.notes) == [
        "barred is not planned: its task t is beyond a limit.",
        "fine is planned as if it did not wait for prepare.",
        "last is not planned: it comes after barred, which is not planned.",
        "later is not planned: it comes after wide, which is not planned.",
        "vague is not planned: its task t has no runtime, and no history gives one.",
        "wide is not planned: its task t cannot fit.",
    ]


def test_a_history_gives_the_runtimes_that_are_missing(plan):
    history = """kind,name,user,submit,start,end,cpu,memory,nodes,state,exit_code
task,w/t,ana,0,0,42,1,0,n1,succeeded,0"""
    result = plan("workflows: [{name: w, tasks: [{name: t}]}]", history, nodes="1")
    assert result.workflows["w"].makespan == 42
    assert "Took 1 runtime from the history." in result.notes


# Under contention, q takes in the data of a copy in 4 s, and fills its time with whole copies.
@pytest.mark.parametrize(
    ("model", "bound"), [("ideal", 2), ("one-port", 1 / 4 + 1.75 / 6), ("shared", 1 / 4 + 1.75 / 6)]
)
def test_a_simulated_stream_never_beats_its_bound(plan, model, bound):
    text = f"""
        nodes: [{{name: "p[1-2]", cpu: 1}}, {{name: q, cpu: 2}}]
        network: {{model: {model}, bandwidth: 1B/s}}
        workflows:
          - name: w
            tasks:
              - {{name: a, runtime_on: {{"p[1-2]": 1, q: 5}}}}
              - {{name: b, runtime_on: {{q: 1}}, after: {{a: 4B}}}}
    """
    stream = plan(text, stream=40).stream
    assert stream.bound == pytest.approx(bound)
    assert 0 < stream.reached <= stream.bound


@pytest.mark.parametrize(
    ("text", "options", "fault"),
    [
        (TWO, {"stream": 5}, "the files have 2"),
        (FORK, {"stream": 0}, "The number of copies is 0"),
        (FORK, {"stream": 10**9}, "at most 1,000,000 tasks"),
        (FORK, {"planner": "best"}, 'no planner "best"'),
        (FORK, {"goal": "joy"}, '"joy"'),
    ],
    ids=["two", "none", "endless", "planner", "goal"],
)
def test_a_bad_request_is_refused(plan, text, options, fault):
    with pytest.raises(InputError, match=fault):
        plan(text, nodes="1", **options)


def test_the_manuals_commands_work(shell):
    manual = (EXAMPLES.parent / "docs/workflows.md").read_text()
    shell.write("work.yaml", re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    lines = re.findall(r"^moorage (plan work.yaml .*)", manual, re.MULTILINE)
    page, table, _, stream = (
        shell.moorage(*shlex.split(line, comments=True), "--steps", 20_000).stdout for line in lines
    )
    assert "Critical path" in page
    assert re.findall(r"^(search|heft|cpop) ", table, re.MULTILINE) == ["search", "heft", "cpop"]
    assert re.search(r"Stream of 20 .* an hour .* of the bound", stream)
    (loaded,) = moorage.load(shell.folder / "plan.dot").workflows
    assert loaded.tasks[1].parents == {"index": 3e9}


def test_dot_is_refused_where_it_would_lose_a_file_or_have_no_effect(shell):
    fork = shell.write("fork.dot", FORK)
    assert "files to read" in shell.moorage("plan", fork, "--dot", fork, status=2).stderr
    several = ("--planner", "heft,cpop", "--dot", "out.dot")
    assert "one plan" in shell.moorage("plan", fork, *several, status=2).stderr
    assert (shell.read(fork), len(list(shell.folder.iterdir()))) == (FORK, 1)


def test_the_result_is_json(plan):
    fork = json.loads(json.dumps(plan(FORK, nodes="2", stream=2).to_dict(), allow_nan=False))
    assert fork["stream"] == {"count": 2, "reached": 2 / 30, "bound": pytest.approx(2 / 30)}


def test_data_is_shown_in_the_units_of_a_bandwidth(shell):
    text = """
        nodes: [{name: n1}, {name: n2}]
        network: {bandwidth: 125MB/s}
        workflows:
          - name: w
            tasks:
              - {name: a, runtime_on: {n1: 1m}}
              - {name: b, runtime_on: {n2: 1m}, after: {a: 3GB}}
    """
    shell.write("w.yaml", text)
    shown = shell.moorage("plan", "w.yaml", "--dot", "w.dot", "--report", "w.html").stdout
    compared = shell.moorage("plan", "w.yaml", "--planner", "heft,cpop").stdout
    for told in (shown, compared, shell.read("w.dot"), shell.read("w.html")):
        assert "3GB" in told
        assert "2.79Gi" not in told


def test_a_plan_names_its_files(shell):
    shown = shell.moorage("plan", shell.write("two.yaml", TWO), "--report", "two.html").stdout
    assert "Plan of two.yaml" in shown
    assert "Plan of two.yaml" in shell.read("two.html")
