"""For each service that was left out: the proof, the conflict, and the remedies that work."""

import threading
from collections.abc import Mapping

from moorage.model.explanation import Explanation, Proved, SearchAgain
from moorage.placement.problem import Problem, Solution
from moorage.placement.reasons.conflicts import conflict
from moorage.placement.reasons.exact import by_program
from moorage.placement.reasons.proofs import Finding, Prover, unproved
from moorage.placement.reasons.purse import Purse
from moorage.placement.reasons.remedies import Remedies
from moorage.placement.reasons.trials import Outcome, Trials
from moorage.search.budget import Budget
from moorage.search.highs.solver import Solver

_THOROUGH = 6
"""A service may have one part in so many of the budget, however many others wait. A few whole
answers help more than hundreds of beginnings."""


def explain(
    problem: Problem, solution: Solution, budget: Budget, stop: threading.Event | None = None
) -> Mapping[str, Explanation]:
    """One for each key of `solution.unplaced`, in its order.

    Proofs are cheap, and come first for all. Conflicts and remedies follow by priority. Where the
    budget ends, the placer's own reason stands. With `budget.prove`, small cases go to the ILP.
    """
    found = {name: Explanation(why, examined=False) for name, why in solution.unplaced.items()}
    if not found:
        return found
    purse, outcome = Purse(budget, stop), Outcome(problem, solution)
    if not purse.take(3 * outcome.look + outcome.containers):
        return found
    findings = _findings(outcome, purse.part(purse.left // 2))
    for trials, finding in findings:
        if finding:
            found[trials.service.name] = Explanation(finding.reason, finding.proved)
    least = max(purse.left // _THOROUGH, 50 * outcome.look)
    with Solver() as solver:
        for position, (trials, finding) in enumerate(findings):
            share = purse.part(max(purse.left // (len(findings) - position), least))
            if share.left < 10 * outcome.look:
                break
            best, name = finding, trials.service.name
            if budget.prove and (best is None or best.proved is Proved.AS_PLACED):
                best = by_program(trials, solver, share.part(share.left // 2)) or best
            found[name] = _examined(trials, best or unproved(trials, found[name].reason), share)
    return found


def _findings(outcome: Outcome, purse: Purse) -> list[tuple[Trials, Finding | None]]:
    prover, findings = Prover(outcome), []
    glance = 100 + len(outcome.problem.ledger.free) // 10
    for service in sorted(outcome.left_out, key=lambda service: -service.priority):
        if not purse.take(outcome.look if service.runs_today else glance):
            break
        trials = Trials(outcome, service)
        findings.append((trials, prover.by_counting(trials)))
    return findings


def _examined(trials: Trials, finding: Finding, purse: Purse) -> Explanation:
    if finding.proved is None and (
        again := trials.remedy(SearchAgain(), purse.part(purse.left // 4))
    ):
        return Explanation(finding.reason, remedies=(again,))
    causes = conflict(trials, finding, purse.part(purse.left // 3))
    remedies = Remedies(trials, finding.proved, causes).find(purse)
    return Explanation(finding.reason, finding.proved, causes, remedies)
