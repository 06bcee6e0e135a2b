"""Numbers, node sizes and relative limits, as Slurm's own parser has them."""

import pytest

from moorage.model.queue_policy import Limit

MIB = 2**20
MULTIFACTOR = "PriorityType=priority/multifactor\n"


@pytest.mark.parametrize(
    ("lines", "cores"),
    [
        ("NodeName=a CPUs=96 Sockets=2 CoresPerSocket=24 ThreadsPerCore=2 Procs=48", 96),
        ("NodeName=DEFAULT CPUs=2\nNodeName=a Procs=8", 2),
        ("NodeName=a Procs=8", 8),
        ("NodeName=a Boards=2 Sockets=4 CoresPerSocket=8", 32),
        ("NodeName=a Boards=2 SocketsPerBoard=4 CoresPerSocket=8", 64),
        ("NodeName=a Boards=2 Sockets=6 SocketsPerBoard=1 CoresPerSocket=8", 16),
        ("NodeName=a Boards=2 CoresPerSocket=8", 16),
        ("NodeName=a CPUs=16 Sockets=2 CoresPerSocket=8 ThreadsPerCore=2", 16),
        ("NodeName=a CPUs=32 CoresPerSocket=8 ThreadsPerCore=2", 32),
        ("NodeName=a CPUs=0x10", 16),
        ("NodeName=a CPUs=010", 8),
    ],
)
def test_a_node_has_the_cpus_that_slurm_gives_it(read, lines, cores):
    workload = read(lines)
    assert workload.cluster.total("cpu") == cores * 1000
    assert not workload.assumed(as_recorded=True)


def test_cpus_that_match_no_layout_are_recounted_and_named(read):
    workload = read("NodeName=a CPUs=12 Sockets=2 CoresPerSocket=8")
    assert workload.cluster.total("cpu") == 16_000
    assert "The CPUs of a match neither" in workload.assumed(as_recorded=True)[0]


@pytest.mark.parametrize(
    ("text", "weight"), [("10k", 10_240), ("1K", 1024), ("0x10", 16), ("010", 8), ("+7", 7)]
)
def test_a_whole_number_may_have_a_base_or_a_k(read, text, weight):
    assert read(f"{MULTIFACTOR}PriorityWeightQOS={text}").policy.queue.order.qos == weight


def test_memory_with_a_k_is_thousands_of_megabytes(read):
    (node,) = read("NodeName=a RealMemory=64k Gres=nic:2kb,gpu:a100:1Kib").cluster.nodes
    assert node.capacity.memory == 65_536 * MIB
    assert dict(node.capacity.others) == {"gpu": 1_024_000, "nic": 2_000_000}


def test_the_weight_of_a_tres_may_be_a_fraction(read):
    line = "PriorityWeightTRES=CPU=1.5e3,Mem=.03,GRES/gpu=-2.6"
    assert read(MULTIFACTOR + line).policy.queue.order.resources == {"cpu": 1500, "gpu": -3}


@pytest.mark.parametrize(
    ("text", "price"), [("2.5e-4", 0.256), (".25G", 0.25), ("0.25GB", 0.25), ("1K", 1024)]
)
def test_memory_is_billed_by_the_megabyte_or_by_a_larger_unit(read, text, price):
    conf = f'NodeName=a\nPartitionName=p Nodes=a TRESBillingWeights="CPU=1,Mem={text}"'
    billing = read(MULTIFACTOR + conf).policy.queue.order.billing
    assert billing == {"cpu": 1, "memory": pytest.approx(price)}


def test_a_scheduler_parameter_is_decimal_and_ends_at_a_letter(read):
    scan = read("SchedulerParameters=bf_interval=060,bf_window=120m").policy.queue.scan
    assert (scan.interval, scan.window) == (60, 7200)


def test_the_old_priority_of_a_partition_overrides_both_new_ones(read):
    conf = "NodeName=a\nPartitionName=p Nodes=a PriorityTier=2 Priority=9 PriorityJobFactor=3"
    partition = read(conf).cluster.partitions["p"]
    assert (partition.tier, partition.factor) == (9, 9)


SITE = """
    AccountingStorageEnforce=limits
    NodeName=n[1-10] CPUs=101 RealMemory=1000
    PartitionName=all Nodes=ALL
    PartitionName=few Nodes=n[1-3] QOS=own
"""


def test_the_limits_of_a_relative_qos_are_percentages(read):
    qos = """
        Name|Priority|Flags|MaxTRESPU|MaxJobsPU
        half|0|DenyOnLimit,Relative|cpu=50,mem=10M|7
        own|0|Relative|cpu=50|
        wide|0|Relative|node=25|
    """
    assert read(SITE, qos).policy.limits == (
        Limit(qos="half", running=7, resources={"cpu": 505_000, "memory": 1000 * MIB}),
        Limit(partition="few", resources={"cpu": 151_000}),
        Limit(qos="wide", resources={"cpu": 202_000}),
    )


def test_a_relative_limit_of_an_unknown_total_is_named(read):
    workload = read("Name|Flags|MaxTRESPU\nhalf|Relative|cpu=50\n")
    assert not workload.policy.limits
    assert "a relative MaxTRESPU of cpu" in workload.assumptions[0]
