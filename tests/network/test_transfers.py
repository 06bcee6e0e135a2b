import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import cluster
from dags import arrivals, clusters, wired
from moorage.model.cluster import Access, Channel, Link, Routing
from moorage.network.routes import Routes
from moorage.network.transfers import Transfers


def play(nodes, sends):
    """A send is its time, turn, source, target and size."""
    transfers, now, ends = Transfers(nodes), 0.0, {}
    pending = sorted(sends.items(), key=lambda item: item[1][0], reverse=True)
    while pending or len(transfers):
        now = transfers.advance(pending[-1][1][0] if pending else math.inf)
        while pending and pending[-1][1][0] == now:
            key, (_, turn, *what) = pending.pop()
            transfers.send(key, *what, turn)
        ends |= dict.fromkeys(transfers.arrived(), now)
    return ends


@pytest.mark.parametrize(
    ("model", "expected"),
    [("ideal", (2, 6, 4)), ("one-port", (8, 6, 10)), ("shared", (4, 10, 8))],
)
def test_three_transfers_under_each_model(model, expected):
    sends = {"a": (0, 1, "n1", "n2", 2), "b": (0, 0, "n1", "n3", 6), "c": (0, 2, "n4", "n3", 4)}
    assert play(wired(4, model), sends) == dict(zip("abc", expected, strict=True))


@pytest.mark.parametrize(("full_duplex", "end"), [(True, 5), (False, 9)])
def test_a_half_duplex_link_is_shared_by_its_directions(full_duplex, end):
    nodes = wired(2, "shared", links=(Link(("n1", "n2"), 1.0, 1.0, full_duplex),))
    sends = {"there": (0, 0, "n1", "n2", 4), "back": (0, 0, "n2", "n1", 4)}
    assert play(nodes, sends) == {"there": end, "back": end}


def test_a_channel_that_is_not_shared_only_limits_each_transfer():
    access = {name: Access(0) for name in ("n1", "n2", "n3")}
    nodes = wired(3, "shared", routing=Routing((Channel(2.0, shared=False),), access, (((0,),),)))
    assert play(nodes, {1: (0, 0, "n1", "n2", 4), 2: (0, 0, "n1", "n3", 8)}) == {1: 2, 2: 4}


@pytest.mark.parametrize("model", ["ideal", "one-port", "shared"])
def test_nothing_to_carry_takes_no_time(model):
    sends = {"local": (3, 0, "n1", "n1", 9), "empty": (3, 0, "n1", "n2", 0)}
    assert play(wired(2, model, latency=5.0), sends) == {"local": 3, "empty": 3}


def test_without_a_network_even_a_nodes_own_bandwidth_is_no_limit():
    nodes = cluster([replace(each, bandwidth=1.0) for each in cluster(2).nodes])
    assert play(nodes, {"a": (1, 0, "n1", "n2", 10**9)}) == {"a": 1}


def test_a_route_has_the_fewest_links_and_then_the_most_bandwidth():
    ways = {"narrow": 1.0, "wide": 2.0}
    links = [Link((end, way), width) for way, width in ways.items() for end in ("n1", "n2")]
    links += [Link(ends, 9.0) for ends in (("n1", "x"), ("x", "y"), ("y", "n2"))]
    assert Routes(wired(2, links=tuple(links))).seconds(0, 1, 8) == 4


def test_more_transfers_than_there_was_room_for():
    sends = {at: (at % 3, at, f"n{at % 9 + 1}", f"n{at % 7 + 10}", 1 + at % 4) for at in range(40)}
    for model in ("one-port", "shared"):
        assert play(wired(16, model), sends) == pytest.approx(arrivals(wired(16, model), sends))


@given(st.data())
def test_arrivals_are_those_of_a_textbook(data):
    nodes = data.draw(clusters(most=5, plain=True).filter(lambda each: len(each.nodes) > 1))
    pairs = st.permutations(list(nodes.index)).map(lambda names: names[:2])
    drawn = data.draw(st.lists(st.tuples(st.integers(0, 6), pairs, st.integers(1, 9)), max_size=9))
    sends = {at: (time, -at, *pair, size) for at, (time, pair, size) in enumerate(drawn)}
    assert play(nodes, sends) == pytest.approx(arrivals(nodes, sends))
