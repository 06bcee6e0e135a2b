"""Each planned ring on its network, and what its members do in a step."""

from dataclasses import dataclass
from itertools import islice

from markupsafe import Markup

from moorage.model.cluster import Cluster
from moorage.model.plan import Plan
from moorage.model.ring import RingPlan
from moorage.report.html import folded, fragment
from moorage.report.parts import wheel
from moorage.report.plan import rings
from moorage.report.text import node_list, pace, percent

_MOST_DRAWN = 8
_IN_VIEW = 16
_MOST_MEMBERS = 500


@dataclass(frozen=True)
class Member:
    name: str
    share: str
    computing: float
    sending: float
    """Both as parts of the step."""
    details: tuple[str, ...]


def section(plan: Plan) -> Markup:
    drawn = islice(plan.rings.items(), _MOST_DRAWN)
    entries = [_entry(name, ring, plan.cluster) for name, ring in drawn]
    return fragment("rings", rings=entries, undrawn=len(plan.rings) - len(entries))


def _entry(name: str, ring: RingPlan, cluster: Cluster) -> dict[str, object]:
    members = [_member(ring, rank) for rank in range(len(ring.nodes))]
    inside = set(ring.nodes)
    return {
        "name": name,
        "caption": rings.about(ring),
        "wheel": wheel.draw(ring, cluster, [member.details for member in members]),
        "left_out": node_list(node for node in cluster.index if node not in inside),
        **folded(members, _IN_VIEW, _MOST_MEMBERS),
    }


def _member(ring: RingPlan, rank: int) -> Member:
    name, share = ring.nodes[rank], percent(ring.shares[rank])
    computing, sending = ring.computing[rank], ring.sending[rank]
    times = f"computes for {pace(computing)}, sends for {pace(sending)}"
    details = (name, f"rank {rank}, with {share} of the work", times)
    return Member(name, share, computing / ring.step, sending / ring.step, details)
