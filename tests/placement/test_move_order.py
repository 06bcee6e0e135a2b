"""Every move of every plan is legal when its turn comes."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
from placement.reference_moves import ReferenceCluster, carry_out
from placement.test_placer import problem, racks
from placement.test_rebalancing import rebalance, running

from builders import any_of, cluster, container, node, resources, rule, service, tags, term
from moorage.cluster.ledger import Allocation, Ledger
from moorage.placement.checker import check
from moorage.placement.local_search.placer import place
from moorage.placement.move_checker import MoveChecker
from moorage.placement.placers import PLACERS
from moorage.placement.problem import Move, PlacementProblem
from moorage.placement.solution import solution_of
from moorage.search.budget import Budget

STEPS = Budget(steps=5_000)
BOUNDS = [{"max": 0}, {"max": 1}, {"max": 2}, {"min": 1}, {"min": 1, "max": 2}]
BOUNDS += [{"max_skew": 1}, {"max_skew": 1}, {"max_skew": 2}, {"max": 0, "lenient": True}]


def random_rule(rng, targets):
    def one():
        scope = rng.choice(["node", "zone", "zone", "row"])
        return term(rng.choice(targets), scope, **rng.choice(BOUNDS))

    shape = rng.choice([[1], [1], [1], [2], [1, 1], [2, 1]])
    options = ([one() for _ in range(terms)] for terms in shape)
    return any_of(*options, weight=rng.choice([None, None, None, 1]))


def random_cluster(rng, size):
    names = [f"n{index}" for index in range(size)]
    nodes = [node(n, rng.randint(4, 8), tagged=rng.choice([(), "ssd"])) for n in names]
    zones = {zone: names[index::3] for index, zone in enumerate("abc")}
    rows = {row: rng.sample(names, size // 2 + 1) for row in "pq"}
    ledger = Ledger(cluster(nodes, groups={"zone": zones, "row": rows}))
    own = (random_rule(rng, ["x", "s0"]),)
    ledger.add(Allocation("old", resources(1), {rng.randrange(size): 1}, tags("x"), own))
    return ledger


def random_problem(seed, nodes=9, services=7):
    """A cluster that runs, mostly legally, and a rebalance, a drain, a shrink or growth."""
    rng = random.Random(seed)
    ledger, wanted = random_cluster(rng, rng.randint(3, nodes)), []
    for name in (f"s{index}" for index in range(services)):
        targets = [name, name, name, "x", "ssd", ("x", name), f"s{rng.randrange(services)}"]
        rules = [random_rule(rng, targets) for _ in range(rng.randint(0, 2))]
        rules = [replace(each, enforced_while_running=rng.random() < 0.7) for each in rules]
        carried = rng.choice([(), "x"])
        entry = container(count=rng.randint(1, 4), cpu=rng.randint(1, 2), tagged=carried)
        wanted.append(service(name, *rules, containers=[entry]))
    operator = (replace(random_rule(rng, ["x"]), subject=tags("x")),) * (seed % 5 == 0)
    first = PlacementProblem(ledger, tuple(wanted), operator)
    today, names = place(first, STEPS).placement, list(ledger.cluster.index)

    def as_it_runs(each):
        (entry,) = each.containers
        on = [names[n] for n in today.get(each.name, {}).get("main", ())]
        on = [rng.choice(names) if rng.random() < 0.1 else n for n in on]
        count = entry.count + (rng.random() < 0.2)
        return replace(each, containers=(replace(entry, count=count, running_on=tuple(on)),))

    closed = frozenset(rng.sample(range(len(names)), rng.choice([0, 1, 1, 2])))
    ledger.down = closed if seed % 7 == 0 else frozenset()
    return replace(
        first,
        services=tuple(map(as_it_runs, wanted)),
        max_moves=rng.choice([None, None, None, 3]),
        closed=closed,
        shrink=rng.random() < 0.5,
    )


@pytest.mark.parametrize(
    ("placer", "seeds", "size"), [("search", 150, {}), ("ilp", 15, {"nodes": 4, "services": 3})]
)
def test_every_step_of_every_list_of_moves_is_legal(placer, seeds, size):
    moves = 0
    for seed in range(seeds):
        asked = random_problem(seed, **size)
        solution = PLACERS[placer](asked, STEPS, None)
        carry_out(asked, solution)
        moves += len(solution.moves)
    assert moves > seeds / 2


def standing_like(asked, placement):
    def like(each):
        on = asked.ledger.cluster.named(placement[each.name])["main"]
        return replace(each, containers=(container_on(each.containers[0], on),))

    def container_on(entry, on):
        return replace(entry, count=len(on), running_on=on)

    services = tuple(like(each) for each in asked.services if each.name in placement)
    return replace(asked, services=services, max_moves=None)


def test_a_step_is_legal_just_when_the_checker_passes_it():
    verdicts = Counter()
    for seed in range(40):
        asked, rng = random_problem(seed), random.Random(seed)
        placement, checker = dict(asked.today), MoveChecker(asked, asked.today)
        for name in rng.choices(list(placement), k=25) if placement else ():
            nodes, entry = list(placement[name]["main"]), checker.containers[f"{name}/main"]
            source = nodes.pop(rng.randrange(len(nodes)))
            if targets := checker.nodes_with_room(entry, source):
                target, before = rng.choice(targets), standing_like(asked, placement)
                placement[name] = {"main": tuple(sorted([*nodes, target]))}
                legal = checker.violation(entry, source, target) is None
                assert legal == (not check(before, placement).faults)
                checker.move(entry, source, target)
                verdicts[legal] += 1
    assert min(verdicts[True], verdicts[False]) > 100


def test_the_reference_notices_an_illegal_step():
    asked = problem(cluster(), running("a", [1], rule("b", max=0)), running("b", [2]))
    for entry, source in (("a/main", 0), ("b/main", 1)):
        with pytest.raises(AssertionError, match="none of b"):
            ReferenceCluster(asked).move(entry, source, 1 - source)


def test_a_container_leaves_before_one_arrives_that_must_avoid_it():
    a = running("a", [1], rule("b", max=0), rule("big", max=0))
    solution = rebalance(cluster(3), a, running("b", [2], cpu=3), running("big", [3]), closed=[0])
    assert solution.moves == (Move("b/main", 1, 2), Move("a/main", 0, 1))


def test_two_that_avoid_each_other_trade_zones_by_way_of_a_third():
    services = running("a", [1], rule("b", scope="rack", max=0)), running("b", [21])
    asked = replace(problem(racks(3, 20), *services), max_moves=None)
    solution = solution_of(asked, {"a": {"main": (21,)}, "b": {"main": (1,)}}, {}, 2)
    carry_out(asked, solution)
    assert [move.target // 20 for move in solution.moves] in ([2, 1, 0], [2, 0, 1])


@pytest.mark.parametrize("placer", ["search", "ilp"])
def test_a_pair_that_may_never_part_stays_and_the_rule_is_named(placer):
    pair = running("a", [1], rule("b", min=1)), running("b", [1], rule("a", min=1))
    asked = replace(problem(cluster(), *pair), max_moves=None, closed=frozenset([0]))
    solution = PLACERS[placer](asked, Budget(steps=100_000, prove=True), None)
    assert (solution.moves, solution.removable, solution.proved) == ((), (1,), True)
    assert 'would break its constraint "at least 1 of b on its node"' in solution.undrained[0]


def test_nodes_are_given_back_around_pairs_that_cannot_move():
    pairs = [
        running(f"{own}{n}", [n], rule(f"{other}{n}", min=1))
        for n, (own, other) in product(range(1, 11), ["ab", "ba"])
    ]
    solution = rebalance(cluster(30), *pairs, running("web", range(11, 31)), shrink=True)
    assert solution.removable == tuple(range(10, 30))


def test_moves_do_not_count_on_newcomers_to_even_a_spread():
    rng, services = random.Random(0), []
    for name in (f"s{index}" for index in range(60)):
        on = [20 * rack + rng.randint(1, 20) for rack in range(3)]
        spread = rule(name, scope="rack", max_skew=1)
        services += running(name, on, spread, cpu=1), service(f"new-{name}", spread, tagged=name)
    asked = replace(problem(racks(3, 20, cpu=16), *services), max_moves=None, shrink=True)
    solution = place(asked, Budget(steps=20_000))
    carry_out(asked, solution)
    assert (solution.unplaced, solution.nodes_used) == ({}, 15)


def test_thousands_of_moves_keep_their_spreads():
    rng, nodes = random.Random(0), racks(3, 200, cpu=16)
    services = []
    for name in (f"s{index}" for index in range(500)):
        on = [200 * rack + n for rack in range(3) for n in rng.sample(range(1, 201), 2)]
        spread = rule(name, scope="rack", max_skew=1), rule(name, max=0)
        services.append(running(name, on, *spread, cpu=0.5))
    closed = frozenset(n for n in range(600) if n % 200 < 140)
    asked = replace(problem(nodes, *services), max_moves=None, closed=closed)
    solution = place(asked, Budget(steps=20_000))
    assert len(solution.moves) > 2_000
    assert not solution.undrained
    on = {f"{s}/main": set(layout["main"]) for s, layout in asked.today.items()}
    for move in solution.moves:
        assert move.source // 200 == move.target // 200
        assert move.target not in on[move.container]
        on[move.container] ^= {move.source, move.target}
