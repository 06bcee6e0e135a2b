"""Sums over the nodes of a view."""

from collections.abc import Sequence

from moorage.server.view import Json


def resource_totals(nodes: Sequence[Json], side: str) -> dict[str, float | None]:
    """Of `capacity` or `used`, by resource. None if a node has no limit on it."""
    totals: dict[str, float | None] = {}
    for node in nodes:
        for name, amount in node[side].items():
            so_far = totals.get(name, 0)
            totals[name] = None if amount is None or so_far is None else so_far + amount
    return totals
