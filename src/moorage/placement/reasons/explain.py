"""For each service that was left out: the proof, the conflict, and the remedies that work."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace

from moorage.model.explanation import Explanation, Proved, Recount, SearchAgain
from moorage.model.work import Service
from moorage.placement.obstacles import beside
from moorage.placement.problem import Problem, Solution
from moorage.placement.reasons.alike import alike, merged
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

_Groups = Mapping[str, Sequence[Service]]
"""The like services that were left out, by the name of the first."""


def explain(
    problem: Problem, solution: Solution, budget: Budget, stop: threading.Event | None = None
) -> Mapping[str, Explanation]:
    """One for each key of `solution.unplaced`, in its order.

    Proofs are cheap, and come first for all. Conflicts and remedies follow by priority. Where the
    budget ends, the placer's own reason stands. With `budget.prove`, small cases go to the ILP.
    Like pods share one explanation, whose proof is for any one and whose remedies are for all.
    """
    found = {name: Explanation(why, examined=False) for name, why in solution.unplaced.items()}
    if not found:
        return found
    purse, outcome = Purse(budget, stop), Outcome(problem, solution)
    if not purse.take(3 * outcome.look + outcome.containers):
        return found
    groups = {group[0].name: group for group in alike(outcome.left_out)}
    findings = _findings(outcome, groups, purse.part(purse.left // 2))
    for trials, finding in findings:
        if finding:
            found[trials.service.name] = Explanation(finding.reason, finding.proved)
    joint, wholes = _joint(outcome, solution, groups)
    least = max(purse.left // _THOROUGH, 50 * outcome.look)
    with Solver() as solver:
        for position, (trials, finding) in enumerate(findings):
            share = purse.part(max(purse.left // (len(findings) - position), least))
            if share.left < 10 * outcome.look:
                break
            best, name = finding, trials.service.name
            if budget.prove and (best is None or best.proved is Proved.AS_PLACED):
                best = by_program(trials, solver, share.part(share.left // 2)) or best
            together = trials if len(groups[name]) == 1 else Trials(joint, wholes[name])
            best = best or unproved(trials, found[name].reason)
            found[name] = _examined(trials, together, best, share)
    for name, group in groups.items():
        if len(names := tuple(service.name for service in group)) > 1:
            found |= dict.fromkeys(names, replace(found[name], shared_by=names))
    return found


def _joint(
    outcome: Outcome, solution: Solution, groups: _Groups
) -> tuple[Outcome, Mapping[str, Service]]:
    """The outcome with each group as one service, and those services."""
    wholes = {name: merged(group) for name, group in groups.items()}
    if len(groups) == len(outcome.left_out):
        return outcome, wholes
    others = (s for s in outcome.problem.services if s.name not in solution.unplaced)
    return Outcome(replace(outcome.problem, services=(*others, *wholes.values())), solution), wholes


def _findings(
    outcome: Outcome, groups: _Groups, purse: Purse
) -> list[tuple[Trials, Finding | None]]:
    prover, findings = Prover(outcome), []
    glance = 100 + len(outcome.problem.ledger.free) // 10
    for service in sorted(
        (group[0] for group in groups.values()), key=lambda service: -service.priority
    ):
        if not purse.take(outcome.look if service.runs_today else glance):
            break
        trials = Trials(outcome, service)
        findings.append((trials, prover.by_counting(trials)))
    return findings


def _examined(trials: Trials, together: Trials, finding: Finding, purse: Purse) -> Explanation:
    if finding.proved is None and (
        again := together.remedy(SearchAgain(), purse.part(purse.left // 4))
    ):
        return Explanation(finding.reason, remedies=(again,))
    causes = conflict(trials, finding, purse.part(purse.left // 3))
    remedies = Remedies(together, finding.proved, causes).find(purse)
    reason = finding.reason
    if finding.proved and any(isinstance(remedy.change, Recount) for remedy in remedies):
        # The proof may count room that others have, and so name more replicas than the remedy.
        reason = _beside_others(trials, finding) or reason
    return Explanation(reason, finding.proved, causes, remedies)


def _beside_others(trials: Trials, finding: Finding) -> str | None:
    """The reason with the room that the placement leaves, if that is another one."""
    proof = trials.proof(trials.pinned)
    if proof is None or finding.reason.endswith(proof):
        return None
    return beside(trials.service, trials.outcome.placement) + proof
