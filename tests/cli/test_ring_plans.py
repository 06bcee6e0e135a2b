"""`moorage plan` with rings."""

import re

import pytest

from command import EXAMPLES
from moorage.local.users import own_name

EXAMPLE = EXAMPLES / "ring.yaml"
NODES = 'nodes: [{name: "n[1-4]", cpu: 4}]\n'


def test_the_example_leaves_out_the_node_behind_the_slow_link(shell):
    ring = shell.json("plan", EXAMPLE, "--report", "ring.html")["rings"]["heat"]
    assert sorted(ring["nodes"]) == ["a1", "a2", "a3", "a4", "b1", "b2", "b3"]
    assert sum(ring["shares"]) == pytest.approx(1)
    assert ring["bound"] == pytest.approx(ring["step"], rel=1e-4)
    assert ring["makespan"] == pytest.approx(5000 * ring["step"])
    assert sum("core" in route["via"] for route in ring["routes"]) == 4
    page = shell.read("ring.html")
    drawn = re.findall(r'<g class="(member|router|spare)"', page)
    assert [drawn.count(kind) for kind in ("member", "router", "spare")] == [7, 3, 1]
    assert page.count('class="turn"') == 7


def test_planners_of_rings_and_of_workflows_are_compared_in_one_table(shell):
    flow = shell.write("flow.yaml", "workflows: [{name: w, tasks: [{name: t, runtime: 1}]}]")
    table = shell.moorage("plan", EXAMPLE, flow, "--planner", "h1,h2,heft").stdout
    assert re.findall(r"^(h1|h2|heft) .*ms +7 ", table, re.MULTILINE) == ["h1", "h2", "heft"]
    assert "h1 or h2" in shell.moorage("plan", EXAMPLE, "--planner", "h3", status=2).stderr


def test_a_ring_takes_only_what_services_and_its_partition_leave(shell):
    work = """
        partitions: {some: {nodes: "n[1-3]"}}
        services: [{name: db, containers: [{name: c, cpu: 3, running_on: n2}]}]
        rings: [{name: heat, work: 10s, cpu: 2, partition: some}, {name: wide, work: 1s, cpu: 5}]
    """
    files = shell.write("nodes.yaml", NODES), shell.write("work.yaml", work)
    plan = shell.json("plan", *files, status=1)
    assert (plan["rings"]["heat"]["nodes"], plan["rings"]["heat"]["step"]) == (["n1", "n3"], 5)
    assert list(plan["unplaced"]) == ["wide"]
    assert "1 ring can never run." in shell.moorage("plan", *files, status=1).stdout


def test_a_ring_keeps_to_the_limits_and_its_plan_warns(shell):
    work = """
        policy: {limits: {user: {cpu: 5}}}
        rings: [{name: "<b>", work: 1ms, exchange: 1MB, cpu: 2, iterations: 9000, time_limit: 2s}]
    """
    files = shell.write("nodes.yaml", NODES), shell.write("work.yaml", work)
    said = shell.moorage("plan", *files, "--report", "ring.html").stdout
    assert said.startswith("Planned <b> on 2 nodes, at 500us a step.")
    assert "\n\n\n" not in said
    for words in ("no network is given", "limits allow", "needs 4.5s, and would be stopped"):
        assert words in said
    assert "<h3>&lt;b&gt;" in shell.read("ring.html")


def test_a_ring_without_a_user_is_held_to_the_callers_limit(shell):
    work = f"""
        policy: {{limits: {{users: {{"{own_name()}": {{cpu: 2}}}}}}}}
        rings: [{{name: heat, work: 1s}}]
    """
    files = shell.write("nodes.yaml", NODES), shell.write("work.yaml", work)
    for command in ("plan", "simulate"):
        assert len(shell.json(command, *files)["rings"]["heat"]["nodes"]) == 2
