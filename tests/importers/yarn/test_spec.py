from collections import Counter
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import moorage
from moorage.model.errors import InputError
from moorage.model.workload import Workload

OTHERS = """
services:
  - {name: db, containers: [{name: main, tags: [zk]}]}
  - {name: queue, containers: [{name: main, tags: [zk, team]}]}
"""


def said(workload):
    return [str(constraint) for constraint in workload.services[-1].constraints]


@pytest.mark.parametrize(
    "spec",
    [
        "zk(3),NOTIN,NODE,zk:hbase(5),IN,RACK,zk:spark(7),CARDINALITY,NODE,hbase,1,3",
        "zk=3,notin,node,zk:hbase=5,in,rack,zk:spark=7,Cardinality,Node,hbase,1,3:",
        '# a comment\r\n"zk(3), NOTIN, NODE, zk :\r\n hbase(5),IN,RACK,self/zk :\r\n'
        'spark(7),CARDINALITY,NODE,hbase,1,3"\r\n',
    ],
)
def test_hadoops_own_example_in_any_spelling(read, spec):
    workload = read(spec, nodes="4x8")
    assert said(workload) == [
        "none of a/zk on its node",
        "at least 1 of a/zk in its rack",
        "1 to 3 of a/hbase on its node",
    ]
    placed = moorage.plan(workload, steps=100_000).placement["a"]
    assert len(set(placed["zk"])) == 3
    assert all(1 <= placed["hbase"].count(node) <= 3 for node in placed["spark"])


def test_the_candidate_does_not_count_itself(read):
    plan = moorage.plan(read("web(6),CARDINALITY,NODE,web,0,1", nodes="3x8"), steps=10_000)
    assert set(Counter(plan.placement["a"]["web"]).values()) == {2}


def test_several_targets_are_tested_one_by_one(read):
    workload = read("x(1):y(1):z(1),CARDINALITY,NODE,x,y,1,2147483647")
    assert said(workload) == ["at least 1 of a/x on its node", "at least 1 of a/y on its node"]


@pytest.mark.parametrize(
    ("spec", "meaning"),
    [
        ("zk(1),NOTIN,NODE,all/zk", ["none of zk on its node"]),
        ("x(1),NOTIN,NODE,not-self/zk", ["none of zk on its node"]),
        (
            "zk(1),NOTIN,NODE,not-self/zk",
            ["none of db+zk on its node", "none of queue+zk on its node"],
        ),
        (
            "zk(1),IN,NODE,not-self/zk",
            ["at least 1 of db+zk on its node, or at least 1 of queue+zk on its node"],
        ),
        ("x(1),IN,NODE,app-tag/team/zk", ["at least 1 of team+zk on its node"]),
        ("x(1),IN,NODE,app-id/db/main", ["at least 1 of db/main on its node"]),
        ("x(1),rm.yarn.io/java!=7,8", ["none of java=7 on its node", "none of java=8 on its node"]),
        ("x(1),OR(IN,NODE,all/zk:CARDINALITY,NODE,x,0,2147483647)", []),
    ],
)
def test_namespaces_and_attributes(read, spec, meaning):
    assert said(read(OTHERS, spec)) == meaning


def test_an_attribute_is_a_nodes_tag(read):
    nodes = "nodes: [{name: old, tags: [java=7]}, {name: new, tags: [java=8]}, {name: bare}]"
    plan = moorage.plan(read(nodes, "x(1),java=8,9:y(1),java!=7,8"), steps=10_000)
    assert plan.to_dict()["placement"] == {"b": {"x": ["new"], "y": ["bare"]}}


def test_a_group_that_needs_itself_is_placed_together_with_a_warning(read):
    workload = read("x(3),IN,NODE,x", nodes="2x4")
    assert "Hadoop could not place the first" in str(workload.warnings[0])
    assert len(set(moorage.plan(workload, steps=10_000).placement["a"]["x"])) == 1


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("zk(3):\nhb(2),NEAR,NODE,zk", 'b:2: "NEAR" does not begin a constraint.'),
        ("zk(3),IN,ZONE,zk", "b:1: the scope is ZONE"),
        ("zk(3),CARDINALITY,NODE,zk,1", "needs a target, a minimum and a maximum"),
        ("zk(3),CARDINALITY,NODE,zk,2,1", "the minimum, 2, is above the maximum, 1"),
        ("zk(3),AND(IN,NODE,zk", 'ends where ")" belongs'),
        ("zk(3)\nhb(2)", 'b:2: the placement spec has "hb" where ":" belongs'),
        ("zk(3):zk(2)", 'repeats the name "zk"'),
        ("zk(-1)", "is out of range"),
        ("zk(0)", "asks for no containers"),
        ("zk(3),IN,NODE,ALL/zk", "is not a tag in a namespace"),
        ("zk(3),CARDINALITY,NODE,not-self/zk,0,1", "cannot be expressed"),
        ("zk(3),NOTIN,NODE,all/db", "a service has that name"),
        ("zk(3)," + "AND(" * 99, "nested more than 32 deep"),
        ("zk(3),OR(x=0:AND(" + ":".join(f"k{n}=1,2" for n in range(40)) + "))", "multiplied out"),
    ],
)
def test_a_mistake_is_explained(fault, spec, message):
    assert message in fault(OTHERS, spec)


TREES = st.recursive(
    st.sampled_from("pqrs"),
    lambda parts: st.tuples(
        st.sampled_from(["AND", "OR"]), st.lists(parts, min_size=1, max_size=3)
    ),
    max_leaves=8,
)


def spelled(tree):
    if isinstance(tree, str):
        return f"{tree}=1"
    return f"{tree[0]}({':'.join(map(spelled, tree[1]))})"


def holds(tree, tags):
    if isinstance(tree, str):
        return f"{tree}=1" in tags
    return (all if tree[0] == "AND" else any)(holds(part, tags) for part in tree[1])


@given(TREES)
def test_nested_and_and_or_keep_their_meaning(read, tree):
    constraints = read(f"x(1),{spelled(tree)}").services[0].constraints
    for values in product("01", repeat=4):
        tags = {f"{name}={value}" for name, value in zip("pqrs", values, strict=True)}
        kept = [any(all(t.target <= tags for t in o) for o in c.options) for c in constraints]
        assert all(kept) == holds(tree, tags)


PIECES = (
    "zk x(2) y=1 , , , : ( ) = != AND( or( IN,NODE, notin,rack, CARDINALITY,NODE, 0 1 -1 / all/"
)


@given(st.lists(st.sampled_from([*PIECES.split(), "not-self/", "\n"]) | st.text(max_size=2)))
def test_any_spec_is_read_or_refused(read, pieces):
    try:
        outcome = read(OTHERS, ("zk(3)," + "".join(pieces)).encode(errors="replace"))
    except InputError as error:
        outcome = error
    assert isinstance(outcome, Workload) or all(c.origin for c in outcome.diagnostics)
