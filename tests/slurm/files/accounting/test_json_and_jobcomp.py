import json

import pytest

from sacct_exports import SUBMIT, facts, job, parsable

META = {"slurm": {"version": {"major": "24"}}}
LINE = (
    "JobId={id} UserId=ana(1001) GroupId=ana(1001) Name={name} JobState={state} Partition=batch"
    " TimeLimit=1440 StartTime=2025-06-13T08:10:15 EndTime=2025-06-13T09:10:45 NodeList=n[01,03]"
    " NodeCnt=2 ProcCnt=8 WorkDir=/my QOS=x/y ReservationName= Tres=cpu=8,mem=3G,node=2,gres/gpu=2"
    " Account=bio QOS=normal WcKey= Cluster=lab SubmitTime=2025-06-13T08:00:05"
    " EligibleTime=2025-06-13T08:00:15{more} DerivedExitCode=0:0 ExitCode=0:0 \n"
)


def logged(number=7, name="train", state="COMPLETED", more=""):
    return LINE.format(id=number, name=name, state=state, more=more).encode()


def as_json(new, task=None, state="COMPLETED", code=0, limit=1440):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0} if new else value

    held = [("cpu", "", 8), ("mem", "", 3072), ("node", "", 2), ("energy", "", -2 if new else None)]
    held += [("gres", "gpu", 2), ("gres", "gpu:a100", 2)]
    after = {"submission": 0, "eligible": 10, "start": 610, "end": 4240}
    times = {name: SUBMIT + seconds for name, seconds in after.items()}
    return {
        **{"account": "bio", "allocation_nodes": 2, "job_id": 7, "name": "train", "user": "ana"},
        **{"nodes": "n[01,03]", "partition": "batch", "qos": "normal", "steps": [{"nodes": {}}]},
        "array": {"job_id": 0 if task is None else 5, "task_id": number(task)},
        "het": {"job_id": 0, "job_offset": number(None)},
        "time": times | {"elapsed": 3630, "limit": number(limit)},
        "exit_code": {"return_code": number(code), "signal": {"id": number(None)}},
        "state": {"current": [state] if new else state},
        "tres": {"allocated": [{"type": t, "name": n or None, "count": c} for t, n, c in held]},
    }


def document(*jobs):
    return json.dumps({"jobs": jobs, "meta": META}, indent=1).encode()


@pytest.mark.parametrize("new", [False, True], ids=["22.05", "24.05"])
def test_json_says_what_the_table_says(read, new):
    jobs = [as_json(new), as_json(new, task=0, state="FAILED", code=3)]
    expected = facts(read(parsable(job(), job("5_0", State="FAILED", ExitCode="3:0"))).log)
    for content in (document(*jobs), json.dumps(jobs).encode(), b"".join(map(document, jobs))):
        assert facts(read(content).log) == expected


def test_json_without_a_limit_or_a_true_exit_code(read):
    log = read(document(as_json(False, state="FAILED", limit=None))).log
    assert str((log.state.at(0), log.exit_code.item(), log.time_limit.item())) == (
        "('failed', nan, nan)"
    )


def test_json_that_is_empty_cut_short_or_squeues(read, fault):
    assert len(read(document()).log) == 0
    assert "damaged or cut short" in fault(document(as_json(True))[:700])
    assert "not from `sacct --json`" in fault(document({"job_id": 1, "submit_time": 5}))


def test_jobcomp_says_what_the_table_says_in_the_order_of_submission(read):
    name = "a b=c\nJobState=x"
    lines = logged(12, more=" ArrayJobId=9 ArrayTaskId=10") + logged(7, name)
    lines += logged(11, more=" ArrayJobId=9 ArrayTaskId=2")
    lines += logged(8, state="PENDING", more=" HetJobId=8 HetJobOffset=0")
    rows = [job(7, JobName=name), job("8+0", State="REQUEUED"), job("9_2"), job("9_10")]
    assert facts(read(lines).log) == facts(read(parsable(*rows)).log)


def test_jobcomp_that_is_cut_short_or_too_old(fault):
    assert fault(logged() + logged()[:90]).startswith("a:2: this is not a whole line")
    assert "lacks the column Submit" in fault(logged().partition(b" ReservationName")[0])
