"""What a replay leaves out of a site's files, and that could change its answer, is named."""

from pathlib import Path

import moorage
from moorage.loading.readers import scenarios
from sacct_exports import job, parsable, ran

CONF = """\
NodeName=c1 CPUs=8 Gres=gpu:2
NodeName=m1 CPUs=8 Gres=gpu:2
PartitionName=batch Nodes=c1 Default=YES MaxTime=7-0
PartitionName=bigmem Nodes=m1
"""
NEVER = {"Elapsed": "00:00:00", "AllocTRES": "", "NodeList": "None assigned"}


def test_a_changed_line_of_a_partition_changes_only_that_and_a_lower_limit_is_named(read):
    long = ran(1, "2025-03-01T00:00:01", "2025-03-04T00:00:01", Timelimit="4-00:00:00")
    read(parsable(long), CONF)
    Path("line.conf").write_text("PartitionName=batch MaxTime=1-0\n")
    base, changed = scenarios(["a", "b"], ["line.conf"])
    found = {name: (p.nodes, p.time_limit) for name, p in changed.cluster.partitions.items()}
    assert found == {"batch": (("c1",), 86_400), "bigmem": (("m1",), None)}
    assert "lets 1 job run past it" in moorage.simulate(changed).assumptions[0]
    assert "MaxTime" not in " ".join(base.assumptions + moorage.score(changed).assumptions)


def test_a_replay_without_the_logs_partitions_says_so(read):
    workload = read(parsable(job(1), job(2, Partition="bigmem")), nodes="2x8")
    assert 'jobs of "batch", "bigmem" on any node' in " ".join(workload.assumed())


def test_a_log_with_several_types_of_gpu_says_that_they_are_merged(read):
    jobs = (job(n, AllocTRES=f"cpu=1,gres/gpu:{t}=1") for n, t in enumerate(("a100", "t4"), 1))
    workload = read(parsable(*jobs))
    assert "types of GPU (a100, t4) count as one" in " ".join(workload.assumed())
    assert "types" not in " ".join(workload.assumed(as_recorded=True))


def test_flags_and_states_that_bear_on_waits_are_named(read):
    conf = "NodeName=a\nPartitionName=p Nodes=a State=DOWN ExclusiveTopo=YES\n"
    qos = "Name|Priority|Flags|MinPrioThres\nlow|0|NoReserve,OverPartQOS,DenyOnLimit|100\n"
    assert read(conf, qos).policy.slurm.ignored == (
        "ExclusiveTopo",
        "a partition's State=DOWN",
        "MinPrioThreshold",
        "the QOS flag NoReserve",
        "the QOS flag OverPartQOS",
    )


def test_long_waits_that_ended_in_no_start_are_named(read):
    gave_up = job(2, State="CANCELLED by 1", Start="None", End="2025-06-17T08:00:15", **NEVER)
    later = ran(3, "2025-06-18T00:00:01", "2025-06-18T01:00:01")
    message = " ".join(moorage.score(read(parsable(job(1), gave_up, later))).assumptions)
    assert "1 job that never started, after 4d in the queue" in message


def test_a_state_of_a_later_release_costs_only_its_row(read):
    rows = (job(n, State=s) for n, s in enumerate(("COMPLETED", "HIBERNATING", "EXPEDITING"), 1))
    workload = read(parsable(*rows))
    assert workload.log.name.tolist() == ["1"]
    assert workload.dropped == {"unknown state HIBERNATING": 1, "still waiting": 1}
