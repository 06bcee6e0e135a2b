from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.cluster import Cluster, Contention, Network, Node
from moorage.model.resources import Resources
from moorage.ring.simulation import parts_to_move, seconds_to_move

CELLS = 12


@st.composite
def owners(draw):
    """The node of each cell of the data."""
    names = draw(st.lists(st.sampled_from("abcdef"), min_size=1, unique=True))
    ranks = st.lists(st.integers(0, len(names) - 1), min_size=CELLS, max_size=CELLS)
    return [names[rank] for rank in sorted(draw(ranks))]


def shares(cells):
    return {name: count / CELLS for name, count in Counter(cells).items()}


@given(owners(), owners())
def test_the_data_is_conserved_and_no_turn_of_the_new_ring_moves_less(old, new):
    parts, held = parts_to_move(shares(old), shares(new)), Counter(shares(old))
    for (source, _), part in parts.items():
        held[source] -= part
    assert min(held.values()) > -1e-9
    for (_, target), part in parts.items():
        held[target] += part
    assert {name: part for name, part in held.items() if part > 1e-9} == pytest.approx(shares(new))
    turns = (np.roll(way, turn) for way in (new, new[::-1]) for turn in range(CELLS))
    assert sum(parts.values()) == pytest.approx(min(np.mean(turn != old) for turn in turns))


@pytest.mark.parametrize(("model", "seconds"), [("ideal", 5), ("shared", 10), ("one-port", 10)])
def test_a_leaving_member_sends_as_the_network_allows(model, seconds):
    nodes = tuple(Node(name, Resources()) for name in "abc")
    cluster = Cluster(nodes, network=Network(model=Contention(model), bandwidth=5))
    parts = parts_to_move({"a": 0.25, "b": 0.5, "c": 0.25}, {"a": 0.5, "c": 0.5})
    assert parts == {("b", "a"): 0.25, ("b", "c"): 0.25}
    assert seconds_to_move(parts, 100, cluster) == pytest.approx(seconds)
