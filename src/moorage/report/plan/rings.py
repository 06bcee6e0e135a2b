"""What the terminal and the page both say of planned rings."""

from collections.abc import Iterator, Mapping

from moorage.model.ring import RingPlan
from moorage.model.wording import number, plural
from moorage.report.plan import phrases
from moorage.report.summary import Figure
from moorage.report.text import pace, rounded

_CLOSE = 1e-4
"""Rates are found by iteration, so a proof is never quite exact."""


def verdict(rings: Mapping[str, RingPlan]) -> str:
    if len(rings) > 1:
        return f"Planned {plural(len(rings), 'ring')}."
    ((name, ring),) = rings.items()
    return f"Planned {name} on {plural(len(ring.nodes), 'node')}, at {pace(ring.step)} a step."


def about(ring: RingPlan) -> str:
    where = f"{pace(ring.step)} a step on {plural(len(ring.nodes), 'node')}"
    in_all = f"; {pace(ring.makespan)} in all" if ring.iterations > 1 else ""
    return f"{where}, {_against_bound(ring)}{in_all}"


def figures(ring: RingPlan, nodes: int) -> Iterator[Figure]:
    yield Figure("Step", pace(ring.step), _against_bound(ring))
    alone = len(ring.nodes) == 1 < nodes and _is_best(ring)
    members = f"{number(len(ring.nodes))} of {number(nodes)}"
    yield Figure("Members", members, "no ring of more is faster" if alone else "")
    if len(ring.nodes) > 1:
        speedup = f"x{rounded(ring.alone / ring.step)}"
        yield Figure("Speedup", speedup, "over the fastest node alone")
    if ring.iterations > 1:
        yield Figure("In all", pace(ring.makespan), f"for {plural(ring.iterations, 'iteration')}")


def _is_best(ring: RingPlan) -> bool:
    return ring.step <= ring.bound * (1 + _CLOSE)


def _against_bound(ring: RingPlan) -> str:
    return phrases.above_bound(ring.step, ring.step if _is_best(ring) else ring.bound, pace)
