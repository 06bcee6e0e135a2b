"""Sections that are one table each."""

from collections.abc import Sequence

from markupsafe import Markup

from moorage.model.results import Outcome
from moorage.model.wording import duration
from moorage.report.comparison import Cell, Row
from moorage.report.html import folded, fragment
from moorage.report.text import fine_percent, percent

_IN_VIEW = 12
_MOST_ROWS = 500


def availability(outcome: Outcome) -> Markup:
    rows = [
        Row(
            name,
            [
                Cell(fine_percent(each.mean), each.mean),
                Cell(percent(each.lowest), each.lowest),
                Cell(percent(each.at_end), each.at_end),
                Cell(duration(each.down_seconds)),
            ],
        )
        for name, each in sorted(outcome.availability.items(), key=lambda item: item[1].mean)
    ]
    lead = "The share of each service's containers that ran, from when it was due to the end."
    labels = ["Service", "On average", "At the worst moment", "At the end", "None ran for"]
    return section("availability", "Availability", lead, labels, rows)


def section(key: str, heading: str, lead: str, labels: list[str], rows: Sequence[Row]) -> Markup:
    listing = folded(rows, _IN_VIEW, _MOST_ROWS)
    return fragment("table", key=key, heading=heading, lead=lead, labels=labels, **listing)
