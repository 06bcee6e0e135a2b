"""The ILP, and the placers that it judges, against every possible placement of tiny problems."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from placement.reference_moves import carry_out
from placement.test_brute_force import WEIGHTS, legal_placements, nodes_of, problems, rebalancings

from moorage.placement.checker import PlacementDiff, check
from moorage.placement.ilp import placer as ilp
from moorage.placement.ilp.placer import can_place
from moorage.placement.move_order import order_moves
from moorage.placement.objectives import rank
from moorage.placement.placers import BASELINES, HEURISTICS, PLACERS
from moorage.placement.problem import is_whole
from moorage.search.budget import DEFAULT_STEPS, Budget

BUDGET = Budget(steps=DEFAULT_STEPS)
FEWER = settings(max_examples=settings().max_examples // 2)


@st.composite
def cases(draw):
    """With odd sizes: one byte decides whether two fit, and no common divisor hides that."""
    problem = draw(st.one_of(WEIGHTS.flatmap(problems), rebalancings()))

    def unrounded(entry):
        cpu, memory = draw(st.sampled_from([(0, 0), (0, 0), (500, 0), (0, 1)]))
        request = replace(entry.request, cpu=entry.request.cpu + cpu)
        return replace(entry, request=replace(request, memory=request.memory + memory))

    services = (
        replace(s, containers=tuple(map(unrounded, s.containers))) for s in problem.services
    )
    return replace(problem, services=tuple(services))


def goals(problem, placement):
    return pytest.approx(rank(problem, placement), abs=1e-5)


@FEWER
@given(cases())
def test_the_ilp_equals_brute_force(solver, problem):
    legal = [
        p for p in legal_placements(problem) if order_moves(PlacementDiff(problem, p)) is not None
    ]
    solution = ilp.place(problem, BUDGET, None, solver)
    assert solution.placement in legal
    carry_out(problem, solution)
    assert min(rank(problem, p) for p in legal) == goals(problem, solution.placement)
    assert (solution.proved, solution.gap) == (True, 0)
    complete = [p for p in legal if all(is_whole(s, p) for s in problem.services)]
    if complete and not solution.unplaced and not check(problem, problem.today).unrepaired:
        assert solution.nodes_bound <= min(len(nodes_of(p)) for p in complete)
    answer = can_place(problem, BUDGET, None, solver)
    assert answer.placement in complete if complete else answer.impossible


@FEWER
@given(cases())
def test_the_search_never_beats_a_proved_optimum_and_a_proof_takes_it_there(solver, problem):
    optimum = ilp.place(problem, BUDGET, None, solver).placement
    found = PLACERS["search"](problem, Budget(steps=20_000), None)
    if rank(problem, found.placement) != goals(problem, optimum):
        assert rank(problem, found.placement) > rank(problem, optimum)
        assert not found.proved
    proved = ilp.prove(problem, found, BUDGET, None, solver)
    assert proved.proved
    assert rank(problem, proved.placement) == goals(problem, optimum)
    assert proved.nodes_bound <= proved.nodes_used


@FEWER
@given(cases())
def test_heuristics_are_legal_and_baselines_break_only_constraints(problem):
    problem = replace(problem, max_moves=0, shrink=False)
    for name in (*HEURISTICS, *BASELINES):
        solution = PLACERS[name](problem, BUDGET, None)
        faults = check(problem, solution.placement).faults
        assert set(faults) <= set(solution.faults)
        assert all("breaks its constraint" in fault for fault in faults)
        assert not faults or name in ("j-kube", "yarn")
        assert not solution.moves
