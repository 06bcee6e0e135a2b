"""Renders templates into sections of HTML, and joins sections into a page that works offline.

It also has the sections that several pages share.
"""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from moorage.model import wording
from moorage.model.outcome import Outcome
from moorage.model.wording import duration
from moorage.report.comparison_table import Cell, Row
from moorage.report.summary import Problem, Summary
from moorage.report.text import fine_percent, percent, plain

_LICENCES = ("NOTICE", "LICENSE", "LICENSE-d3", "LICENSE-zrender")

_ROWS_IN_VIEW = 12
_MOST_ROWS = 500

_PROBLEMS_IN_VIEW = 8
_MOST_PROBLEMS = 1000


def fragment(template: str, **values: object) -> Markup:
    """Render one section. In a page, `moorage.mount(element)` draws the pictures in it."""
    return Markup(_environment().get_template(f"{template}.html").render(values))


def folded(rows: Sequence[object], in_view: int, most: int) -> dict[str, object]:
    """Split rows into the values that `folding.html` takes."""
    unlisted = max(0, len(rows) - most)
    return {"first": rows[:in_view], "folded": rows[in_view:most], "unlisted": unlisted}


def document(title: str, sections: Iterable[Markup]) -> str:
    code = script() + "\nmoorage.mount(document);"
    return str(
        fragment(
            "document",
            title=title,
            sections=sections,
            style=Markup(style()),
            script=Markup(code),
            script_hash=b64encode(sha256(code.encode()).digest()).decode(),
            licences=licences(),
        )
    )


def style(*more: str) -> str:
    """Return the style sheet of every page, followed by these assets."""
    return "\n".join([*_assets(".css"), *map(_asset, more)])


def script(*more: str) -> str:
    """Return the script of every page, followed by these assets."""
    library = _asset("echarts/echarts.simple.min.js")
    return "\n".join([library, *_assets(".js"), *map(_asset, more)])


def licences() -> Markup:
    return Markup.escape("\n".join(_asset(f"echarts/{name}") for name in _LICENCES))


def _assets(suffix: str) -> list[str]:
    """Return all assets with this suffix. The page's own come first, as others build on them."""
    names = (each.name for each in (files("moorage.report") / "assets").iterdir())
    chosen = sorted((not n.startswith("page."), n) for n in names if n.endswith(suffix))
    return [_asset(name) for _, name in chosen]


@cache
def _asset(name: str) -> str:
    return (files("moorage.report") / "assets" / name).read_text(encoding="utf-8")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("moorage.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters |= {"number": wording.number, "duration": wording.duration}
    environment.filters["css_percent"] = lambda share: f"{100 * share:.3f}%"
    environment.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "allow_nan": False,
        "default": _fields,
    }
    return environment


def _printable(value: object) -> object:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _fields(view: Any) -> dict[str, object]:  # noqa: ANN401
    return {field.name: getattr(view, field.name) for field in fields(view)}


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
    """Render a section that is one table."""
    listing = folded(rows, _ROWS_IN_VIEW, _MOST_ROWS)
    return fragment("table", key=key, heading=heading, lead=lead, labels=labels, **listing)


def opening(summary: Summary, title: str, began: str = "") -> Markup:
    return fragment(
        "opening", summary=summary, about=list(filter(None, [title, summary.setting, began]))
    )


def problems(found: Sequence[Problem]) -> Markup:
    return fragment("problems", **folded(found, _PROBLEMS_IN_VIEW, _MOST_PROBLEMS))


def assumptions(sentences: Sequence[str]) -> Markup:
    if not sentences:
        return Markup()
    return fragment("assumptions", **folded(sentences, _PROBLEMS_IN_VIEW, _MOST_PROBLEMS))
