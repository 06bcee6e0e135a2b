"""`serve --on slurm`."""

import asyncio
import time
from contextlib import closing
from dataclasses import replace

import pytest

from command import QuickShell
from moorage.cli.history_commands import to_serve
from moorage.model.queue_policy import WEEK, PriorityWeights
from moorage.server.autopilot import Autopilot, Decision
from moorage.server.slurm.steering import Steering
from moorage.server.slurm.view import SlurmPolicies, SlurmView
from moorage.server.slurm.watcher import Watcher
from moorage.server.store.store import Store
from moorage.slurm import site_factors as factors
from moorage.slurm.commands import PermissionDeniedError, SlurmError
from moorage.slurm.fetch import SiteExport
from moorage.slurm.jobs import FinishedJobs
from moorage.slurm.ordering import fit_to_site
from moorage.slurm.site_factors import (
    UnsafeToSteerError,
    check_steerable,
    passed_thresholds,
    rate_limit,
)
from servers import RefusedError, Served, User, eventually

HEAVY, NEWCOMER = "daemon", "games"
ODD_NAME = 'it\'s "mine"|\n<b>$(id)'


class Watching(Served):
    def __init__(self, folder, *flags):
        super().__init__(folder, "--on", "slurm", *flags)

    def __exit__(self, *_exception):
        if self.process.poll() is None:
            assert self.stop() == 0, self.said
        assert "Traceback" not in self.said, self.said


def whole(slurm, *options, user=HEAVY):
    """A job that takes all the cores."""
    return slurm.submit("-n16", "-t10", *options, user=user)


def too_wide(slurm, *options):
    """A job whose partition has shrunk since. Slurm 24.11 would refuse it from the start."""
    slurm.run("scontrol", "update", "partition=short", "nodes=ALL")
    try:
        return whole(slurm, "--partition=short", *options)
    finally:
        slurm.run("scontrol", "update", "partition=short", "nodes=n1")


def running(slurm):
    return eventually(lambda: slurm.queue("%i", "--states=RUNNING"), "a start")


def site_factors(slurm):
    lines = slurm.run("sprio", "--noheader", "--format=%i %S").splitlines()
    return {job: int(factor) for job, factor in map(str.split, lines)}


def order(slurm):
    return slurm.queue("%F", "--states=PENDING", "--sort=-p,i")


@pytest.fixture(scope="module")
def slurm(slurm_of_the_session):
    """Not cleared between these tests, since each start takes Slurm a second."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in slurm_of_the_session.env.items():
            patch.setenv(name, value)
        yield slurm_of_the_session
    slurm_of_the_session.clear()


@pytest.fixture
def backlog(slurm):
    """Of a heavy user, one job that runs and three that wait; then a newcomer's narrow first."""
    jobs = slurm.queue("%i", "--states=RUNNING", f"--user={HEAVY}")
    if others := set(slurm.queue("%F")) - set(jobs):
        slurm.run("scancel", *others, check=False)
    eventually(lambda: slurm.queue() == jobs, "the others to go")
    jobs = jobs or [whole(slurm)]
    assert running(slurm) == jobs
    jobs += [whole(slurm) for _ in range(3)]
    jobs.append(slurm.submit("-n1", "-t20", "-J", ODD_NAME, user=NEWCOMER))
    eventually(lambda: len(site_factors(slurm)) == 4, "all to be in line")
    return jobs


@pytest.fixture(scope="module")
def exported(slurm):
    return to_serve([], None)


@pytest.fixture
def cycle(exported, tmp_path, monkeypatch):
    """Makes one steering cycle, and gives the jobs that were sent a factor."""
    export, site, wanted = exported
    sent, send = [], factors.set_factors
    monkeypatch.setattr(factors, "set_factors", lambda new: (sent.extend(new), send(new)))
    with closing(Store(tmp_path / "store")) as store:
        files = fit_to_site(wanted, site.policy)
        policies = SlurmPolicies(store, site.cluster, files, site.policy, time.time())
        finished, steering = FinishedJobs(export, WEEK), Steering(store, "lab")
        watcher = Watcher(
            site.cluster, lambda: policies.policy, finished, steering, steers=True, say=print
        )

        def cycle():
            sent.clear()
            asyncio.run(watcher.cycle())
            return sorted(sent, key=lambda job: tuple(map(int, job.split("+"))))

        cycle.release = lambda: asyncio.run(watcher.steering.release())
        cycle.watcher, cycle.store = watcher, store
        cycle.view = SlurmView(watcher, policies, store)
        yield cycle


def test_watching_changes_nothing_and_says_what_it_would(slurm, backlog, tmp_path):
    first, second, *_, newcomer = backlog
    with Watching(tmp_path, "--web", "0") as server:
        shell = QuickShell(tmp_path)
        status = shell.moorage("status", "--home", "home").stdout
        assert "--steer would move 1 of the 4 jobs" in " ".join(status.split())
        assert "16 of 16 cores" in status
        assert server.item(newcomer)["name"] == ODD_NAME
        eventually(lambda: server.item(newcomer)["reason_code"] == "priority", "Slurm's reason")
        why = server.item(newcomer, "/why")["details"]
        assert "Slurm has it in place 4 of 4, and the policy in place 1." in why
        assert b"moorage_slurm_jobs_out_of_order 1.0" in server.get("/metrics")
        with pytest.raises(RefusedError, match="Use scancel"):
            server.order(first, "cancel")
        assert not any(site_factors(slurm).values())
        slurm.run("scancel", first)
        assert running(slurm) == [second]
        server.reaches(first, "cancelled")
        assert shell.json("score", "--home", "home")["jobs"] >= 1
        assert server.get(f"/v1/work/{first}/wait")["reference"] == first
        eventually(lambda: f",{second},".encode() in server.get("/v1/history"), "a running job")
        assert f",{second},".encode() not in server.get("/v1/history?running=0")


def test_steered_a_newcomer_starts_ahead_of_the_backlog(slurm, backlog, tmp_path):
    first, *rest, newcomer = backlog
    with Watching(tmp_path, "--steer", "--autopilot") as server:
        assert order(slurm) == [newcomer, *rest]
        slurm.run("scancel", first)
        assert running(slurm) == [newcomer]
        eventually(lambda: server.get("/v1/policy")["autopilot"], "a review")
        later = whole(slurm, user="man")
        server.post("/v1/policy", {"preset": "fcfs"})
        eventually(lambda: site_factors(slurm).get(later), "the next cycle")
        eventually(lambda: order(slurm) == [*rest, later], "the new policy's order")
    assert site_factors(slurm) == dict.fromkeys([*rest, later], 0)


def test_the_autopilots_order_reaches_slurm_and_can_be_taken_back(slurm, backlog, cycle):
    first, *rest, newcomer = backlog
    cycle()
    pilot, queue = Autopilot(cycle.view), cycle.view.policy.queue
    situation = pilot.situation(pilot.history(time.time()))
    assert first in situation.history.name.tolist()
    pilot.carry_out(situation, Decision("By age.", WEEK, replace(queue, order=PriorityWeights())))
    assert cycle() == [newcomer]
    assert order(slurm) == [*rest, newcomer]
    cycle.view.roll_back(None, "root")
    assert cycle() == [newcomer]
    assert order(slurm) == [newcomer, *rest]


def test_it_outlasts_the_controller_and_slurm_outlasts_it(slurm, backlog, tmp_path):
    first, *rest, newcomer = backlog
    with Watching(tmp_path, "--steer") as server:
        slurm.configure(MessageTimeout=1)  # Or each command keeps trying for ten seconds.
        with slurm.controller_down():
            eventually(lambda: server.get("/v1/work")["warnings"], "the warning")
            slurm.configure()
        eventually(lambda: "Following the queue again" in server.said, "the next cycle")
        server.kill()
    slurm.run("scancel", first)
    assert running(slurm) == [newcomer]
    with Watching(tmp_path):
        assert site_factors(slurm) == dict.fromkeys(rest, 0)


def test_a_cycle_makes_four_calls_at_most_and_sends_only_what_changed(slurm, backlog, cycle):
    before = len(slurm.calls())
    assert cycle() == backlog[1:]
    assert cycle() == []
    later = whole(slurm, user="man")
    eventually(lambda: later in site_factors(slurm), "it to be in line")
    assert cycle() == [later]
    looking = ["squeue", "sinfo", "sprio"]
    assert slurm.calls()[before:] == [*looking, "scontrol", *looking, *looking, "scontrol"]


def test_holds_and_the_factors_of_others_stay(slurm, backlog, cycle):
    _, held, favored, held_later, newcomer = backlog
    slurm.run("scontrol", "hold", held)
    slurm.run("scontrol", "update", f"JobId={favored}", "SiteFactor=7")
    assert cycle() == [held_later, newcomer]
    slurm.run("scontrol", "hold", held_later, user=HEAVY)
    assert cycle() == []
    cycle.release()
    assert {f"{held} JobHeldAdmin", f"{held_later} JobHeldUser"} <= set(slurm.queue("%i %r"))
    slurm.run("scontrol", "release", held_later)
    eventually(lambda: held_later in site_factors(slurm), "its return to the line")
    assert site_factors(slurm) == {favored: 7, held_later: 0, newcomer: 0}


def test_an_operator_can_put_a_job_first(slurm, backlog, cycle):
    _, other, urgent, pinned, newcomer = backlog
    cycle()
    slurm.run("scontrol", "update", f"JobId={pinned}", "Priority=4000000000")
    slurm.run("scontrol", "update", f"JobId={urgent}", "Nice=-1")
    assert len(cycle()) == 1
    assert cycle() == []
    assert order(slurm) == [pinned, urgent, newcomer, other]


def test_no_odd_job_is_left_out_or_upsets_a_cycle(slurm, backlog, cycle):
    modest = whole(slurm, f"--nice={factors.LARGEST}")
    fits_the_second = slurm.submit("-n16", "-t5", "--partition=short,batch", user="man")
    odd = too_wide(slurm)
    eventually(lambda: f"{odd} PartitionConfig" in slurm.queue("%i %r"), "Slurm's verdict")
    assert cycle() == [*backlog[1:], modest, fits_the_second]
    assert [cycle() for _ in range(3)][-1] == []
    first, *_, last = (job for job in order(slurm) if job != odd)
    assert (first, last) == (fits_the_second, modest)
    cycle.release()
    assert not any(site_factors(slurm).values())


def test_arrays_and_heterogeneous_jobs_are_steered_and_let_go(slurm, backlog, cycle):
    array = whole(slurm, "--array=1-50", user="man")
    mixed = slurm.submit("-n8", "-t9", ":", "-n8", "-t9", user="lp")
    slurm.run("scontrol", "update", f"JobId={array}_7", "Comment=now a record of its own")
    eventually(lambda: len(site_factors(slurm)) == 8, "all to be in line")
    assert cycle() == [*backlog[1:], array, f"{mixed}+0", f"{mixed}+1"]
    assert order(slurm)[-3:] == backlog[1:4]
    assert all(site_factors(slurm).values())
    assert cycle() == []
    cycle.release()
    assert not any(site_factors(slurm).values())


def test_a_job_that_has_gone_or_is_refused_does_not_stop_the_rest(slurm, backlog):
    slurm.run("scancel", backlog[1])
    odd = [too_wide(slurm), too_wide(slurm, "--array=1-3")]
    slurm.run("scontrol", "update", f"JobId={odd[1]}_2", "Comment=apart", check=False)
    for refused in ("999999", backlog[1], *odd):
        factors.set_factors({refused: 1, backlog[2]: 5})
    assert site_factors(slurm)[backlog[2]] == 5


@pytest.fixture
def private(slurm):
    slurm.configure(PrivateData="jobs")
    slurm.run("scontrol", "reconfigure")
    yield
    slurm.configure()
    slurm.run("scontrol", "reconfigure")


def test_jobs_that_slurm_hides_stay_hidden(slurm, backlog, private, monkeypatch):
    folder = slurm.new_folder()
    folder.chmod(0o755)
    with Watching(folder, "--steer") as server:
        assert server.get("/v1/work")["total"] == len(backlog)
        assert order(slurm)[0] == backlog[-1]
        user = User(server, NEWCOMER)
        for path in ("/v1/work", f"/v1/work/{backlog[0]}/why", "/v1/history", "/metrics"):
            with pytest.raises(RefusedError, match=r"403: .*PrivateData=jobs"):
                user.get(path)
    slurm.become(NEWCOMER, folder, monkeypatch)
    with pytest.raises(PermissionDeniedError, match="With PrivateData=jobs"):
        SiteExport.take()


def test_it_takes_an_operator_and_says_so(slurm, backlog, cycle, tmp_path, monkeypatch):
    slurm.become("mail", tmp_path, monkeypatch)
    with pytest.raises(PermissionDeniedError, match="an operator of Slurm, and mail is none"):
        check_steerable(SiteExport.take())
    with pytest.raises(PermissionDeniedError, match="needs a right"):
        cycle()
    with slurm.operator("mail"):
        check_steerable(SiteExport.take())
        cycle()
        assert order(slurm)[0] == backlog[-1]


def test_steering_names_the_setting_that_it_needs(slurm):
    basic = SiteExport.of(
        SiteExport.take().printed.replace("priority/multifactor", "priority/basic")
    )
    with pytest.raises(SlurmError, match="needs PriorityType=priority/multifactor"):
        check_steerable(basic)


def test_steering_is_refused_or_stops_where_it_would_preempt(slurm, backlog, cycle, tmp_path):
    with slurm.configured(PreemptType="preempt/qos", PreemptMode="CANCEL"):
        check_steerable(SiteExport.take())
        assert cycle() == backlog[1:]
        slurm.run("sacctmgr", "-i", "add", "qos", "cutthroat", "PreemptMode=within,cancel")
        try:
            serve = ("serve", "--on", "slurm", "--steer", "--home", "home")
            message = QuickShell(tmp_path).moorage(*serve, status=3).stderr
            assert "QOS cutthroat has PreemptMode" in " ".join(message.split())
            asyncio.run(cycle.watcher.check_steering())
            cycle()
            assert not any(site_factors(slurm).values())
            assert "Steering has stopped" in cycle.view.warnings[0]
        finally:
            slurm.run("sacctmgr", "-i", "delete", "qos", "cutthroat")
    assert running(slurm) == backlog[:1]


def test_steering_is_refused_where_the_whole_cluster_preempts_by_priority(slurm):
    preempting = slurm.configured(PreemptType="preempt/qos", PreemptMode="CANCEL,WITHIN")
    with preempting, pytest.raises(UnsafeToSteerError, match="the cluster has PreemptMode"):
        check_steerable(SiteExport.take())


def test_thresholds_that_steered_jobs_pass_are_named(slurm):
    assert not passed_thresholds(SiteExport.take())
    slurm.run("sacctmgr", "-i", "add", "qos", "humble", "MinPrioThresh=500")
    try:
        with slurm.configured(SchedulerParameters="bf_min_prio_reserve=100"):
            passed = passed_thresholds(SiteExport.take())
    finally:
        slurm.run("sacctmgr", "-i", "delete", "qos", "humble")
    assert passed == "bf_min_prio_reserve and the MinPrioThreshold of QOS humble"


def test_under_a_rate_limit_the_front_goes_first(slurm, backlog, cycle, tmp_path, monkeypatch):
    _, *heavy, newcomer = backlog
    limited = slurm.configured(SlurmctldParameters="rl_enable,rl_bucket_size=12,rl_refill_rate=12")
    with slurm.operator("mail"), limited:
        assert rate_limit(SiteExport.take()) is None
        slurm.become("mail", tmp_path, monkeypatch)
        steering = cycle.watcher.steering = Steering(
            cycle.store, "lab", rate_limit(SiteExport.take())
        )
        assert cycle() == [heavy[0], newcomer]
        assert steering.pause == 1
        assert cycle() == heavy[1:]
        assert cycle() == []
        assert order(slurm) == [newcomer, *heavy]
        cycle.watcher.steers = False
        assert cycle() == heavy[1:]
        assert cycle.release() == 2
        assert not any(site_factors(slurm).values())


def test_jobs_that_only_slurmdbd_hides_stay_hidden(slurm, backlog, monkeypatch):
    folder = slurm.new_folder()
    folder.chmod(0o755)
    with slurm.accounting_configured(PrivateData="jobs"):
        with Watching(folder) as server, pytest.raises(RefusedError, match="403"):
            User(server, NEWCOMER).get("/v1/history")
        slurm.become(NEWCOMER, folder, monkeypatch)
        with pytest.raises(PermissionDeniedError, match=r"With PrivateData=jobs in slurmdbd\.conf"):
            SiteExport.take()
