"""Planned workflows in real runs, and runtimes that come from a history."""

import pytest

import moorage
from moorage.model.errors import InputError

NODES = "nodes: [{name: slow, cpu: 1}, {name: fast, cpu: 1, speed: 4}]\n"
UNTIMED = "workflows: [{name: w, tasks: [{name: a}, {name: b, after: a, runtime: 4}]}]\n"
HISTORY = """\
kind,name,user,submit,start,end,cpu,nodes,state
task,w/a,ana,0,0,40,1,slow,succeeded
task,w/a,ana,0,0,11,1,fast,succeeded
task,w/a,ana,0,0,900,1,gone,succeeded
task,w/a,ana,0,0,1,1,slow,failed
task,w/b,ana,0,0,500,1,slow,succeeded
task,w/removed,ana,0,0,500,1,slow,succeeded
"""


def load(shell, *texts):
    return moorage.load(*(shell.folder / shell.write(f"f{i}", t) for i, t in enumerate(texts)))


def test_a_real_run_takes_the_planned_nodes_and_sends_nothing(shell):
    work = """
        network: {bandwidth: 1B/s}
        workflows:
          - name: w
            tasks:
              - {name: a, runtime_on: {slow: 1h}, command: echo $MOORAGE_NODE > a}
              - {name: b, runtime: 9h, after: {a: 600B}, command: echo $(cat a) $MOORAGE_NODE > b}
    """
    files = shell.write("n.yaml", NODES), shell.write("w.yaml", work)
    promise = shell.json("run", *files, "--planner", "heft", "--for", "max-flow")["workflows"]["w"]
    assert shell.read("b").split() == ["slow", "fast"]
    assert promise["promised"] == pytest.approx(3600 + 600 + 9 * 900, abs=60)
    assert promise["reached"] > 0


def test_a_missing_runtime_is_the_median_of_successes_at_speed_one(shell):
    workload = load(shell, NODES + UNTIMED, HISTORY)
    assert moorage.plan(workload, steps=100).workflows["w"].makespan == (44 + 4) / 4
    outcome = moorage.simulate(workload, steps=100)
    assert (outcome.jobs, outcome.workflows["w"].reached) == (2, 12)


def test_the_rest_of_such_a_history_is_replayed_beside_the_work(shell):
    outcome = moorage.simulate(
        load(shell, NODES + UNTIMED, HISTORY + "job,7,bo,0,0,5,1,x,failed\n")
    )
    assert (outcome.jobs, outcome.dropped) == (3, {"an earlier run of this work": 6})


def test_a_history_of_other_work_is_refused_by_plan_and_leaves_simulate_wanting(shell):
    workload = load(shell, NODES + UNTIMED, HISTORY.replace("w/", "other/"))
    with pytest.raises(InputError, match="names none of this work"):
        moorage.plan(workload)
    with pytest.raises(InputError, match='task "a" has no runtime'):
        moorage.simulate(workload)


def test_the_history_of_one_run_lets_the_next_be_planned(shell):
    work = shell.write(
        "w.yaml", NODES + "workflows: [{name: w, tasks: [{name: a, command: 'true'}]}]"
    )
    assert "workflows" not in shell.json("run", work, "--history", "h.csv")
    workload = moorage.load(shell.folder / work, shell.folder / "h.csv")
    assert moorage.run(workload, logs=shell.folder / "logs").workflows["w"].promised > 0


def test_an_outage_shows_in_what_was_reached(shell):
    work = """
        outages: [{nodes: fast, at: 5}]
        workflows: [{name: w, tasks: [{name: a, runtime: 40, retries: 1}]}]
    """
    result = moorage.simulate(load(shell, NODES, work)).to_dict()
    assert result["workflows"] == {"w": {"promised": 10, "reached": 45, "replans": 1}}
