"""The autopilot, over generated logs in virtual time."""

import asyncio
import os
import time
from contextlib import closing
from dataclasses import replace

import pytest

import logs
import moorage
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.errors import MoorageError
from moorage.model.policy import with_preset
from moorage.model.queue_policy import DAY, HOUR, WEEK, Limit
from moorage.model.resources import MILLI, Resources
from moorage.server import autopilot as decisions
from moorage.server.autopilot import Autopilot, Decision, autopilot
from moorage.server.store.store import Store
from moorage.server.view import recent
from replayed_server import ReplayedServer, fly, review
from servers import Served, eventually

STEPS = 12


@pytest.fixture
def site(tmp_path):
    def site(preset, rows=None, text=""):
        (tmp_path / "log.swf").write_text(logs.swf(rows or logs.jobs(6000)))
        (tmp_path / "more.yaml").write_text(text or "version: 1")
        return moorage.load(tmp_path / "log.swf", tmp_path / "more.yaml", policy=preset)

    return site


def score(workload, history):
    return moorage.score(replace(workload, log=history)).efficiency.score


def switch(server, preset, by):
    server.set_policy(with_preset(server.policy, preset), by, "")


def next_advice(server):
    pilot = Autopilot(server)
    while server.more_to_come:
        server.play(WEEK)
        situation = replace(pilot.situation(pilot.history(server.now())), steps=STEPS)
        if (decision := decisions.decide(situation)).queue:
            return situation, decision
    raise AssertionError("No change was ever advised.")


def authors(server):
    return [version.by for version in server.policies()]


def note(server):
    return server.recall("autopilot")["note"]


def test_left_alone_the_simulation_is_the_replay(site):
    workload = site("easy", logs.jobs(500))
    server = ReplayedServer(workload)
    server.play(DAY)
    switch(server, "easy", "ana")
    server.play()
    assert server.history().start.tolist() == moorage.simulate(workload).history.start.tolist()


def test_it_ends_with_a_better_score_than_the_policy_it_began_with(site):
    workload = site("fcfs")
    server = ReplayedServer(workload)
    flown = score(workload, fly(server, STEPS))
    assert flown > 1.05 * moorage.simulate(workload).efficiency.score
    assert authors(server)[:2] == ["files", "autopilot"]
    assert "held-out jobs the score rises" in server.policies()[1].reason


def test_it_changes_nothing_where_nothing_is_to_gain(site):
    server = ReplayedServer(site("easy", logs.jobs(1200, load=0.06)))
    server.play(25 * WEEK)
    review(server, STEPS)
    assert authors(server) == ["files"]
    assert note(server).startswith("The policy stays.")


def test_a_harmful_change_is_undone_and_the_operators_limits_stay(site):
    server = ReplayedServer(site("easy"))
    easy, limits = server.policy.queue, (Limit(running=500),)
    server.play(WEEK)
    switch(server, "fcfs", "autopilot")
    server.set_policy(replace(server.policy, limits=limits), "ana", "")
    server.play(DAY)
    review(server, STEPS)
    assert "too little has run" in note(server)
    server.play(2 * WEEK)
    review(server, STEPS)
    assert (server.policy.queue, server.policy.limits) == (easy, limits)
    assert server.policies()[-1].reason.startswith("Version 2 was undone")
    server.play(WEEK)
    review(server, STEPS)
    assert authors(server) == ["files", "autopilot", "ana", "autopilot"]


def test_a_good_change_stays_though_more_load_lowers_the_recorded_score(site):
    calm = logs.jobs(1000, load=0.35)
    rush = [(calm[-1][0] + at, *rest) for at, *rest in logs.jobs(3000, load=1.2, seed=2)]
    workload = site("fcfs", calm + rush)
    server = ReplayedServer(workload)
    server.play(calm[-1][0])
    before, changed = score(workload, server.history()), server.now()
    switch(server, "easy", "autopilot")
    server.play(2 * WEEK)
    assert score(workload, server.history(changed)) < before
    review(server, STEPS)
    assert authors(server) == ["files", "autopilot"]
    assert note(server).startswith("Version 2 is on trial: replayed")


def test_an_operators_queue_ends_the_trial_and_stays_for_four_weeks(site):
    server = ReplayedServer(site("fcfs"))
    server.play(WEEK)
    switch(server, "easy", "autopilot")
    review(server, STEPS)
    switch(server, "fcfs", "ana")
    for _ in range(4):
        review(server, STEPS)
        assert "The operator set the queue in version 3" in note(server)
        server.play(WEEK)
    assert authors(server)[-1] == "ana"
    review(server, STEPS)
    assert "The operator" not in note(server)


def test_a_queue_that_the_operator_took_back_is_not_set_again(site):
    server = ReplayedServer(site("fcfs"))
    before = server.policy
    situation, decision = next_advice(server)
    Autopilot(server).carry_out(situation, decision)
    server.set_policy(before, "ana", "")
    later = replace(situation, now=server.now() + 5 * WEEK, versions=server.policies())
    again = decisions.decide(later)
    assert again.queue is None
    assert "given up before" in again.note


def test_a_decision_is_dropped_if_the_policy_changed_while_it_was_made(site):
    server = ReplayedServer(site("fcfs", logs.jobs(10)))
    pilot = Autopilot(server)
    situation = pilot.situation(pilot.history(server.now()))
    switch(server, "conservative", "ana")
    pilot.carry_out(situation, Decision("", DAY, with_preset(server.policy, "easy").queue))
    assert authors(server) == ["files", "ana"]
    assert pilot.is_due()


def test_a_restart_keeps_the_date_of_the_next_review(site):
    server = ReplayedServer(site("easy", logs.jobs(10)))
    review(server, STEPS)
    server.play(23 * HOUR)
    assert not Autopilot(server).is_due()
    server.play(HOUR)
    assert Autopilot(server).is_due()


def test_a_long_history_is_cut_to_its_latest_attempts(site):
    server = ReplayedServer(site("easy", logs.jobs(500)))
    server.play(2 * DAY)
    history, since = recent(server, server.now(), WEEK, 50)
    assert 50 < len(history) < 50 + logs.CORES
    assert history.start.min() == since > server.now() - DAY
    assert history.end.max() == server.now()


def first_note(server):
    async def flight():
        async with asyncio.timeout(300), autopilot(server):
            while not server.recall("autopilot"):
                await asyncio.sleep(0.05)

    asyncio.run(flight())
    return note(server)


def with_term(site, tmp_path, body):
    (tmp_path / "terms.py").write_text(f"import os\ndef own(history):\n    {body}\n")
    text = "policy: {score: {functions: {own: 'terms.py:own'}}}"
    server = ReplayedServer(site("easy", logs.jobs(100), text))
    server.play(DAY)
    return server


def test_a_review_runs_in_a_process_of_low_priority_with_the_sites_own_terms(site, tmp_path):
    seen = tmp_path / "seen"
    body = f"print('noise'); os.system(f'echo {{os.getpid()}} $(nice) > {seen}'); return 1"
    server = with_term(site, tmp_path, body)
    server.policy.scoring.functions["own"](server.history())
    assert "too short to tell" in first_note(server)
    process, niceness = map(int, seen.read_text().split())
    assert niceness == min(os.nice(0) + 10, 19)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


@pytest.mark.parametrize(
    ("body", "cause"), [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "got signal 9")]
)
def test_a_review_that_fails_says_why_and_changes_nothing(site, tmp_path, body, cause):
    server = with_term(site, tmp_path, body)
    assert cause in first_note(server)
    assert authors(server) == ["files"]


def test_a_change_that_cannot_be_stored_is_not_remembered_as_made(site, monkeypatch):
    def full(*_):
        raise MoorageError("The disk is full.")

    server = ReplayedServer(site("fcfs", logs.jobs(10)))
    pilot, decision = Autopilot(server), Decision("", DAY, with_preset(server.policy, "easy").queue)
    monkeypatch.setattr(server, "set_policy", full)
    with pytest.raises(MoorageError):
        pilot.carry_out(pilot.situation(server.history()), decision)
    assert pilot.is_due()


def store_history(served, work, history):
    """Store a history as attempts of this work, of which the last has just ended."""
    shift = time.time() - history.end.max()
    times = (history.submit + shift, history.start + shift, history.end + shift)
    rows = zip(*times, history.count, history.time_limit, history.user.tolist(), strict=True)
    with closing(Store(served.home.store)) as store, store.transaction():
        for n, (submit, start, end, cores, limit, user) in enumerate(rows, 100):
            asked = {"request": Resources(int(cores) * MILLI), "time_limit": limit, "user": user}
            attempt = Attempt(id=n, work_id=work, kind=Kind.JOB, name=f"{work}:old[{n}]", **asked)
            record = Record(attempt=attempt, state=State.SUCCEEDED, submit=submit, eligible=submit)
            store.put_record(replace(record, start=start, end=end), end)


def test_a_real_server_tunes_itself_when_told_to_and_can_be_overruled(site, tmp_path, monkeypatch):
    monkeypatch.setattr("servers.PATIENCE", 300)  # A review gives way to all else on the machine.
    history = moorage.simulate(site("fcfs", logs.jobs())).history
    with Served(tmp_path, "--nodes", f"1x{logs.CORES}", "--policy", "fcfs") as served:
        work = served.wait(served.submit("true"))["id"]
        assert served.get("/v1/policy")["autopilot"] is None
        served.stop()
        store_history(served, work, history)
        served.arguments += ("--autopilot",)
        served.start()
        said = eventually(lambda: served.get("/v1/policy")["autopilot"], "a review")
        last = served.get("/v1/policy")["versions"][-1]
        assert (last["by"], last["reason"]) == ("autopilot", said)

        served.post("/v1/policy/rollback")
        served.kill()
        served.start()
        eventually(lambda: "The operator" in served.get("/v1/policy")["autopilot"], "a review")
        assert served.get("/v1/policy")["policy"]["preset"] == "fcfs"
