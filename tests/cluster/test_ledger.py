from builders import cluster, node, resources, rule, tags
from moorage.cluster.ledger import Allocation, Ledger


def test_free_follows_what_is_added_and_removed():
    ledger = Ledger(cluster(2, cpu=4, memory=8))
    web = Allocation("web", resources(cpu=1.5, memory=1), {0: 2, 1: 1})
    ledger.add(web)
    assert ledger.free.tolist() == [[1000, 6 * 2**30], [2500, 7 * 2**30]]
    ledger.remove(web)
    assert (ledger.free == ledger.capacity).all()


def test_a_target_counts_only_holders_of_all_its_tags():
    ledger = Ledger(cluster([node("a", tagged="ssd"), node("b")]))
    ledger.add(Allocation("both", resources(), {0: 2}, tags(["hb", "mem"])))
    ledger.add(Allocation("one", resources(), {1: 1}, tags("hb")))
    assert ledger.holders(tags(["hb", "mem"])) == {0: 2}
    assert ledger.holders(tags("ssd")) == {0: 1}
    assert ledger.counts(tags("hb"), "rack") == {0: 3}


def test_watchers_are_those_whose_constraints_would_count_a_newcomer():
    ledger = Ledger(cluster(1))
    db = Allocation("db", resources(), {0: 1}, constraints=(rule(["big", "noisy"], max=0),))
    ledger.add(db)
    assert ledger.watchers(tags(["big", "noisy", "other"])) == [db]
    assert ledger.watchers(tags("big")) == []


def test_a_copy_does_not_see_later_changes():
    ledger = Ledger(cluster(1))
    ledger.add(Allocation("first", resources(), {0: 1}, tags("t")))
    snapshot = ledger.copy()
    ledger.add(Allocation("second", resources(), {0: 1}, tags("t")))
    assert snapshot.holders(tags("t")) == {0: 1}
    assert snapshot.free[0, 0] == 3000


def test_neither_side_of_a_copy_reaches_the_other():
    ledger, anti_affinity = Ledger(cluster(2)), (rule("t", max=0),)
    first = Allocation("first", resources(), {0: 1}, tags("t"), anti_affinity)
    ledger.add(first)
    snapshot = ledger.copy()
    snapshot.add(Allocation("second", resources(), {1: 2}, tags("t"), anti_affinity))
    assert ledger.holders(tags("t")) == {0: 1}
    ledger.remove(first)
    assert (ledger.holders(tags("t")), ledger.watching([tags("t")])) == ({}, [])
    assert [merged.shares for merged in snapshot.watching([tags("t")])] == [{0: 1, 1: 2}]
    assert snapshot.subject_of(anti_affinity[0], 1).name == "second"


def test_services_that_ask_the_same_of_their_own_containers_are_watched_as_one():
    ledger = Ledger(cluster(2))
    for index, name in enumerate(["first", "second"]):
        anti_affinity = rule("t", max=0, subject=name)
        ledger.add(Allocation(name, resources(), {index: 1}, tags(name), (anti_affinity,)))
    [merged] = ledger.watching([tags("t")])
    assert merged.shares == {0: 1, 1: 1}
    assert ledger.subject_of(merged.constraints[0], 1).name == "second"
