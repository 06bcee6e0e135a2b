"""A set whose nodes are all down is not the emptiest for `max_skew`."""

from collections import Counter
from dataclasses import replace

import pytest
from placement.test_placer import nodes_of, problem, racks

import moorage
from builders import rule, service
from moorage.placement.placers import PLACERS
from moorage.search.budget import Budget


@pytest.mark.parametrize("placer", ["search", "ilp", "serial", "j-kube++"])
@pytest.mark.parametrize(("down", "placed"), [([4, 5], True), ([4], False), ([], False)])
def test_only_a_set_that_is_down_whole_is_left_out(placer, down, placed):
    web = service("web", rule("web", scope="rack", max_skew=1), count=6)
    asked = replace(problem(racks(3, 2), web), closed=frozenset([4, 5]))
    asked.ledger.down = frozenset(down)
    solution = PLACERS[placer](asked, Budget(steps=100_000), None)
    assert ("web" in solution.placement) == placed
    if placed:
        assert Counter(node // 2 for node in nodes_of(solution, "web")) == {0: 3, 1: 3}


@pytest.mark.parametrize(("scope", "lost"), [("zone", "zone/c"), ("node", "n6")])
def test_replicas_that_an_outage_takes_return_elsewhere(tmp_path, scope, lost):
    (path := tmp_path / "work.yaml").write_text(f"""
nodes: [{{name: "n[1-6]", cpu: 8}}]
groups: {{zone: {{a: "n[1-2]", b: "n[3-4]", c: "n[5-6]"}}}}
services:
  - name: web
    containers: [{{name: c, count: 12}}]
    constraints: [{{target: web, max_skew: 1, scope: {scope}}}]
outages: [{{nodes: {lost}, at: 1h}}]
""")
    history = moorage.simulate(moorage.load(path), steps=20_000).history
    assert Counter(history.state.at(row) for row in range(len(history)))["succeeded"] == 12
