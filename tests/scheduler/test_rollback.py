"""A successor starts beside its predecessor where it can, and an update that fails is undone."""

from dataclasses import replace
from pathlib import Path

import pytest

from builders import cluster, container, job, rule, service
from moorage.model import service_reasons as why
from moorage.model.policy import Policy
from moorage.model.queue_policy import Limit
from moorage.model.work import Process, UpdateOrder
from moorage.scheduler.events import Held
from service_scenario import ServiceScenario

REPLICA = "web/main/0"
APART = rule("web", max=0)
ALL_WELL = why.ReadyReplicas(1, wanted=1, outdated=0)
rebuilds = pytest.mark.parametrize("rebuilt", [False, True], ids=["lives", "rebuilt"])


def web(version, *rules, probed=False, order=UpdateOrder.AUTO, **options):
    process = Process((version,), Path(), ready=("ping",) if probed else None)
    return replace(service("web", *rules, process=process, **options), update_order=order)


def versions(s):
    return [a.process.command[0] for a in s.running.values() if a.name.startswith("web/")]


def serving(nodes, first, *, rebuilt=False):
    """With `rebuilt`, the server is killed after every crash and every wait."""
    s = ServiceScenario(nodes)
    s.launch(first)
    for name in s.replicas("web"):
        s.ready(name)
    for verb in ("crash", "wait") if rebuilt else ():
        setattr(s, verb, then_rebuild(s, getattr(s, verb)))
    return s


def then_rebuild(s, act):
    def acting(*arguments):
        act(*arguments)
        s.rebuild()
        s.confirm()
        s.solve_until_quiet()

    return acting


def crash_whenever_it_runs(s, version, code=1):
    for _ in range(40):
        for attempt in [
            a for a in s.running.values() if a.process and a.process.command == (version,)
        ]:
            s.crash(attempt.name, code)
        s.wait(0.5)


@rebuilds
def test_the_predecessor_serves_until_its_successor_is_ready_and_then_that_is_probed_again(rebuilt):
    s = serving(cluster(1), web("v1", probed=True), rebuilt=rebuilt)
    s.revise(web("v2", probed=True))
    s.wait(100)
    assert versions(s) == ["v1", "v2"]
    assert s.main_reason("web").reason == why.PredecessorServes(REPLICA)
    s.ready(REPLICA)
    assert (versions(s), s.probed_again) == (["v2"], list(s.running))
    s.ready(REPLICA)
    s.wait(100)
    assert (s.main_reason("web"), len(s.starts)) == (ALL_WELL, 2)
    assert s.stored["web"][0].rollback_to is None


@pytest.mark.parametrize(
    ("code", "exclusive", "order"),
    [(127, True, UpdateOrder.AUTO), (1, False, UpdateOrder.AUTO), (1, True, "start-first")],
)
@pytest.mark.parametrize("probed", [False, True])
def test_a_successor_that_crashes_is_rolled_back_and_its_predecessor_never_stops(
    code, exclusive, order, probed
):
    s = serving(cluster(1), web("v1", probed=probed))
    s.exclusive, before = exclusive, s.replicas("web")
    s.revise(web("typo", probed=probed, order=UpdateOrder(order)))
    crash_whenever_it_runs(s, "typo", code)
    s.rebuild()
    s.wait(1000)
    assert s.replicas("web") == before
    failure = why.OfReplica(why.Crashed(f"exited with {code}", in_a_row=6), REPLICA)
    reason = why.RolledBack(restored=0, failed=1, failure=failure)
    assert s.main_reason("web") == s.scheduler.status("web").reason == reason


@rebuilds
@pytest.mark.parametrize("probed", [False, True])
def test_without_room_the_predecessor_is_stopped_and_comes_back(probed, rebuilt):
    s = serving(cluster(1, cpu=1), web("v1", probed=probed), rebuilt=rebuilt)
    s.revise(web("typo", probed=probed))
    assert versions(s) == ["typo"]
    crash_whenever_it_runs(s, "typo")
    assert versions(s) == ["v1"]
    assert s.main_reason("web").restored == 0


@pytest.mark.parametrize(("cpu", "meanwhile"), [(1, ["hangs"]), (2, ["v1", "hangs"])])
def test_a_successor_that_is_not_ready_by_the_deadline_is_rolled_back(cpu, meanwhile):
    s = serving(cluster(1, cpu=cpu), web("v1", probed=True))
    s.revise(web("hangs", probed=True))
    s.command(Held("web"))
    s.wait(599)
    assert versions(s) == meanwhile
    s.wait(1)
    assert versions(s) == ["v1"]
    assert s.main_reason("web").failure == why.OfReplica(why.MissedDeadline(600), REPLICA)


@rebuilds
def test_a_successor_whose_probe_the_predecessor_answered_is_found_out(rebuilt):
    s = serving(cluster(1), web("v1", probed=True))
    s.revise(web("hangs", probed=True))
    s.ready(REPLICA)
    s.wait(2)
    if rebuilt:  # The shim was never told to probe again.
        s.are_ready.update(s.probed_again)
        s.rebuild()
    s.wait(60)
    assert (versions(s), len(s.starts)) == (["hangs"], 3)
    s.wait(600)
    assert versions(s) == ["v1"]


@rebuilds
def test_a_service_on_a_fixed_port_is_updated_by_stopping_first(rebuilt):
    s = serving(cluster(1), web("v1", retries=0), rebuilt=rebuilt)
    s.exclusive = True
    s.revise(web("v2", retries=0))
    s.crash(REPLICA)
    s.solve_until_quiet()
    if rebuilt:  # It has forgotten, and finds out again.
        ServiceScenario.crash(s, REPLICA)
    ServiceScenario.wait(s, 100)
    assert (versions(s), s.main_reason("web")) == (["v2"], ALL_WELL)


def test_stop_first_never_runs_two():
    s = serving(cluster(1), web("v1"))
    s.revise(web("v2", order=UpdateOrder.STOP_FIRST))
    assert versions(s) == ["v2"]


@pytest.mark.parametrize(("nodes", "meanwhile"), [(1, ["v2"]), (2, ["v1", "v2"])])
@pytest.mark.parametrize(("cpu", "rules"), [(4, ()), (1, (APART,))], ids=["full", "apart"])
def test_a_successor_starts_on_another_node_if_only_that_has_room(nodes, meanwhile, cpu, rules):
    s = serving(cluster(nodes), web("v1", *rules, cpu=cpu))
    s.revise(web("v2", *rules, cpu=cpu))
    assert versions(s) == meanwhile
    s.wait(2)
    assert versions(s) == ["v2"]


def test_a_rollback_goes_to_the_last_revision_that_was_rolled_out_and_keeps_a_scale():
    s = serving(cluster(2), web("v1"))
    s.revise(web("v2"))
    s.wait(3)
    s.revise(web("hangs", probed=True))
    s.revise(web("typo"))
    s.scale("web", 2)
    crash_whenever_it_runs(s, "typo", 127)
    assert versions(s) == ["v2", "v2"]


def test_replicas_that_were_replaced_before_the_failure_go_back_too():
    s = serving(cluster(2), web("v1", count=3, retries=0))
    s.revise(web("v2", count=3, retries=0))
    s.wait(5)
    assert sorted(versions(s)) == ["v1", "v2", "v2", "v2"]
    s.crash(REPLICA, 127)
    s.wait(10)
    assert versions(s) == ["v1"] * 3


@pytest.mark.parametrize(("seconds", "after"), [(10, ["v1"]), (30, [])])
def test_a_crash_is_the_updates_until_its_replicas_have_run_steadily(seconds, after):
    s = serving(cluster(1), web("v1", retries=0))
    s.revise(web("v2", retries=0))
    s.wait(seconds)
    s.crash(REPLICA)
    s.wait(1)
    assert versions(s) == after


def test_a_container_that_the_update_left_alone_is_not_held_against_it():
    def shop(version):
        app = container("app", process=Process((version,), Path()))
        slow = container("slow", process=Process(("same",), Path(), ready=("ping",)))
        return service("web", containers=[app, slow])

    s = ServiceScenario(cluster(1))
    s.launch(shop("v1"))
    s.revise(shop("v2"))
    s.wait(1000)
    assert versions(s) == ["same", "v2"]


def test_a_rollback_that_fails_too_halts_and_what_runs_goes_on():
    s = serving(cluster(1), web("v1", count=2, retries=0))
    s.revise(web("v2", count=2, retries=0))
    s.wait(3)
    s.crash(REPLICA, 127)
    s.solve_until_quiet()
    s.crash("web/main/1", 127)
    s.wait(1000)
    assert versions(s) == ["v1", "v2"]
    failure = why.OfReplica(why.Crashed("exited with 127", in_a_row=1), "web/main/1")
    assert why.AboutItself(why.RolloutHalted(why.RolloutKind.UPDATE, failure)) in s.details("web")


def test_a_successor_that_crashes_while_its_predecessor_is_stopping_starts_again():
    s = serving(cluster(1), web("v1", retries=0))
    s.revise(web("v2", retries=0))
    s.now += 2
    s.tell()
    s.crash(REPLICA)
    s.wait(100)
    assert (versions(s), s.main_reason("web")) == (["v2"], ALL_WELL)


def test_a_service_that_never_ran_has_nothing_to_go_back_to():
    s = ServiceScenario(cluster(1))
    s.launch(web("too-large", cpu=9))
    s.revise(web("typo", retries=0))
    s.crash(REPLICA)
    assert s.conclusions["web"].state == "failed"


@rebuilds
def test_jobs_do_not_take_the_room_that_a_rollback_needs(rebuilt):
    s = serving(cluster(1), web("v1", cpu=4), rebuilt=rebuilt)
    s.submit(job("eager", cpu=3))
    s.revise(web("typo", cpu=1))
    crash_whenever_it_runs(s, "typo")
    assert (versions(s), s.state("eager")) == (["v1"], "waiting")
    s.revise(web("v2", cpu=1))
    s.wait(60)
    assert (versions(s), s.state("eager")) == (["v2"], "running")


def limited(cores):
    s = ServiceScenario(
        cluster(1, cpu=8), policy=Policy(limits=(Limit(resources={"cpu": cores * 1000}),))
    )
    s.launch(web("v1"))
    return s


@pytest.mark.parametrize(("cores", "meanwhile"), [(1, ["v2"]), (2, ["v1", "v2"])])
def test_a_successor_starts_first_only_within_its_owners_limit(cores, meanwhile):
    s = limited(cores)
    s.revise(web("v2"))
    assert versions(s) == meanwhile


def test_a_larger_successor_waits_for_its_owners_jobs_to_leave_room_under_the_limit():
    s = limited(2)
    s.submit(job("first", runtime=10), job("second", runtime=10))
    s.revise(web("v2", cpu=2))
    assert versions(s) == ["v1"]
    assert s.main_reason("web").reason.limit.resources == {"cpu": 2000}
    s.wait(10)
    assert (versions(s), s.state("second")) == (["v2"], "waiting")
