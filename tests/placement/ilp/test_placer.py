from collections import Counter
from dataclasses import replace

import pytest

from builders import cluster, node, rule, service
from moorage.cluster.ledger import Ledger
from moorage.model.errors import InputError
from moorage.model.policy import Objectives
from moorage.model.resources import Resources
from moorage.placement.ilp import placer as ilp
from moorage.placement.ilp.placer import Feasibility, can_place
from moorage.placement.placers import PLACERS
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget
from moorage.search.highs import Solver

BUDGET = Budget(steps=DEFAULT_STEPS)
FEWEST_NODES = Objectives(nodes=1)


def problem(nodes, *services, **options):
    return PlacementProblem(Ledger(nodes), services, **options)


def with_bytes(name, memory):
    plain = service(name, cpu=0)
    entry = replace(plain.containers[0], request=Resources(0, memory))
    return replace(plain, containers=(entry,))


@pytest.mark.parametrize(("more", "placed"), [(0, 2), (1, 1)])
def test_one_byte_in_a_pebibyte_decides(solver, more, placed):
    halves = with_bytes("a", 2**49 - 1), with_bytes("b", 2**49 + 1 + more)
    solution = ilp.place(problem(cluster(1, memory=2**20), *halves), BUDGET, None, solver)
    assert (len(solution.placement), solution.proved) == (placed, True)


def test_one_service_of_a_higher_priority_outweighs_any_number_below(solver):
    small = [service(f"small{i}") for i in range(4)]
    asked = problem(cluster(1), *small, service("large", cpu=4, priority=1))
    solution = ilp.place(asked, BUDGET, None, solver)
    assert solution.placement.keys() == {"large"}
    assert "no other choice places more" in solution.unplaced["small0"]


def test_it_makes_room_with_the_fewest_moves(solver):
    homes = {4: ["n1", "n2", "n3"], 2: ["n1", "n2", "n3"], 1: ["n1", "n3"]}
    running = [service(f"g{g}", gpu=g, count=len(on), running_on=on) for g, on in homes.items()]
    nodes = cluster(3, cpu=16, gpu=8)
    asked = problem(nodes, *running, service("new", gpu=4), max_moves=None)
    solution = ilp.place(asked, BUDGET, None, solver)
    assert (len(solution.moves), solution.unplaced, solution.proved) == (2, {}, True)


def test_a_swap_that_cannot_be_carried_out_is_not_proposed(solver):
    a = service("a", rule("ssd", min=1, weight=1), cpu=4, running_on=["n1"])
    b = service("b", cpu=4, running_on=["n2"])
    nodes = cluster([node("n1"), node("n2", tagged="ssd")])
    solution = ilp.place(problem(nodes, a, b, max_moves=None), BUDGET, None, solver)
    assert (solution.moves, solution.violations, solution.proved) == ((), 1, True)


def packing(count):
    services = [
        service(f"s{i}", cpu=20 + i * 7 % 31, memory=20 + i * 11 % 29) for i in range(count)
    ]
    return problem(cluster(count // 2, cpu=100, memory=100), *services, objectives=FEWEST_NODES)


def test_at_its_limit_it_reports_its_gap_and_steps_repeat(solver):
    first, again = (ilp.place(packing(14), Budget(steps=1000), None, solver) for _ in range(2))
    assert first == again
    assert first.gap == pytest.approx(1 - first.nodes_bound / first.nodes_used)
    assert first.proved == (first.gap == 0)


def test_without_any_budget_it_claims_nothing(solver):
    solution = ilp.place(packing(8), Budget(steps=0), None, solver)
    assert (solution.placement, solution.proved, solution.gap) == ({}, False, 1)
    assert can_place(packing(8), Budget(steps=0), None, solver) == Feasibility()


def test_too_large_a_model_is_refused_with_its_size(solver):
    large = problem(cluster(1000), *(service(f"s{i}") for i in range(101)))
    with pytest.raises(InputError, match=r"(?s)size 101,000.*Use the placer search"):
        PLACERS["ilp"](large, BUDGET, None)
    assert can_place(large, BUDGET, None, solver) == Feasibility()


def test_the_search_raises_its_bound_by_a_proof():
    services = [service(f"s{i}", cpu=6) for i in range(3)]
    asked = problem(cluster(4, cpu=10), *services, objectives=FEWEST_NODES)
    solution = PLACERS["search"](asked, replace(BUDGET, prove=True), None)
    assert (solution.nodes_used, solution.nodes_bound, solution.proved) == (3, 3, True)


def test_the_search_proves_that_a_violation_cannot_be_helped():
    asked = problem(cluster(3, cpu=8), service("web", rule("web", max=0, weight=1), count=4))
    solution = PLACERS["search"](asked, replace(BUDGET, prove=True), None)
    assert sorted(Counter(solution.placement["web"]["main"]).values()) == [1, 1, 2]
    assert solution.proved


@pytest.mark.parametrize(
    ("asked", "prove"),
    [(packing(8), False), (packing(60), True), (problem(cluster(2), service("easy")), True)],
    ids=["not asked to", "not small", "proved already"],
)
def test_the_search_starts_no_process_without_cause(monkeypatch, asked, prove):
    monkeypatch.delattr(Solver, "solve")
    assert PLACERS["search"](asked, Budget(steps=5000, prove=prove), None).placement


def test_the_search_keeps_its_answer_if_the_solver_cannot_start(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "gone"))
    asked = problem(cluster(1), service("web", rule("web", max=0, weight=1), count=2))
    assert PLACERS["search"](asked, replace(BUDGET, prove=True), None).violations == 2
