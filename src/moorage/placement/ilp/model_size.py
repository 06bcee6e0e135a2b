"""The size of a problem's integer program, known before any of it is built."""

from moorage.model import wording
from moorage.model.errors import InputError
from moorage.placement.problem import PlacementProblem

LARGEST = 100_000
"""Beyond this, building the program takes seconds, and HiGHS rarely gets past its root."""


def size_of(problem: PlacementProblem) -> int:
    """Return the nodes times the sum of the containers and of the terms that bind them."""
    return len(problem.ledger.cluster.nodes) * sum(_containers_and_terms(problem))


def refuse_if_too_large(problem: PlacementProblem) -> None:
    if (size := size_of(problem)) > LARGEST:
        containers, terms = _containers_and_terms(problem)
        nodes = wording.plural(len(problem.ledger.cluster.nodes), "node")
        raise InputError.of(
            f"This is too large for the placer ilp: {containers:,} kinds of container and "
            f"{terms:,} terms of constraints on {nodes} make a model of size {size:,}, "
            f"and the limit is {LARGEST:,}.",
            "Use the placer search, which has no such limit, or plan fewer services at a time.",
        )


def _containers_and_terms(problem: PlacementProblem) -> tuple[int, int]:
    containers = [(service, c) for service in problem.services for c in service.containers]
    watchers = problem.ledger.watching(service.tags_of(c) for service, c in containers)
    rules = [c.options for s, k in containers for c in s.constraints_of(k, problem.constraints)]
    rules += {c.options for allocation in watchers for c in allocation.constraints}
    return len(containers), sum(len(option) for options in rules for option in options)
