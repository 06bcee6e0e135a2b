"""How large the program of a problem would be, known before any of it is built."""

from moorage.model import wording
from moorage.model.errors import InputError
from moorage.placement.problem import PlacementProblem

LARGEST = 100_000
"""Beyond this, building the program takes seconds, and HiGHS rarely gets past its root."""


def size_of(problem: PlacementProblem) -> int:
    """For each node, a count for each container entry and a row for each term that binds one."""
    return len(problem.ledger.cluster.nodes) * sum(_entries_and_terms(problem))


def refuse_if_too_large(problem: PlacementProblem) -> None:
    if (size := size_of(problem)) > LARGEST:
        entries, terms = _entries_and_terms(problem)
        nodes = wording.plural(len(problem.ledger.cluster.nodes), "node")
        raise InputError.of(
            f"This is too large for the placer ilp: {entries:,} kinds of container and {terms:,} "
            f"terms of constraints on {nodes} make a model of size {size:,}, "
            f"and the limit is {LARGEST:,}.",
            "Use the placer search, which has no such limit, or plan fewer services at a time.",
        )


def _entries_and_terms(problem: PlacementProblem) -> tuple[int, int]:
    entries = [(service, c) for service in problem.services for c in service.containers]
    watchers = problem.ledger.watching(service.tags_of(c) for service, c in entries)
    rules = [c.options for s, each in entries for c in s.constraints_of(each, problem.constraints)]
    rules += {constraint.options for holding in watchers for constraint in holding.constraints}
    return len(entries), sum(len(option) for options in rules for option in options)
