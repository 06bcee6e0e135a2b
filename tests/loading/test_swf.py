import math
import subprocess
import sys

import pytest


def row(number=1, submit=0, wait=5, runtime=60, allocated=2, requested=2, estimate=90, status=1):
    fields = [number, submit, wait, runtime, allocated, -1, -1, requested, estimate, -1, status, 7]
    return " ".join(map(str, fields + [-1] * 6)) + "\n"


def test_a_row_becomes_a_job(read):
    log = read("; MaxNodes: 4 (in two racks)\n; MaxProcs: 64\n" + row(42, submit=100)).log
    assert [c.at(0) for c in (log.kind, log.name, log.user)] == ["job", "42", "7"]
    assert [c[0] for c in (log.submit, log.eligible, log.start, log.end)] == [100, 100, 105, 165]
    assert [c[0] for c in (log.count, log.cpu, log.memory, log.time_limit)] == [2, 2000, 0, 90]
    assert log.cluster_cpu == 64_000


@pytest.mark.parametrize(
    ("header", "cores"), [("; MaxProcs: -1\n; MaxNodes: 4 (in two racks)\n", 4), ("", 2)]
)
def test_without_processors_the_machine_is_its_nodes_or_estimated(read, header, cores):
    assert read(header + row()).log.cluster_cpu == cores * 1000


def test_what_is_unknown_falls_back_on_what_happened(read):
    log = read(row(wait=-1, allocated=3, requested=-1, estimate=-1)).log
    assert (log.count[0], log.time_limit[0], log.runtime[0]) == (3, 60, 60)
    assert math.isnan(log.start[0])
    assert math.isnan(log.end[0])


def test_rows_stay_in_order_and_as_recorded_even_past_their_limit_or_the_machine(read):
    log = read("; MaxProcs: 4\n" + row(9, 50, runtime=200.5) + row(9, 10, requested=99)).log
    assert (log.submit.tolist(), log.runtime.tolist()) == ([50, 10], [200.5, 60])
    assert (log.count.tolist(), log.id.tolist()) == ([2, 99], [1, 2])


def test_the_status_gives_the_state(read):
    log = read("".join(row(status=status) for status in (1, 0, 5, -1))).log
    assert log.state.tolist() == ["succeeded", "failed", "cancelled", "succeeded"]


def test_a_dropped_row_is_counted_once_by_its_first_reason(read):
    rows = [row(submit=-1, runtime=0), row(runtime=0), row(runtime=-1), row(4)]
    workload = read("".join([*rows, row(allocated=0, requested=-1)]))
    assert workload.dropped == {"no submit time": 1, "no runtime": 2, "no processors": 1}
    assert workload.log.name.tolist() == ["4"]


def test_a_log_of_comments_alone_has_no_rows(read):
    assert len(read("; MaxProcs: 4\n").log) == 0


def test_a_pasted_prompt_is_skipped(read):
    assert len(read("[ana@login ~]$ cat jobs.swf\n; MaxProcs: 4\n" + row()).log) == 1


def test_each_malformed_row_is_named_by_its_line(faults):
    bad = ["1 2 3\n", row(), row(runtime="nan"), row(requested=2.5), row(submit=1e30)]
    assert [fault.splitlines()[0] for fault in faults("".join(bad))] == [
        "a:1: this row has 3 fields, and a row of an SWF log has 18.",
        'a:3: field 4 is "nan", which is not a number.',
        'a:4: field 8, the requested number of processors, is "2.5", which is not a whole number.',
        'a:5: field 2, the submit time, is "1e+30", which is out of range.',
    ]


def test_a_size_that_is_not_a_number_is_refused(fault):
    assert fault("; MaxProcs: 1,024\n" + row()).startswith('a:1: MaxProcs is "1,024"')


def test_a_flood_of_errors_is_counted(faults):
    assert faults("; MaxProcs: 4\n" + "1 2\n" * 1500)[-1] == "And 1,300 more."


def test_logs_are_joined_with_their_ids_apart(read):
    workload = read("; MaxProcs: 4\n" + row(1) + row(2), "; MaxProcs: 8\n" + row(1) + row(3, -1))
    assert workload.log.name.tolist() == ["1", "2", "1"]
    assert (workload.log.id.tolist(), workload.log.cluster_cpu) == ([1, 2, 3], 8000)
    assert workload.dropped == {"no submit time": 1}


def test_a_log_does_not_pay_for_the_readers_of_workload_files():
    script = (
        "import sys; from moorage.loading.readers import load;"
        "load(['-'], nodes='2', preset='fcfs');"
        "print({'pydantic', 'yaml'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], input=row(), text=True) == "set()\n"
    )
