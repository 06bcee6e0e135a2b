"""The states that a job goes through, as the scheduler's story tells them."""

from types import SimpleNamespace

import pytest

from builders import cluster, job, task, workflow
from durable_scenario import DurableScenario
from moorage.model import job_reasons as why
from moorage.model.attempt import State
from moorage.model.policy import Policy
from moorage.scheduler.allocator import Allocator
from moorage.scheduler.events import Delayed, Ended, NodesDrained, Refused, Started, Submitted
from moorage.scheduler.jobs import TRANSITIONS
from moorage.scheduler.lifecycle import LOG_LENGTH, Lifecycle, TransitionLog
from moorage.scheduler.scheduler import Scheduler
from moorage.scheduler.submissions import JobState
from workflow_scenario import WorkflowScenario


def states(scheduler, name):
    return [each.after for each in scheduler.story(name)]


def test_a_story_has_the_time_and_the_cause_of_each_step_and_outlives_the_job():
    s = DurableScenario(cluster(1, cpu=1))
    s.submit(job("flaky", retries=1), held=True)
    s.advance(1)
    s.release("flaky")
    s.advance(1)
    s.tell(Ended(1, State.FAILED, 2, "exited with 2"))
    s.advance(1)
    s.end("flaky")
    assert [(each.time, each.after, each.cause) for each in s.scheduler.story("flaky")] == [
        (0, "held", why.OnHold()),
        (1, "queued", ""),
        (1, "running", why.InTurn()),
        (2, "queued", why.EndedAs(State.FAILED, "exited with 2")),
        (2, "running", why.InTurn()),
        (3, "finished", why.EndedAs(State.SUCCEEDED, "")),
    ]


def test_a_story_is_of_the_whole_or_of_one_part():
    s = DurableScenario(cluster(1))
    s.submit(job("a", array=[1, 10]), job("ab"))
    assert {each.name for each in s.scheduler.story("a")} == {"a[1]", "a[10]"}
    assert {each.name for each in s.scheduler.story("a[1]")} == {"a[1]"}
    assert s.scheduler.story("unknown") == []


def test_a_task_waits_for_its_plan_before_it_is_queued():
    s = WorkflowScenario(cluster(2, cpu=1))
    s.submit(workflow("w", task("a", runtime=5), task("b", after="a", runtime=5)))
    s.play_out()
    assert states(s.scheduler, "w/b") == ["planned", "queued", "running", "finished"]


@pytest.mark.parametrize("engine_queues", [False, True])
def test_a_job_counts_as_running_only_once_the_engine_has_started_it(engine_queues):
    scheduler = Scheduler(Allocator(cluster(1), Policy()), engine_queues=engine_queues)
    scheduler.handle(0, [Submitted(job("a"))])
    scheduler.handle(1, [Delayed(1, "a", "pulls its image")])
    assert scheduler.counts()[:2] == (0, engine_queues)
    scheduler.handle(2, [Started(1, at=2)])
    assert scheduler.counts()[:2] == (1, 0)
    waits = ["handed_over"] if engine_queues else ["running", "delayed"]
    assert states(scheduler, "a") == ["queued", *waits, "running"]


def test_a_job_that_is_recalled_from_the_engines_queue_is_handed_over_again():
    scheduler = Scheduler(Allocator(cluster(1), Policy()), engine_queues=True)
    scheduler.handle(0, [Submitted(job("a"))])
    (recall,) = scheduler.handle(1, [NodesDrained(frozenset({"n1"}))])
    assert scheduler.handle(2, [Refused(recall.attempt)]) == []
    (start,) = scheduler.handle(3, [NodesDrained(frozenset())])
    assert (start.attempt.number, start.cause) == (1, why.HandedOver())
    assert states(scheduler, "a") == ["queued", "handed_over"] * 2


def test_a_transition_that_the_table_lacks_is_refused():
    finished = SimpleNamespace(name="a", state=JobState.FINISHED)
    with pytest.raises(AssertionError, match="finished to running"):
        Lifecycle(TRANSITIONS, TransitionLog()).move(finished, JobState.RUNNING, 0)


def test_the_log_keeps_only_the_latest_transitions():
    log, held = TransitionLog(), SimpleNamespace(name="a", state=JobState.HELD)
    lifecycle = Lifecycle(TRANSITIONS, log)
    for now in range(LOG_LENGTH + 5):
        lifecycle.move(held, JobState.HELD, now)
    assert [each.time for each in log.story("a")] == list(range(5, LOG_LENGTH + 5))
