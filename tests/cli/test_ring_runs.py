"""Rings in `run` and `simulate`."""

import json

import pytest

import moorage
from moorage.model.errors import InputError

PAIR = "nodes: [{name: a}, {name: b}]\nnetwork: {bandwidth: 2B/s}\n"
RING = "rings: [{name: r, work: 2s, iterations: 100, data: 40B}]\n"
SLOW = "slowdowns: [{nodes: b, at: 10s, speed: 25%}]\n"
# Each has fast links to its neighbors in a c b d, which is not the order of the nodes.
SQUARE = """
nodes: [{name: a, cpu: 4, speed: 2}, {name: "b", cpu: 4}, {name: c, cpu: 4}, {name: d, cpu: 4}]
network:
  bandwidth: 1MB/s
  links: [{ends: [a, c]}, {ends: [c, b]}, {ends: [b, d]}, {ends: [d, a]}]
"""
NAMES = ["RANK", "COUNT", "NODE", "PREVIOUS", "NEXT", "SHARE", "SHARES"]
TELL = "echo " + " ".join(f"$MOORAGE_{name}" for name in NAMES) + " > $MOORAGE_NODE"


def load(shell, text):
    return moorage.load(shell.folder / shell.write("w.yaml", text))


def simulate(shell, text):
    return moorage.simulate(load(shell, text), steps=2000)


def test_each_member_gets_its_rank_neighbors_and_share(shell):
    work = f"""
rings: [{{name: r, work: 100s, exchange: 1MB, command: {json.dumps(TELL)}}}]
jobs: [{{name: sum, after: r, command: "cat a b c d > all; echo =$MOORAGE_SHARE > own"}}]
"""
    ring = shell.json("run", shell.write("w.yaml", SQUARE + work))["rings"]["r"]
    nodes = ring["nodes"]
    assert "".join(nodes) in ("acbd", "adbc")
    for rank, node in enumerate(nodes):
        told = shell.read(node).split()
        assert told[:5] == [str(rank), "4", node, nodes[rank - 1], nodes[(rank + 1) % 4]]
        assert list(map(float, told[5:])) == [ring["shares"][rank], *ring["shares"]]
    assert ring["shares"] == pytest.approx([0.4, 0.2, 0.2, 0.2])
    assert (len(shell.read("all").splitlines()), shell.read("own")) == (4, "=\n")


def test_a_ring_of_one_is_its_own_neighbor_and_resumes_like_a_job(shell):
    work = f"nodes: [{{name: a}}]\nrings: [{{name: r, work: 1s, command: {json.dumps(TELL)}}}]"
    assert "1 ring succeeded" in shell.moorage("run", shell.write("w.yaml", work)).stdout
    assert shell.read("a").split() == ["0", "1", "a", "a", "a", "1.0", "1.0"]
    assert "Nothing was left" in shell.moorage("run", "w.yaml", "--resume").stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [(PAIR + RING, 'ring "r" has no command'), (PAIR + RING + SLOW, "Slowdowns can only be simul")],
)
def test_run_refuses(shell, text, message):
    with pytest.raises(InputError, match=message):
        moorage.run(load(shell, text))


def test_simulate_compares_three_ways_in_the_terminal_the_json_and_the_page(shell):
    file = shell.write("w.yaml", PAIR + RING.replace("name: r", "name: <b>r") + SLOW)
    result = shell.json("simulate", file, "--report", "r.html")
    ways = result["rings"]["<b>r"]["rebalancing"]
    assert ways["never"] == {"makespan": 10 + 90 * 4, "moving": 0, "moves": []}
    assert ways["when_it_pays"]["moves"][0]["shares"] == pytest.approx([0.8, 0.2])
    assert result["metrics"]["makespan"] == pytest.approx(10 + 12 + 90 * 1.6)
    page = shell.read("r.html")
    assert "Shares of &lt;b&gt;r" in page
    assert "<b>r" not in page
    shown = shell.moorage("simulate", file).stdout
    assert "When it pays" in shown
    assert "new shares in 12s; the step goes from 4s to 1.6s" in shown
    assert "<b>r was planned on 2 nodes (a, b), at 1s a step and 1m40s in all." in shown


def test_a_ring_waits_in_the_queue_and_meets_the_slowdowns_of_its_own_time(shell):
    jobs = """
jobs: [{name: first, runtime: 50}, {name: last, after: r, runtime: 1}]
slowdowns: [{nodes: b, at: 0, duration: 60, speed: 50%}]
rings: [{name: r, work: 2s, iterations: 100, data: 1MB}]
"""
    history = simulate(shell, PAIR + jobs).history
    assert dict(zip(history.name.tolist(), history.end.tolist(), strict=True)) == pytest.approx(
        {"first": 50, "r": 155, "last": 156}
    )


def test_a_ring_keeps_off_the_nodes_that_services_fill(shell):
    work = "nodes: [{name: 'n[1-4]'}]\nservices: [{name: s, containers: [{name: c, count: 2}]}]\n"
    outcome = simulate(shell, work + RING)
    assert outcome.ok
    assert len({*outcome.placement["s"]["c"], *outcome.rings["r"].plan.nodes}) == 4


def test_a_ring_takes_the_fastest_nodes_that_a_services_maximum_for_a_rack_allows(shell):
    work = """
nodes: [{name: "n[1-2]", cpu: 2}, {name: n3, cpu: 2, speed: 2}, {name: "n[4-5]"}]
groups: {rack: {near: "n[1-3]", far: "n[4-5]"}}
services:
  - name: db
    containers: [{name: c, running_on: n1}]
    constraints: [{target: hot, max: 1, scope: rack}]
rings: [{name: r, work: 1s, tags: hot}]
"""
    outcome = simulate(shell, work)
    assert outcome.ok
    assert sorted(outcome.rings["r"].plan.nodes) == ["n3", "n4", "n5"]


@pytest.mark.parametrize(("others", "members"), [("", 3), ("jobs: [{name: j, runtime: 1}]", 2)])
def test_a_new_ring_takes_more_nodes_only_if_nothing_else_could(shell, others, members):
    work = """
nodes: [{name: a}, {name: b}, {name: spare, bandwidth: 1B/s}]
network: {bandwidth: 1MB/s}
rings: [{name: r, work: 6s, exchange: 1kB, iterations: 100, data: 1kB}]
slowdowns: [{nodes: spare, at: 10, bandwidth: 1000000%}]
"""
    ring = simulate(shell, work + others).rings["r"]
    assert len([ring.plan, *ring.courses["when_it_pays"].moves][-1].nodes) == members


def test_a_ring_that_fits_nowhere_or_overruns_fails_as_a_job_does(shell):
    rings = "rings: [{name: big, work: 1s, cpu: 9}, {name: long, work: 1h, time_limit: 1m}]"
    states = {each.name: each.state for each in simulate(shell, PAIR + rings).failures}
    assert states == {"big": "skipped", "long": "timed_out"}


@pytest.mark.parametrize(
    ("slowdown", "message"),
    [
        ("nodes: a, speed: 0.5", "is not a percentage"),
        ("nodes: a, speed: 0%", "is not a percentage above zero"),
        ("nodes: z, speed: 5%", '"z"'),
        ("speed: 5%", "needs either nodes or a link"),
        ("nodes: a", "changes nothing"),
        ("link: [a, b], speed: 5%", "does not apply to a link"),
        ("link: [a, b], bandwidth: 5%", "is not a link of the network"),
        ("nodes: a, bandwidth: 5%", 'has no effect on "a", where transfers are free'),
    ],
)
def test_a_bad_slowdown_is_refused(shell, slowdown, message):
    with pytest.raises(InputError, match=message):
        load(shell, f"nodes: [{{name: a}}, {{name: b}}]\nslowdowns: [{{at: 0, {slowdown}}}]")


@pytest.mark.parametrize(
    ("work", "message"),
    [("jobs: [{name: j, runtime: 1}]", "rings alone"), ("rings: [{name: r, work: 1}]", "no data")],
)
def test_slowdowns_need_a_ring_with_data(shell, work, message):
    with pytest.raises(InputError, match=message):
        simulate(shell, PAIR + SLOW + work)


def test_a_simulation_says_what_the_rings_plan_rests_on(shell):
    ring = "rings: [{name: r, work: 2s, exchange: 1B}]\n"
    free = moorage.simulate(load(shell, "nodes: [{name: a}, {name: b}]\n" + ring), steps=100)
    assert free.assumptions == ("r sends at no cost, as no network is given.",)
    assert moorage.simulate(load(shell, PAIR + ring), steps=100).assumptions == ()
