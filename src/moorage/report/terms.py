"""The terms of the score and the groups of a breakdown, in words."""

from collections.abc import Iterator

from moorage.model.breakdown import Group
from moorage.model.resources import MILLI
from moorage.model.scoring import CLASS_WAIT, WIDE, JobClass, Scoring
from moorage.model.wording import duration, plural, some

_NAMES = {
    "utilization": "Utilization",
    "first_job": "First job",
    "started_jobs": "Started jobs",
    "started_users": "Started users",
}


def term_name(term: str, scoring: Scoring) -> str:
    """A site's own terms keep the names that it gave them."""
    if term == CLASS_WAIT:
        return "Wide jobs" if scoring.job_class == WIDE else "Chosen class"
    return _NAMES.get(term, term)


def meaning(term: str, scoring: Scoring) -> str:
    if job_class := {CLASS_WAIT: scoring.job_class, **scoring.classes}.get(term):
        return f"How soon jobs {', '.join(_conditions(job_class))} start."
    return {
        "utilization": "The share of all core time that was in use.",
        "first_job": "How soon each user's earliest job starts.",
        "started_jobs": "The share of a window's queued jobs that start in it.",
        "started_users": "The share of a window's queued users who get a start.",
    }.get(term, "The site's own function.")


def settings(scoring: Scoring) -> str:
    window, patience = duration(scoring.window), duration(scoring.patience)
    return f"A window is {window}, and a wait of {patience} scores 0.5."


def group_name(group: Group) -> str:
    return plural(group.members, "other") if group.name is None else group.name or "(none)"


def _conditions(job_class: JobClass) -> Iterator[str]:
    if job_class == WIDE:
        yield "of over a quarter of the cluster"
    for words, cpu in (("at least", job_class.min_cpu), ("at most", job_class.max_cpu)):
        if cpu is not None:
            yield f"of {words} {plural(cpu / MILLI, 'core')}"
    lists = {"of": job_class.users, "of account": job_class.accounts, "named": job_class.names}
    yield from (f"{words} {some(names)}" for words, names in lists.items() if names)
