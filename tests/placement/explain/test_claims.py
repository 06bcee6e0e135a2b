"""All that an explanation claims, against every placement of tiny problems."""

from collections import Counter
from dataclasses import replace
from itertools import combinations_with_replacement, product

from hypothesis import given, settings
from hypothesis import strategies as st

from builders import any_of, cluster, container, node, resources, service, tags, term
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.explanation import LeaveOut, Proved
from moorage.placement.checker import PlacementDiff, check
from moorage.placement.explain.explain import explain
from moorage.placement.explain.trials import applied
from moorage.placement.infeasibility import CountingProofs
from moorage.placement.local_search.placer import place
from moorage.placement.move_order import order_moves
from moorage.placement.problem import PlacementProblem, is_whole
from moorage.search.budget import Budget

STEPS = Budget(steps=200_000)
CARRIED = st.sets(st.sampled_from("xy"))
BOUNDS = [{"max": 0}, {"max": 1}, {"min": 1}, {"min": 2}, {"max_skew": 1}]
TERMS = st.builds(
    lambda target, scope, bounds: term(target, scope, **bounds),
    st.sampled_from(["x", "x", "y", "s0", "s1", "ssd"]),
    st.sampled_from(["node", "node", "zone"]),
    st.sampled_from(BOUNDS),
)
RULES = st.builds(
    lambda options, subject: any_of(*options, subject=subject),
    TERMS.map(lambda one: [[one]])
    | st.lists(st.lists(TERMS, min_size=1, max_size=2), min_size=1, max_size=2),
    st.sampled_from([(), (), "x"]),
)


@st.composite
def problems(draw):
    names = [f"n{index}" for index in range(draw(st.integers(1, 3)))]
    tagged, anywhere = st.sampled_from([(), "ssd"]), st.sampled_from(names)
    nodes = [node(name, draw(st.integers(1, 5)), tagged=draw(tagged)) for name in names]
    zones = {zone: sorted(draw(st.sets(anywhere, min_size=1))) for zone in "ab"}
    ledger, indices = Ledger(cluster(nodes, groups={"zone": zones})), st.integers(0, len(names) - 1)
    if shares := Counter(draw(st.lists(indices, max_size=2))):
        own = tuple(draw(st.lists(RULES, max_size=1)))
        ledger.add(
            Allocation("old/main", resources(1), shares, tags(draw(CARRIED)), own, owner="old")
        )
    services = []
    for index, most in enumerate(draw(st.sampled_from([[4], [3, 2], [2, 3], [2, 1, 1]]))):
        count = draw(st.integers(1, most))
        running = draw(st.just([]) | st.lists(anywhere, max_size=count))
        cpu, carried = draw(st.integers(0, 3)), draw(CARRIED)
        entry = container(count=count, cpu=cpu, tagged=carried, running_on=running)
        own = draw(st.lists(RULES, max_size=2))
        services.append(service(f"s{index}", *own, containers=[entry]))
    return PlacementProblem(
        ledger,
        tuple(services),
        tuple(draw(st.lists(RULES, max_size=1))),
        max_moves=draw(st.sampled_from([0, 0, 1, None])),
        closed=frozenset(draw(st.sets(indices, max_size=1))),
    )


def is_legal(problem, placement):
    return (
        not check(problem, placement).faults
        and order_moves(PlacementDiff(problem, placement)) is not None
    )


def legal_placements(problem):
    nodes = range(len(problem.ledger.cluster.nodes))

    def layouts(entry):
        sizes = {entry.count, len(entry.running_on)}
        return [each for size in sizes for each in combinations_with_replacement(nodes, size)]

    for choice in product(*(layouts(s.containers[0]) for s in problem.services)):
        placement = {
            s.name: {"main": n} for s, n in zip(problem.services, choice, strict=True) if n
        }
        if is_legal(problem, placement):
            yield placement


def whole(problem, placement):
    return {s.name for s in problem.services if is_whole(s, placement)}


def leaves_in_place(before, after, newcomer):
    """Whether nothing has changed but that the newcomer has arrived, or grown."""
    was = Counter(before.get(newcomer, {"main": ()})["main"])
    others = all(after.get(name) == layout for name, layout in before.items() if name != newcomer)
    return others and was <= Counter(after[newcomer]["main"])


@given(problems())
def test_no_proof_by_counting_loses_a_service(problem):
    obstacles = CountingProofs.of(problem, problem.services)
    if ruled_out := {s.name for s in problem.services if obstacles.proof(s)}:
        assert not any(ruled_out & whole(problem, p) for p in legal_placements(problem))


def check_claims(problem, prove):
    solution = place(problem, STEPS)
    placed = whole(problem, solution.placement)
    for name, explanation in explain(problem, solution, replace(STEPS, prove=prove)).items():
        for remedy in explanation.remedies:
            changed = applied(problem, remedy.change)
            gone = {remedy.change.service} if isinstance(remedy.change, LeaveOut) else set()
            assert is_legal(changed, remedy.witness)
            assert whole(changed, remedy.witness) >= {name, *placed} - gone
        if explanation.proved is None:
            continue
        asked = replace(problem, max_moves=None) if explanation.proved is Proved.ALWAYS else problem
        for rival in (p for p in legal_placements(asked) if name in whole(problem, p)):
            if explanation.proved is Proved.AS_PLACED:
                assert not leaves_in_place(solution.placement, rival, name)
            else:
                assert explanation.proved is Proved.BESIDE_PLACED
                assert not placed <= whole(problem, rival)


@given(problems())
def test_every_remedy_works_and_every_proof_holds(problem):
    check_claims(problem, prove=False)


@settings(max_examples=settings().max_examples // 3)
@given(problems())
def test_the_integer_programs_proofs_hold_too(problem):
    check_claims(problem, prove=True)
