"""The verdict with its figures, and what went wrong."""

from collections.abc import Sequence

from markupsafe import Markup

from moorage.report.html import folded, fragment
from moorage.report.summary import Problem, Summary

_IN_VIEW = 8
_MOST_PROBLEMS = 1000


def opening(gist: Summary, title: str, began: str = "") -> Markup:
    return fragment("opening", gist=gist, about=list(filter(None, [title, gist.setting, began])))


def problems(found: Sequence[Problem]) -> Markup:
    return fragment("problems", **folded(found, _IN_VIEW, _MOST_PROBLEMS))


def assumptions(sentences: Sequence[str]) -> Markup:
    if not sentences:
        return Markup()
    return fragment("assumptions", **folded(sentences, _IN_VIEW, _MOST_PROBLEMS))
