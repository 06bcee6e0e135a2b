"""How much each block of time adds to the efficiency score, which is no mean over jobs."""

from collections.abc import Iterator

import numpy as np

from moorage.efficiency.scorecard import Scorer
from moorage.efficiency.site_terms import site_terms
from moorage.efficiency.windows import Windows
from moorage.model.history import Floats, Ints


def score_by_block(scorer: Scorer, block: Ints) -> Floats:
    """Their mean is the score, and their spread is that of the score, to the first order."""
    efficiency, weights = scorer.card().efficiency, scorer.scoring.weights
    terms = {term: value for term, value in efficiency.terms.items() if value is not None}
    blocks = int(block.max()) + 1
    pull = np.zeros(blocks)
    for term, influence in _influences(scorer, terms, block, blocks):
        pull += weights.get(term, 0.0) * influence
    pull /= sum(weights.get(term, 0.0) for term in terms) or 1.0
    parts: Floats = (efficiency.score or 0.0) + blocks * (pull - pull.mean())
    return parts


def _influences(
    scorer: Scorer, terms: dict[str, float], block: Ints, blocks: int
) -> Iterator[tuple[str, Floats]]:
    """For each term, how much lower it would be without each block."""
    history, scoring = scorer.history, scorer.scoring
    begins = history.eligible[np.searchsorted(block, np.arange(1, blocks))]
    for term, tally in scorer.tallies(Windows(scorer.runs, scoring, scorer.origin)).items():
        if term in terms:
            home = np.searchsorted(begins, scorer.origin + (tally.first + 0.5) * scoring.window)
            surplus = tally.total - terms[term] * tally.windows
            yield term, np.bincount(home, surplus, blocks) / tally.windows.sum()
    if scorer.span:
        # The same jobs use the same cores, so policies differ only in when the last one ends.
        tail = 1 - np.ptp(history.eligible) / scorer.span
        yield "utilization", np.r_[np.zeros(blocks - 1), -tail * terms.get("utilization", 0.0)]
    if functions := {term: each for term, each in scoring.functions.items() if term in terms}:
        rest = [site_terms(history, np.flatnonzero(block != b), functions) for b in range(blocks)]
        for term in functions:
            without = np.array([each[term] for each in rest], dtype=np.float64)
            yield term, np.nan_to_num(terms[term] - without)
