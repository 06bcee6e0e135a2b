"""The placer against every possible placement of tiny problems."""

from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from placement.reference_moves import carry_out

from builders import any_of, cluster, container, node, resources, service, tags, term
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.policy import Objectives
from moorage.placement.checker import check
from moorage.placement.infeasibility import CountingProofs
from moorage.placement.local_search.placer import place
from moorage.placement.objectives import measure, rank, weighted
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget

CARRIED = st.sets(st.sampled_from("xy"))
TARGETS = st.sampled_from(["x", "y", ("x", "y"), "s0", "s1", "ssd"])
BOUNDS = [{"max": 0}, {"max": 1}, {"min": 1}, {"min": 2}, {"min": 1, "max": 1}]
BOUNDS += [{"max_skew": 0}, {"max_skew": 1}, {"max": 0, "lenient": True}]
TERMS = st.builds(
    lambda target, scope, bounds: term(target, scope, **bounds),
    TARGETS,
    st.sampled_from(["node", "node", "zone", "rack"]),
    st.sampled_from(BOUNDS),
)
FEWER = settings(max_examples=settings.default.max_examples // 2)
WEIGHTS = st.builds(Objectives, *[st.sampled_from([0, 0.25, 1])] * 5)


def some(elements, least, most):
    return st.lists(elements, min_size=least, max_size=most)


def rules(weights):
    return st.builds(
        lambda options, subject, weight: any_of(*options, subject=subject, weight=weight),
        some(some(TERMS, 1, 2), 1, 2),
        st.sampled_from([(), (), "x"]),
        st.sampled_from(weights),
    )


def cost(problem, placement):
    return weighted(problem.objectives, measure(problem, placement))


@st.composite
def ledgers(draw, constraints):
    names = [f"n{index}" for index in range(draw(st.integers(1, 3)))]
    tagged = st.sampled_from([(), "ssd"])
    nodes = [node(n, draw(st.integers(2, 6)), 4, tagged=draw(tagged)) for n in names]
    zones = {zone: sorted(draw(st.sets(st.sampled_from(names), min_size=1))) for zone in "ab"}
    ledger = Ledger(cluster(nodes, groups={"zone": zones}))
    for index in range(draw(st.integers(0, 2))):
        shares = Counter(draw(some(st.integers(0, len(nodes) - 1), 1, 3)))
        own = tuple(draw(some(constraints, 0, 2)))
        ledger.add(Allocation(f"old{index}", resources(1), shares, tags(draw(CARRIED)), own))
    return ledger


@st.composite
def problems(draw, objectives, weights=(None, None, 1, 3)):
    constraints, services, left = rules(weights), [], 6
    for index in range(draw(st.integers(1, 3))):
        containers = []
        for name in "pq"[: min(left, draw(st.integers(1, 2)))]:
            count = min(draw(st.integers(1, 3)), max(left - 1, 1))
            request = {"cpu": draw(st.integers(0, 3)), "memory": draw(st.integers(0, 2))}
            containers.append(container(name, count, tagged=draw(CARRIED), **request))
            left -= count
        if containers:
            own, priority = draw(some(constraints, 0, 2)), draw(st.integers(0, 1))
            services.append(service(f"s{index}", *own, containers=containers, priority=priority))
    operator = tuple(draw(some(constraints, 0, 1)))
    return PlacementProblem(draw(ledgers(constraints)), tuple(services), operator, objectives)


@st.composite
def rebalancings(draw):
    """Some replicas run today, wherever they happen to: nothing need be right with them."""
    problem = draw(WEIGHTS.flatmap(problems))
    names = list(problem.ledger.cluster.index)

    def running(entry):
        return replace(entry, running_on=tuple(draw(some(st.sampled_from(names), 0, entry.count))))

    def fleeting(rule):
        return replace(rule, enforced_while_running=not (rule.hard and draw(st.booleans())))

    def changed(service):
        containers, own = map(running, service.containers), map(fleeting, service.constraints)
        return replace(service, containers=tuple(containers), constraints=tuple(own))

    return replace(
        problem,
        services=tuple(map(changed, problem.services)),
        max_moves=draw(st.sampled_from([0, 1, 2, None])),
        closed=draw(st.frozensets(st.integers(0, len(names) - 1), max_size=1)),
        shrink=draw(st.booleans()),
    )


def legal_placements(problem):
    nodes = range(len(problem.ledger.cluster.nodes))

    def layouts(service):
        each = [combinations_with_replacement(nodes, c.count) for c in service.containers]
        names, choices = [c.name for c in service.containers], list(product(*each))
        if service.runs_today:
            sizes = [len(c.running_on) for c in service.containers]
            choices += product(*(combinations_with_replacement(nodes, size) for size in sizes))
        return [None, *(dict(zip(names, choice, strict=True)) for choice in choices)]

    for choice in product(*map(layouts, problem.services)):
        placement = {s.name: lay for s, lay in zip(problem.services, choice, strict=True) if lay}
        if not check(problem, placement).faults:
            yield placement


def score(problem, placement):
    placed = Counter(s.priority for s in problem.services if s.name in placement)
    return placed[1], placed[0]


def nodes_of(placement):
    return {n for layout in placement.values() for nodes in layout.values() for n in nodes}


def solve(problem):
    """The solution, and every legal placement of the same services."""
    solution, legal = place(problem, Budget(steps=DEFAULT_STEPS)), list(legal_placements(problem))
    assert solution.placement in legal
    assert score(problem, solution.placement) == max(score(problem, p) for p in legal)
    assert {*solution.placement, *solution.unplaced} == {s.name for s in problem.services}
    rivals = [p for p in legal if p.keys() == solution.placement.keys()]
    assert solution.nodes_bound <= min(len(nodes_of(p)) for p in rivals)
    return solution, rivals


@given(problems(Objectives(violations=1, nodes=1)))
def test_it_places_as_much_as_brute_force(problem):
    solution, _ = solve(problem)
    assert solution.nodes_used == len(nodes_of(solution.placement))


@given(problems(Objectives(nodes=1)))
def test_it_wakes_as_few_nodes_as_brute_force(problem):
    solution, rivals = solve(problem)
    idle = {n for n, residents in enumerate(problem.ledger.residents) if not residents}
    assert len(nodes_of(solution.placement) & idle) == min(len(nodes_of(p) & idle) for p in rivals)


@given(problems(Objectives(violations=1), weights=(1, 3)))
def test_it_breaks_no_soft_constraint_if_none_need_be(problem):
    problem = PlacementProblem(
        Ledger(problem.ledger.cluster), problem.services, problem.constraints
    )
    solution, rivals = solve(problem)
    assert bool(solution.violations) == all(check(problem, p).violations for p in rivals)


@given(problems(Objectives(), weights=(None,)))
def test_what_is_proved_impossible_is_in_no_legal_placement(problem):
    obstacles = CountingProofs(problem.ledger, problem.constraints, problem.services)
    impossible = {s.name for s in problem.services if obstacles.proof(s)}
    assert not any(impossible & placement.keys() for placement in legal_placements(problem))


@FEWER
@given(WEIGHTS.flatmap(problems))
def test_its_cost_is_the_least_if_it_says_so(problem):
    solution, rivals = solve(problem)
    if solution.proved:
        assert cost(problem, solution.placement) == pytest.approx(
            min(cost(problem, p) for p in rivals)
        )


@FEWER
@given(rebalancings())
def test_its_moves_can_be_carried_out_and_its_proofs_hold(problem):
    solution, legal = place(problem, Budget(steps=DEFAULT_STEPS)), list(legal_placements(problem))
    assert solution.placement in legal
    carry_out(problem, solution)
    ours = rank(problem, solution.placement)
    if solution.proved:
        assert ours == pytest.approx(min(rank(problem, p) for p in legal))
    sizes = lambda placement: {(s, c): len(n) for s in placement for c, n in placement[s].items()}  # noqa: E731
    rivals = [p for p in legal if sizes(p) == sizes(solution.placement)]
    assert solution.nodes_bound <= min(len(nodes_of(p)) for p in rivals)
