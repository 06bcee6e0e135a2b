import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from builders import any_of, cluster, container, node, resources, rule, service, tags, term
from moorage.cluster.ledger import Allocation, Ledger
from moorage.model.policy import DEFAULT_OBJECTIVES, Objectives
from moorage.placement.local_search.placer import place
from moorage.placement.problem import PlacementProblem
from moorage.search.budget import DEFAULT_STEPS, Budget

FEWEST_NODES = Objectives(nodes=1)


def standing(name, shares, *rules, **request):
    return Allocation(name, resources(**request), shares, tags(name), rules)


def problem(nodes, *services, allocations=(), operator=(), objectives=DEFAULT_OBJECTIVES):
    ledger = Ledger(nodes)
    for allocation in allocations:
        ledger.add(allocation)
    return PlacementProblem(ledger, services, operator, objectives)


def solve(*arguments, **options):
    return place(problem(*arguments, **options), Budget(steps=DEFAULT_STEPS))


def nodes_of(solution, name):
    return solution.placement[name]["main"]


def shares(solution, name):
    return sorted(Counter(nodes_of(solution, name)).values(), reverse=True)


def racks(count, size, **each):
    sets = {f"r{r}": [f"n{r * size + n + 1}" for n in range(size)] for r in range(count)}
    return cluster(count * size, groups={"rack": sets}, **each)


def brimful(nodes, seed=0):
    """Services that fill 16-core nodes exactly, each with its replicas apart."""
    rng, sizes = random.Random(seed), Counter()
    for _ in range(nodes):
        sizes.update(rng.choice([(7, 5, 4), (9, 4, 3), (6, 5, 3, 2), (11, 3, 2), (7, 6, 3)]))
    return [
        service(f"s{cpu}", rule(f"s{cpu}", max=0), cpu=cpu, count=n) for cpu, n in sizes.items()
    ]


class TestConstraints:
    def test_six_replicas_at_most_two_a_node(self):
        solution = solve(cluster(3, cpu=8), service("a", rule("a", max=1), count=6))
        assert shares(solution, "a") == [2, 2, 2]

    def test_the_smaller_container_goes_on_the_smaller_node(self):
        nodes = cluster([node("big", cpu=53), node("small", cpu=31)])
        solution = solve(nodes, service("a", cpu=30), service("b", cpu=50))
        assert (nodes_of(solution, "a"), nodes_of(solution, "b")) == ((1,), (0,))

    def test_two_that_need_each_other_are_both_placed(self):
        solution = solve(
            cluster(200), service("x", rule("y", min=1)), service("y", rule("x", min=1))
        )
        assert nodes_of(solution, "x") == nodes_of(solution, "y")

    def test_a_newcomer_stays_off_the_nodes_of_a_service_that_forbids_it(self):
        db = standing("db", {0: 1, 2: 1}, rule("t", max=0))
        solution = solve(cluster(3), service("new", count=3, tagged="t"), allocations=[db])
        assert nodes_of(solution, "new") == (1, 1, 1)

    def test_the_one_tagged_node_among_thousands_is_found(self):
        nodes = [node(f"n{n}", tagged="ssd" if n == 1_234 else ()) for n in range(3_000)]
        solution = solve(cluster(nodes), service("a", rule("ssd", min=1), count=2))
        assert nodes_of(solution, "a") == (1_234, 1_234)

    def test_the_one_node_with_a_gpu_among_thousands_is_found(self):
        nodes = [node(f"n{n}", gpu=n == 1_234) for n in range(3_000)]
        assert nodes_of(solve(cluster(nodes), service("a", gpu=1)), "a") == (1_234,)

    def test_replicas_gather_in_one_rack(self):
        solution = solve(racks(30, 4), service("a", rule("a", scope="rack", min=7), count=8, cpu=2))
        assert len({n // 4 for n in nodes_of(solution, "a")}) == 1

    @pytest.mark.parametrize("special", range(3))
    def test_replicas_that_cling_together_cross_to_the_one_node_that_takes_all(self, special):
        nodes = [node(f"n{n}", tagged="ssd" if n == special else ()) for n in range(3)]
        rules = rule("a", min=1), any_of([term("a", max=1)], [term("ssd", min=1)])
        clingy = service("a", *rules, rule("a", max=0, weight=1), count=3, cpu=0)
        assert nodes_of(solve(cluster(nodes), clingy), "a") == (special,) * 3

    def test_a_way_that_first_breaks_more_is_found(self):
        nodes = [node("n1", 3), node("n2", 3), node("n3", 6)]
        zones = {"zone": {"a": ["n1", "n2"], "b": ["n3"]}}
        either = any_of([term("y", min=1)], [term("x", "zone", max=0)])
        services = service("x", either, count=3, cpu=3), service("y", cpu=0), service("z")
        assert not solve(cluster(nodes, groups=zones), *services).unplaced

    def test_many_replicas_gather_in_racks_that_they_fill(self):
        many = service("a", rule("a", scope="rack", min=200), count=3_000)
        assert not solve(racks(30, 10, cpu=32), many).unplaced

    def test_the_operator_binds_every_service(self):
        services = [service(f"s{n}", tagged="mem") for n in range(8)]
        solution = solve(cluster(2, cpu=9), *services, operator=(rule("mem", max=2),))
        assert len(solution.placement) == 6

    def test_a_cluster_is_filled_to_the_last_core(self):
        assert not solve(cluster(120, cpu=16), *brimful(120)).unplaced


class TestFellowsInOneRack:
    TOGETHER = rule("gang", min=15, scope="rack")

    def only_the_last_rack_has_sixteen_nodes(self):
        names = [f"n{number}" for number in range(1, 602)]
        sets = {f"r{i}": names[15 * i : 15 * i + 15] for i in range(39)} | {"last": names[585:]}
        return cluster(601, cpu=4, groups={"rack": sets})

    @pytest.mark.parametrize(
        "gang",
        [
            service("gang", TOGETHER, count=16, cpu=4),
            service("gang", TOGETHER, rule("gang", max=0), count=16, cpu=1),
            service("gang", TOGETHER, containers=[container("a", 1, 3), container("b", 15, 4)]),
            service("gang", any_of(TOGETHER.options[0], [term("gang", min=15)]), count=16, cpu=4),
        ],
        ids=["by size", "one to a node", "of two kinds", "or on one node"],
    )
    def test_they_find_the_only_rack_that_can_hold_them(self, gang):
        layout = solve(self.only_the_last_rack_has_sixteen_nodes(), gang).placement["gang"]
        assert sorted(n for nodes in layout.values() for n in nodes) == list(range(585, 601))

    def test_holders_that_run_already_make_a_small_rack_large_enough(self):
        held = [standing("gang", {0: 1}, cpu=0), standing("other", {600: 1}, cpu=4)]
        gang = service("gang", self.TOGETHER, count=15, cpu=4)
        solution = solve(self.only_the_last_rack_has_sixteen_nodes(), gang, allocations=held)
        assert nodes_of(solution, "gang") == tuple(range(15))


class TestWhatIsLeftOut:
    def test_of_two_gangs_one_is_whole_and_the_other_holds_nothing(self):
        solution = solve(cluster(4), *(service(name, count=4, cpu=4) for name in "ab"))
        assert len(solution.placement) == len(solution.unplaced) == 1

    def test_priority_comes_before_number(self):
        small = [service(f"s{n}", cpu=1) for n in range(8)]
        solution = solve(cluster(2), *small, service("vip", count=2, cpu=3, priority=1))
        assert "vip" in solution.placement
        assert len(solution.placement) == 3

    def test_a_service_brings_along_the_humbler_one_that_it_needs(self):
        others = [service(f"s{n}", priority=1) for n in range(8)]
        vip = service("vip", rule("cache", min=1), priority=2)
        assert {"vip", "cache"} < solve(cluster(1), vip, service("cache"), *others).placement.keys()

    def test_one_that_shuts_out_many_gives_way(self):
        bully = service("bully", rule("t", scope="rack", max=0))
        solution = solve(
            cluster(9), bully, *(service(f"s{n}", cpu=2, tagged="t") for n in range(9))
        )
        assert list(solution.unplaced) == ["bully"]

    def test_an_impossible_service_does_not_drag_others_out(self):
        torn = service("torn", rule("torn", min=1), rule("torn", max=0), count=2, cpu=0)
        assert list(solve(cluster(40, cpu=16), torn, *brimful(40)).unplaced) == ["torn"]

    @pytest.mark.parametrize(
        ("nodes", "wish", "reason"),
        [
            (cluster(0), service("a"), "the cluster has no nodes"),
            (cluster(), service("a", gpu=2), "needs 2 gpu, and no node has any"),
            (
                cluster(memory=8),
                service("a", memory=9),
                "needs 9Gi of memory on one node; the most free is 8Gi of memory, on n1",
            ),
            (
                cluster([node("n1", 8, 1), node("n2", 1, 8)]),
                service("a", cpu=2, memory=2),
                "needs 2 cores and 2Gi of memory on one node, and no node has all of that free",
            ),
            (
                cluster(),
                service("a", count=3, cpu=3),
                "needs 3 cores for each of 3 containers; there is room for 2, on 2 nodes (n1, n2)",
            ),
            (
                cluster(),
                service("a", containers=[container("p", 2, 3), container("q", 2, 2)]),
                "needs 10 cores in all, and the cluster has 8 cores free",
            ),
            (
                racks(2, 2),
                service("a", rule("a", scope="rack", max=0), count=3),
                'needs room for 3 containers, and its constraint "none of a in its rack" leaves '
                "room for 2, on 4 nodes (n1, n2, n3, n4)",
            ),
            (
                cluster(),
                service("a", any_of([term("ssd", min=1)], [term("a", min=1)])),
                'needs room for 1 container, and its constraint "at least 1 of ssd on its node, or '
                'at least 1 of a on its node" leaves none on the 2 nodes (n1, n2) with enough free',
            ),
        ],
    )
    def test_the_reason_names_the_obstacle(self, nodes, wish, reason):
        assert solve(nodes, wish).unplaced == {"a": reason}

    def test_the_reason_names_the_standing_service_in_the_way(self):
        db = standing("db", {0: 1}, rule("a", scope="rack", max=0))
        reason = solve(cluster(), service("a"), allocations=[db]).unplaced["a"]
        assert 'the constraint "none of a in its rack" of db leaves none' in reason

    def test_the_reason_tells_when_others_took_the_room(self):
        solution = solve(cluster(1), service("a", cpu=3), service("b", cpu=3, priority=1))
        assert solution.unplaced["a"].startswith("beside the 1 service placed, needs 3 cores")

    def test_what_is_only_not_found_is_not_called_impossible(self):
        odd = service("a", rule("a", min=1), count=3, cpu=2)
        assert solve(cluster(), odd).unplaced["a"].startswith("no way was found")


class TestObjectives:
    def test_four_replicas_that_would_rather_be_apart_on_three_nodes(self):
        solution = solve(cluster(3), service("a", rule("a", max=0, weight=1), count=4))
        assert (shares(solution, "a"), solution.violations) == ([2, 1, 1], 2)

    def test_a_soft_constraint_that_must_break_breaks_as_little_as_it_can(self):
        solution = solve(cluster(3, cpu=16), service("a", rule("a", max=0, weight=1), count=10))
        assert shares(solution, "a") == [4, 3, 3]

    def test_many_replicas_that_would_rather_be_apart_share_the_racks_evenly(self):
        apart = service("a", rule("a", scope="rack", max=0, weight=1), count=30)
        solution = solve(racks(3, 5, cpu=8), apart)
        assert Counter(n // 5 for n in nodes_of(solution, "a")) == {0: 10, 1: 10, 2: 10}

    def test_the_lighter_of_two_soft_constraints_is_given_up(self):
        torn = service("a", rule("db", min=1, weight=3), rule("db", max=0, weight=2))
        assert nodes_of(solve(cluster(99), torn, allocations=[standing("db", {7: 1})]), "a") == (7,)

    def test_the_soft_constraints_of_what_runs_count(self):
        db = standing("db", {1: 1}, rule("a", min=1, weight=1))
        assert nodes_of(solve(cluster(3), service("a"), allocations=[db]), "a") == (1,)

    def test_a_soft_constraint_never_costs_a_service(self):
        fussy = service("a", rule("a", min=99, weight=1e9), count=40, cpu=4)
        assert not solve(cluster(40), fussy).unplaced

    def test_load_is_spread_unless_few_nodes_are_asked_for(self):
        assert solve(cluster(4), service("a", count=4)).nodes_used == 4
        assert solve(cluster(4), service("a", count=4), objectives=FEWEST_NODES).nodes_used == 1

    def test_the_fewest_nodes_need_not_be_the_largest(self):
        nodes = cluster([node("n1", 5), node("n2", 7), node("n3", 3, tagged="ssd")])
        services = service("a", rule("ssd", min=1), cpu=0), service("b", rule("b", min=1), count=3)
        assert solve(nodes, *services, objectives=FEWEST_NODES).nodes_used == 1

    def test_a_node_that_is_in_use_anyway_costs_nothing(self):
        old = [standing("db", {2: 1})]
        solution = solve(
            cluster(4), service("a", count=3), allocations=old, objectives=FEWEST_NODES
        )
        assert nodes_of(solution, "a") == (2, 2, 2)

    @pytest.mark.parametrize(("violations", "nodes_used"), [(1, 4), (0.01, 1)])
    def test_the_weights_decide_between_nodes_and_violations(self, violations, nodes_used):
        apart = service("a", rule("a", max=0, weight=1), count=4)
        both = problem(cluster(4), apart, objectives=Objectives(violations, nodes=1))
        # With no limit to speak of, the search must see for itself that it has stalled.
        assert place(both, Budget(steps=10**18)).nodes_used == nodes_used

    @pytest.mark.parametrize(
        ("services", "bound"),
        [
            (brimful(30), 30),
            ([service("a", count=5, cpu=9)], 5),
            ([service(n, rule("t", max=1), count=3, tagged="t") for n in "abc"], 5),
            (
                [
                    service(a, rule(a, max=0), rule(b, max=0), count=3)
                    for a, b in ("xy", "yz", "zx")
                ],
                9,
            ),
        ],
        ids=["volume", "size", "limit", "clique"],
    )
    def test_the_fewest_nodes_are_reached_and_proved(self, services, bound):
        solution = solve(cluster(40, cpu=16), *services, objectives=FEWEST_NODES)
        assert solution.nodes_used == solution.nodes_bound == bound


class TestLimits:
    def endless(self):
        """The odd replica is always alone, which only a long search finds out."""
        services = [service(f"s{n}", rule(f"s{n}", min=1), count=3, cpu=2) for n in range(900)]
        return problem(cluster(2_000), *services)

    @pytest.mark.parametrize("steps", [0, 1, 50, 130])
    def test_a_search_that_is_cut_short_gives_whole_services(self, steps):
        services = [service(f"s{n}", rule(f"s{n}", max=0), count=4) for n in range(40)]
        solution = place(problem(cluster(40), *services), Budget(steps=steps))
        assert len(solution.placement) == steps // 4
        assert all("reached its limit" in reason for reason in solution.unplaced.values())

    def test_another_thread_can_stop_it(self):
        stop = threading.Event()
        threading.Timer(0.2, stop.set).start()
        solution = place(self.endless(), Budget(seconds=3_600), stop)
        assert set(solution.unplaced.values()) == {"the search was stopped before it found room"}

    def test_ctrl_c_gets_through(self):
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        endless = self.endless()
        try:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                place(endless, Budget(seconds=3_600))
        finally:
            signal.signal(signal.SIGINT, previous)

    def test_the_same_seed_and_steps_give_the_same_answer_in_any_process(self):
        script = (
            "from placement.test_placer import *\n"
            "old = standing('db', {0: 1}, rule(('t', 'u'), max=0), rule('s7', max=0), cpu=0)\n"
            "new = service('new', rule(('t', 'u'), max=1), count=9, tagged=('t', 'u'))\n"
            "print(solve(cluster(70, cpu=16), new, *brimful(60), allocations=[old],"
            " objectives=FEWEST_NODES))"
        )
        path = os.pathsep.join(sys.path)
        answers = {
            subprocess.check_output(
                [sys.executable, "-B", "-c", script],
                env={**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": path},
            )
            for seed in "12"
        }
        assert len(answers) == 1
