"""Cancelling, holding, priorities, drained nodes, and the end of whole pieces of work."""

import gc

import pytest

from builders import cluster, job, task, workflow
from durable_scenario import DurableScenario
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.events import Cancelled, Ended, Held, Released, Reprioritized, Submitted
from moorage.scheduler.submissions import JobEntry
from workflow_scenario import WorkflowScenario

UNDRAINED = why.NodeFilter(beside_services=True, drained=True)


def one_core(preset="easy"):
    s = DurableScenario(cluster(1, cpu=1), preset)
    s.submit(job("first", time_limit=10))
    return s


def test_a_cancelled_array_concludes_once_its_running_part_has_stopped():
    s = DurableScenario(cluster(1, cpu=1))
    s.submit(job("sweep", array=range(3), retries=1), job("next", after="sweep"))
    s.cancel("sweep")
    assert s.scheduler.status("sweep").reason == why.Stopping("was cancelled")
    assert list(s.finished) == ["next"]
    s.confirm()
    assert s.finished["sweep"] == WorkFinished("sweep", State.CANCELLED, "was cancelled")
    assert s.finished["next"].reason == why.DependencyFailed("sweep", State.CANCELLED)
    assert s.scheduler.status("sweep") is None


def test_a_job_that_fails_as_it_is_cancelled_is_not_retried():
    s = DurableScenario(cluster(1))
    s.submit(job("flaky", retries=3))
    s.tell(Ended(1, State.FAILED, 1), Cancelled("flaky"))
    assert [record.state for record in s.records] == [State.FAILED]


def test_a_job_that_succeeds_before_it_can_be_stopped_has_succeeded():
    s = one_core()
    s.cancel("first")
    s.end("first")
    assert s.finished["first"] == WorkFinished("first", State.SUCCEEDED, exit_code=0)


def test_work_can_be_cancelled_in_the_turn_of_its_submission():
    s = DurableScenario(cluster(1))
    s.submissions["late"] = Submitted(job("late"))
    s.tell(Cancelled("late"), Submitted(job("late")), Held("unknown"))
    assert (s.state("late"), s.starts) == (State.CANCELLED, [])


def test_a_workflow_concludes_as_its_first_failure_did_once_its_other_branches_have_ended():
    s = DurableScenario(cluster(1))
    s.submit(workflow("w", task("a"), task("b"), task("c", after="a")))
    s.tell(Ended(s._attempt("w/a"), State.FAILED, 2, "exited with 2"))
    assert not s.finished
    s.end("w/b")
    reason = why.PartFailed("w/a", why.EndedAs(State.FAILED, "exited with 2"))
    assert s.finished["w"] == WorkFinished("w", State.FAILED, reason, 2)


def test_a_held_job_blocks_nobody_and_is_released_to_the_back_of_the_queue():
    s = one_core("fcfs")
    s.submit(*(job(name, time_limit=10) for name in "abc"))
    s.hold("a")
    assert s.scheduler.status("a").state is State.HELD
    s.advance(15)
    s.release("a")
    s.release("c")  # which was never held, and keeps its place
    s.advance(30)
    assert [s.started(name) for name in "bca"] == [[10], [20], [30]]


def test_holding_lets_running_parts_end_and_keeps_their_children_and_retries_back():
    s = DurableScenario(cluster(1))
    s.submit(workflow("w", task("a"), task("b", after="a"), task("flaky", retries=1)))
    s.hold("w")
    s.end("w/a")
    s.end("w/flaky", State.FAILED)
    assert s.scheduler.status("w").parts == {State.HELD: 2, State.SUCCEEDED: 1}
    s.release("w")
    assert (s.state("w/b"), s.state("w/flaky")) == ("running", "running")


@pytest.mark.parametrize("preset", ["easy", "fair-share"])
def test_a_new_priority_moves_a_job_and_taking_it_back_restores_its_place(preset):
    s = one_core(preset)
    for name in "abc":
        s.advance(1)
        s.submit(job(name, time_limit=10))
    s.prioritize("a", -1)
    s.prioritize("c", 1)
    s.prioritize("a", 0)
    s.advance(40)
    assert [s.started(name) for name in "cab"] == [[10], [20], [30]]


def test_jobs_on_a_drained_node_run_to_their_end_and_none_follows():
    s = one_core()
    s.submit(job("next"))
    s.drain("n1", "a node that is gone")
    s.advance(20)
    assert s.state("first") == State.SUCCEEDED
    assert s.reason("next") == why.NodesClosed(UNDRAINED)
    s.drain()
    assert s.started("next") == [20]


def test_a_job_says_so_if_only_a_drained_node_would_hold_it():
    s = DurableScenario(cluster(2, cpu=2))
    s.drain("n1")
    s.submit(job("gang", count=2, cpu=2), job("small"))
    assert s.reason("gang") == why.TooFewFit((why.Amount("cpu", 2000),), 2, 1, UNDRAINED)
    assert s.nodes("small") == ["n2"]


def chain(name):
    return workflow(name, task("a", runtime=5), task("b", after="a", runtime=5))


@pytest.mark.parametrize("played", [None, 0, 6])
@pytest.mark.parametrize(
    "orders", [[Cancelled("w")], [Held("w"), Released("w")], [Reprioritized("w", 1)]]
)
def test_orders_reach_a_workflow_before_and_after_it_is_planned(orders, played):
    s = WorkflowScenario(cluster(2, cpu=1))
    s.submit(chain("other"))
    s.submit(chain("w"))
    if played is not None:
        s.play(played)
    for command in orders:
        s.tell(command)
        s.confirm()
        s.play(1)
    s.play_out()
    assert s.state("w/b") == ("cancelled" if isinstance(orders[0], Cancelled) else "succeeded")
    assert s.state("other/b") == "succeeded"
    assert s.scheduler.settled


def test_a_planned_workflow_leaves_a_node_that_is_drained():
    s = WorkflowScenario(cluster(2, cpu=1))
    s.submit(chain("w"))
    s.play(1)
    DurableScenario.drain(s, *s.nodes("w"))
    s.play_out()
    assert s.state("w/b") == "succeeded"


@pytest.mark.parametrize("preset", ["conservative", "fair-share"])
def test_nothing_is_left_of_work_that_has_concluded(preset):
    s = DurableScenario(cluster(2, cpu=1, memory=2000), preset)
    s.submit(job("lasting", memory=1999), job("patient", count=2))
    gc.collect()
    before = sum(type(each) is JobEntry for each in gc.get_objects())
    for n in range(1, 400):
        s.submit(job(f"j{n}", memory=n, tagged=f"t{n}", priority=1), job(f"k{n}", after=f"j{n}"))
        s.cancel(f"k{n}")
        s.end(f"j{n}")
    gc.collect()
    assert sum(type(each) is JobEntry for each in gc.get_objects()) == before
    scheduler, queue = s.scheduler, s.scheduler._allocator._queue
    assert scheduler._names == {"lasting", "patient"}
    for each in (scheduler._dependencies, scheduler._dependencies._listener):
        assert not any([each._met, each._failures, each._dependents, each._waiters])
    assert max(queue._nodes.shapes.size, queue._dispatcher.lanes.count) < 300
    assert len(scheduler._allocator._job_tags) < 300
    s.end("lasting")
    assert s.nodes("patient") == ["n1", "n2"]
