"""Turns the hard maxima of what is placed into quotas that the compiled queue can obey."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cache

from moorage.batch.catalog import Quota
from moorage.ledger import Holding, Ledger
from moorage.model.constraint import Cardinality, Constraint, Tags

Option = tuple[Cardinality, ...]


def quotas_for(job_tags: Collection[Tags], services: Ledger, everything: Ledger) -> list[Quota]:
    """How many jobs with such tags each set of nodes may take, when it holds none."""
    views = _View(services), _View(everything)
    scopes = services.cluster.scopes
    rooms: dict[tuple[Tags, str, int], int] = {}
    for holding, node, term in _maxima(job_tags, *views):
        allowed = views[0].most(term, holding)
        counts = views[0].counts(term.target, term.scope)
        for index in scopes[term.scope].sets_of[node]:
            key, room = (term.target, term.scope, index), allowed - counts[index]
            rooms[key] = min(room, rooms.get(key, room))
    return [
        Quota(target, scopes[scope].members[index], room)
        for (target, scope, index), room in rooms.items()
    ]


class _View:
    """A ledger that holds still, so that its counts can be remembered."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.counts = cache(ledger.counts)

    def most(self, term: Cardinality, holding: Holding) -> int:
        """The most holders that a set with one of the holding's containers may have."""
        if term.max_skew is None:
            assert term.max is not None
            return term.max + (term.target <= holding.tags)
        counts = self.counts(term.target, term.scope)
        return term.max_skew + self.ledger.fewest(counts, term.scope)

    def holds(self, option: Option, holding: Holding, node: int) -> bool:
        return all(self._holds(term, holding, node) for term in option)

    def _holds(self, term: Cardinality, holding: Holding, node: int) -> bool:
        counts: Counter[int] = self.counts(term.target, term.scope)
        found = [counts[index] for index in self.ledger.cluster.scopes[term.scope].sets_of[node]]
        if not found or (term.max_skew is not None and max(found) > self.most(term, holding)):
            return False
        return term.allows(max(found) - (term.target <= holding.tags))


def _maxima(
    job_tags: Collection[Tags], services: _View, everything: _View
) -> Iterator[tuple[Holding, int, Cardinality]]:
    def counting_jobs(option: Option) -> list[Cardinality]:
        limited = (term for term in option if term.max is not None or term.max_skew is not None)
        return [term for term in limited if any(term.target <= tags for tags in job_tags)]

    def to_defend(rule: Constraint, holding: Holding, node: int) -> list[Cardinality]:
        # An option that holds both with the running jobs and without them will hold for as long
        # as its maxima are kept, so one such option is enough. Failing that, keep them all.
        lasting = [
            counting_jobs(option)
            for option in rule.options
            if services.holds(option, holding, node) and everything.holds(option, holding, node)
        ]
        return min(lasting, key=len) if lasting else counting_jobs(tuple(rule.terms()))

    watchers = {h: None for tags in job_tags for h in everything.ledger.watchers(tags)}
    for holding in watchers:
        for rule in holding.constraints:
            if rule.hard and counting_jobs(tuple(rule.terms())):
                for node in holding.shares:
                    yield from ((holding, node, term) for term in to_defend(rule, holding, node))
