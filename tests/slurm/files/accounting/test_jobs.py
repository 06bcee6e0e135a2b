import io
import math

import pytest

import moorage
from moorage.history.csv_file import write_history
from sacct_exports import facts, job, parsable, ran

GI, MI = 2**30, 2**20
NO_TRES = ("AllocTRES", "ReqTRES")
NEVER = {"Elapsed": "00:00:00", "AllocTRES": "", "NodeList": "None assigned"}


@pytest.fixture
def one(read):
    return lambda **cells: read(parsable(job(**cells))).log


def test_rows_that_are_no_whole_run_are_counted_by_reason(read):
    rows = [
        job(1, End="2025-06-13T08:10:15", Elapsed="00:00:00"),
        job(2, State="RUNNING", End="Unknown"),
        job("3_[0,3%2]", State="PENDING", Start="Unknown", End="Unknown", **NEVER),
        job(4, State="CANCELLED by 1002", Start="None", **NEVER),
        job(5, State="CANCELLED", Start="2025-06-13T09:10:45", **NEVER),
        job(6, NCPUS="0", AllocTRES="", ReqTRES=""),
        job(7, Submit="Unknown", Eligible="Unknown"),
        job(8, End="Unknown", Elapsed="INVALID"),
    ]
    workload = read(parsable(*rows))
    assert (workload.log.name.tolist(), workload.log.runtime.tolist()) == (["1", "2"], [0, 3630])
    assert workload.log.running.tolist() == [False, True]
    once = ("still waiting", "no processors", "no submit time", "no runtime")
    assert workload.dropped == {"never started": 2, **dict.fromkeys(once, 1)}


def test_a_requeued_job_is_one_job_and_a_wrapped_number_is_another(read):
    rows = [
        ran(13, "2025-01-01T10:00:07", "2025-01-01T10:05:00", State="NODE_FAIL"),
        ran("14+0", "2025-01-01T10:00:07", "2025-01-01T10:05:00"),
        ran(13, "2025-01-01T10:06:07", "2025-01-01T10:09:00", State="REQUEUED"),
        ran(13, "2025-01-01T10:10:07", "2025-01-01T10:15:00"),
        ran(13, "2025-02-01T10:00:07", "2025-02-01T10:05:00"),
    ]
    log = read(parsable(*rows)).log
    assert (log.id.tolist(), log.attempt.tolist()) == ([1, 3, 1, 1, 2], [1, 1, 2, 3, 1])
    assert log.state.tolist()[:3] == ["lost", "succeeded", "cancelled"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"AllocTRES": "cpu=8,gres/gpu:a100=2,gres/gpu=2"}, {"gpu": 2}),
        ({"AllocTRES": "cpu=8,gres/gpu:a100=2,gres/gpu:t4=1,gres/mps=50"}, {"gpu": 3, "mps": 50}),
        ({"AllocTRES": "billing=9,cpu=8,energy=5,gres/gpumem=1M,license/x=1,gres/tmp=9G"}, {}),
        ({"without": ["AllocTRES"], "ReqTRES": "cpu=8,gres/gpu=4"}, {"gpu": 4}),
        ({"without": NO_TRES, "ReqGRES": "gpu:tesla:2,mic"}, {"gpu": 2, "mic": 1}),
        ({"without": NO_TRES, "ReqGRES": "PER_NODE:gpu:2"}, {"gpu": 4}),
        ({"without": NO_TRES, "AllocGRES": "7696487:3,craynetwork:0"}, {"gpu": 3}),
    ],
)
def test_generic_resources_are_totals_counted_once(one, cells, expected):
    assert {name: held[0] / 1000 for name, held in one(**cells).resources.items()} == expected


@pytest.mark.parametrize(
    ("text", "total"),
    [
        *(("2800Mc", 8 * 2800 * MI), ("31000Mn", 2 * 31_000 * MI), ("1.50G", 1.5 * GI)),
        *(("2147486648Mn", 8 * 3000 * MI), ("0?", 0), ("0n", 0), ("", 0)),
    ],
)
def test_requested_memory(one, text, total):
    assert one(without=NO_TRES, ReqMem=text).memory[0] == total


@pytest.mark.parametrize(
    ("cells", "cores", "count"),
    [
        ({"NCPUS": "2K", "NNodes": "64"}, 2048, 64),
        ({"NodeList": "r[1-2]n[1-2]"}, 8, 4),
        ({"NodeList": "n[1-3,+"}, 8, 8),
        ({"NodeList": "n[1-999999]x[1-999999]"}, 8, 8),
    ],
)
def test_members_are_nodes_if_those_are_known(one, cells, cores, count):
    log = one(without=NO_TRES, **cells)
    assert (log.cpu[0], log.count[0]) == (cores * 1000, count)


@pytest.mark.parametrize(
    ("column", "text", "seconds"),
    [
        *(("Timelimit", "10:30", 630), ("Timelimit", "2-12", 216_000), ("TimelimitRaw", "5", 300)),
        *(("Timelimit", word, math.nan) for word in ("UNLIMITED", "Partition_Limit", "")),
    ],
)
def test_time_limits(one, column, text, seconds):
    assert one(**{column: text}).time_limit[0] == pytest.approx(seconds, nan_ok=True)


@pytest.mark.parametrize(("text", "code"), [("3:0", 3), ("0:9", 137)])
def test_exit_codes(one, text, code):
    assert one(State="FAILED", ExitCode=text).exit_code[0] == code


def test_the_least_columns_are_replayed_and_each_guess_is_said(read):
    rows = [{k: job(n)[k] for k in ("Submit", "Start", "End", "NCPUS")} for n in (1, 2)]
    workload = read(parsable(*rows), nodes="1x8")
    assert workload.log.time_limit.tolist() == [3630, 3630]
    message = " ".join(workload.assumptions)
    assert all(f"no {name} column" in message for name in ("Timelimit", "User", "Eligible"))
    assert moorage.simulate(workload).metrics.max_wait == 3630


def test_of_several_clusters_the_busiest_is_read(read):
    rows = [job(1, Cluster="old"), job(1, Cluster="new"), job(2, Cluster="new")]
    workload = read(parsable(*rows))
    assert (len(workload.log), workload.dropped) == (2, {"on another cluster": 1})
    assert "only cluster new is read" in workload.assumptions[0]
    apart = read(parsable(rows[0]), parsable(*rows[1:]))
    assert len(apart.log) == 3
    assert "clusters new, old are taken as one" in apart.assumptions[0]


def test_a_run_in_two_exports_counts_once(read):
    first, second = parsable(job(1), job(2)), parsable(job(2), job(3))
    for workload in (read(first, second), read(first + second)):
        assert workload.log.name.tolist() == ["1", "2", "3"]
        assert workload.dropped == {"listed twice": 1}


def test_the_widest_job_fits_the_estimate_though_its_nodes_hold_unequal_shares(read):
    workload = read(parsable(job(AllocTRES="cpu=10,node=3")))
    assert moorage.simulate(workload).metrics.core_seconds == pytest.approx(36_300, rel=1e-3)


def test_our_own_history_keeps_it_all(read):
    log = read(parsable(job(1, JobName="=cmd, x"), job("2_1"))).log
    stream = io.StringIO()
    write_history(log, stream)
    again = read(stream.getvalue().encode()).log
    assert (facts(again), again.cluster_cpu) == (facts(log), 16_000)
