"""What `plan` advises for pods that do not fit, and what it does not claim."""

import io

import pytest

from kube import container, controller, node, pod
from moorage.model.explanation import AddNodes, LeaveOut
from moorage.report.screen import Screen
from moorage.report.terminal import show_plan

AGENT = pod("agent", 1, on="n1", owner="DaemonSet/agent")


def running(name, cpu, on="n1", **spec):
    return pod(name, cpu, on=on, owner=f"ReplicaSet/{name.partition('-')[0]}", **spec)


def changes(result, name, kind):
    return [r.change for r in result.reasons[f"default/{name}"].remedies if type(r.change) is kind]


def shown(result, width=1_000):
    text = io.StringIO()
    show_plan(result, Screen(text, width))
    return text.getvalue()


def test_a_node_that_is_added_runs_the_daemons_too(plan):
    result = plan(node("n1"), AGENT, running("web", 2), controller("Deployment", "api", 6, 2))
    assert changes(result, "api", AddNodes) == [AddNodes("n1", 6)]


def test_no_node_is_added_or_given_back_for_a_pod_that_the_daemons_keep_out(plan):
    result = plan(node("n1"), AGENT, pod("big", 3.5))
    assert (changes(result, "big", AddNodes), result.removable) == ([], ())


def test_no_node_is_added_for_a_port_that_a_daemon_has(plan):
    listening = {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]}
    proxy = pod("proxy", on="n1", owner="DaemonSet/proxy", **listening)
    for holder, nodes in ((proxy, []), (running("proxy", 1, **listening), [AddNodes("n1", 1)])):
        assert changes(plan(node("n1"), holder, pod("web", **listening)), "web", AddNodes) == nodes


def test_a_remedy_for_like_pods_holds_for_all_of_them(plan):
    waiting = [pod(f"api-{n}", 2, owner="ReplicaSet/api") for n in range(6)]
    result = plan(node("n1"), running("web", 4), *waiting)
    assert all(changes(result, f"api-{n}", AddNodes) == [AddNodes("n1", 3)] for n in range(6))
    assert "All 6 such pods fit with 3 more nodes like n1" in shown(result)


def test_pods_whose_remedies_only_read_the_same_are_not_shown_as_one(plan):
    result = plan(node("n1"), running("web", 4), pod("a", 3, priority=-1), pod("b", 3, priority=-2))
    assert result.unplaced["default/a"] == result.unplaced["default/b"]
    assert shown(result).count("It fits with one more node") == 2


@pytest.mark.parametrize(("priority", "offered"), [(0, True), (1, False)])
def test_no_remedy_stops_a_pod_of_higher_priority(plan, priority, offered):
    dns = [running(f"dns-{n}", 3, on=n, priority=priority) for n in ("n1", "n2")]
    result = plan(node("n1"), node("n2"), *dns, pod("batch", 2))
    assert bool(changes(result, "batch", LeaveOut)) == offered
    assert ("without default/dns (2 pods would stop, on n1, n2)" in shown(result)) == offered


@pytest.mark.parametrize(
    ("spec", "preempts"),
    [
        ({}, True),
        ({"preemptionPolicy": "Never"}, False),
        ({"nodeSelector": {"disk": "ssd"}}, False),
        ({"priority": -10}, False),
    ],
)
def test_it_is_said_if_kube_scheduler_would_preempt(plan, spec, preempts):
    others = running("filler", 4, priority=-10), running("dns", 4, on="n2", priority=200)
    result = plan(node("n1"), node("n2"), *others, pod("urgent", 2, **{"priority": 100, **spec}))
    assert result.reasons["default/urgent"].preempts_on == ("n1",) * preempts
    for claim in ("Proved impossible", "would stay Pending"):
        assert (claim in shown(result)) != preempts


def test_a_reason_names_the_same_number_of_pods_as_its_remedy(plan):
    asked = controller("Deployment", "api", 100, 0.5)
    reason = plan(node("n1"), node("n2"), running("web", 1), asked).unplaced["default/api"]
    assert "there is room for 14," in reason
    assert "with 14 pods in place of 100" in reason


@pytest.mark.parametrize("width", [20, 80, 160])
def test_names_are_neither_shortened_nor_broken(plan, width):
    old, new = (f"ip-10-100-{n}-101.eu-central-1.compute.internal" for n in (121, 133))
    moved, waiting = (f"payments-production/{'checkout-' * 12}{end}" for end in ("a", "b"))
    cluster = node(old), node(new), pod(moved, on=old), pod(waiting, 9)
    text = shown(plan(*cluster, drain=old), width)
    assert f"  {moved}  {old} to {new}\n" in text
    assert {old, waiting, f"{waiting}:"} <= set(text.split())
