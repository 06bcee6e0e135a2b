"""Advice as a self-contained page."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from moorage.model.advice import Advice, Gain, Verdict
from moorage.model.wording import duration, number
from moorage.report import advice as phrases
from moorage.report.columns import Cell, Row
from moorage.report.html import score, sections, waits
from moorage.report.html.sections import document, fragment
from moorage.report.summary import Figure
from moorage.report.text import RECORDED


def advice_page(advice: Advice, *, title: str) -> str:
    return document(title, _sections(advice, title))


def _sections(advice: Advice, title: str) -> Iterator[Markup]:
    name = phrases.tested_name(advice)
    summary = phrases.of_advice(advice)
    notes = (*summary.notes, f"These figures are of {phrases.held_out(advice)}.")
    yield sections.opening(replace(summary, figures=tuple(_figures(advice)), notes=notes), title)
    yield fragment(
        "advice",
        where=phrases.where_to_change(advice),
        changes=advice.changes,
        trust=phrases.trust(advice),
    )
    replays = {"Current": advice.held_out.current}
    if advice.tested:
        replays[name] = advice.tested.replay
        yield waits.gains_section({name: advice.tested.groups}, against="the current policy")
        yield _by_period(advice, advice.tested.gain)
    recorded = {RECORDED: advice.held_out.recorded} if advice.waits else {}
    yield waits.waits_section(recorded | {key: replay.history for key, replay in replays.items()})
    terms = {key: replay.card.efficiency for key, replay in replays.items()}
    yield score.terms_side_by_side(terms, advice.scoring)
    if advice.assumptions:
        yield sections.assumptions(advice.assumptions)


def _figures(advice: Advice) -> Iterator[Figure]:
    """Yield the figures of the advised policy."""
    for measure in phrases.measures_of(advice):
        if advice.verdict is Verdict.KEEP:
            yield Figure(measure.label, measure.current)
        else:
            was = ", ".join(filter(None, [f"from {measure.current}", measure.change]))
            yield Figure(measure.label, measure.tested, was)


def _by_period(advice: Advice, gain: Gain) -> Markup:
    spans, shares = (*advice.search.periods, advice.held_out), (*advice.search.gains, gain.share)
    names = [*(f"Period {n}" for n in range(1, len(spans))), "Held out"]
    largest = max(*shares, 0.01)
    rows = [
        Row(
            name,
            [
                Cell(number(span.jobs)),
                Cell(duration(span.seconds)),
                Cell(phrases.share(share), max(share, 0) / largest),
            ],
        )
        for name, span, share in zip(names, spans, shares, strict=True)
    ]
    lead = "The policy was chosen on the earlier periods, which flatters it there."
    labels = ["", "Jobs", "Length", "Gain"]
    return sections.section("periods", "Gain in each period", lead, labels, rows)
