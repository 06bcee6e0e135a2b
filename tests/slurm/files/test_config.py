import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from moorage.model.cluster import Partition
from moorage.model.errors import InputError
from moorage.model.policy import STOCK_SLURM, with_preset
from moorage.model.queue_policy import Backfill, Multifactor, QueuePolicy, Scan
from moorage.model.resources import UNLIMITED, Resources
from moorage.slurm.config import lines_to_change, records

MIB = 2**20
CONF = """
# The site's own.
clustername = Harbor
SelectTypeParameters=CR_Core_Memory   # memory counts
DefMemPerCPU=1000
SchedulerParameters==bf_window=4320,bf_continue,\\
max_job_bf=1200,bf_max_job_user=20
PRIORITYTYPE=priority/multifactor
PriorityWeightAge=1000 PriorityWeightFairShare=5000
PriorityWeightTRES=CPU=10,GRES/gpu=300,License/x=5
PriorityFlags=ACCRUE_ALWAYS,DEPTH_OBLIVIOUS
PriorityDecayHalfLife=0-4
PriorityMaxAge=90
PreemptType=preempt/qos
TopologyPlugin=topology/none
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 RealMemory=8000
NodeName=DEFAULT ThreadsPerCore=2
NodeName=c[08-10] Feature=ib
nodename=g1 CPUs=12 CoresPerSocket=3 CoreSpecCount=1 MemSpecLimit=500 Features=ib,a100 \\
    Gres=gpu:a100:2,gpu:t4:1,nic,bw:no_consume:4G Reason="new \\# here"
NodeName=later State=FUTURE
NodeSet=fast Feature=a100
DownNodes=c08 State=DOWN
PartitionName=DEFAULT MaxTime=2-12 Default=YES
PartitionName=gpu Nodes=fast,c10,later PriorityTier=5 DefMemPerCPU=4000 MaxTime=UNLIMITED
PartitionName=batch Nodes=ALL PriorityJobFactor=3
PartitionName=closed Nodes= Default=NO
"""
SHOW_NODES = """\
NodeName=c08 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=0 CPUEfctv=14 CPUTot=16 CPULoad=5.80
   AvailableFeatures=(null)
   Gres=gpu:a100:4(S:0,1)
   OS=Linux 6.1.0 #1 SMP Tue Jan  1
   RealMemory=9000 AllocMem=0 Sockets=2 Boards=1
   State=IDLE+DRAIN ThreadsPerCore=2
   Reason=not RealMemory=1 [root@2026-01-01T00:00:00]

NodeName=x1 CPUAlloc=0 CPUTot=2 RealMemory=100 State=IDLE+POWERED_DOWN

"""
SHOW_PARTITIONS = """\
PartitionName=batch
   AllocNodes=ALL Default=YES QoS=N/A
   MaxNodes=UNLIMITED MaxTime=1-00:00:00
   Nodes=c08,x1
   PriorityJobFactor=1 PriorityTier=1 OverSubscribe=NO
   State=UP TotalCPUs=18 TotalNodes=2
   DefMemPerNode=UNLIMITED

"""
SHOW_CONFIG = """\
Configuration data as of 2026-01-01T00:00:00
OverTimeLimit           = 0 min
PriorityCalcPeriod      = 00:02:00
PriorityFlags           =
PriorityType            = priority/multifactor
PriorityWeightFairShare = 7
PriorityWeightTRES      = (null)
SchedulerParameters     = bf_interval=60
SelectTypeParameters    = CR_CORE_MEMORY
SlurmctldHost[0]        = localhost(127.0.0.1)

Slurmctld(primary) at localhost is UP
"""


def test_nodes_and_partitions(read):
    cluster = read(CONF).cluster
    assert [node.name for node in cluster.nodes] == ["c08", "c09", "c10", "g1"]
    assert cluster.nodes[0].capacity == Resources(16_000, 8000 * MIB)
    assert cluster.nodes[3].capacity == Resources(
        10_000, 7500 * MIB, (("gpu", 3000), ("nic", 1000))
    )
    assert cluster.nodes[3].tags == {"ib", "a100"}
    assert cluster.partitions == {
        "gpu": Partition(("g1", "c10"), None, False, 5, 1, 4000 * MIB),
        "batch": Partition(("c08", "c09", "c10", "g1"), 216_000, True, 1, 3, 1000 * MIB),
    }


def test_the_queue_and_what_is_left_out(read):
    workload = read(CONF)
    resources = {"cpu": 10, "gpu": 300}
    order = Multifactor(1000, 5000, resources=resources, max_age=5400, fair_tree=False)
    scan = Scan(window=259_200, jobs=1200, jobs_per_user=20)
    assert workload.policy.queue == replace(STOCK_SLURM, order=order, half_life=14_400, scan=scan)
    assert workload.policy.slurm.ignored == (
        "PreemptType",
        "bf_continue",
        "ACCRUE_ALWAYS",
        "DEPTH_OBLIVIOUS",
        "PriorityWeightTRES of License/x",
        "the Features that jobs ask for",
    )
    left_out, shares, types = workload.assumptions
    assert "all types of gpu (a100, t4) as one" in types
    assert "leaves out PreemptType, bf_continue" in left_out
    assert "every account has one share" in shares
    assert not workload.warnings


def test_what_slurms_model_assumes_is_not_said_of_another_queue(read):
    workload = read(CONF + "AccountingStorageEnforce=limits\n")
    *of_the_model, of_types, of_limits = workload.assumed()
    assert len(of_the_model) == 2
    easy = replace(workload, policy=with_preset(workload.policy, "easy"))
    assert easy.assumed() == (of_types, of_limits)
    assert not workload.assumed(as_recorded=True)


def test_an_exclusive_partition_is_named_as_slurm_26_spells_it(read):
    conf = "NodeName=n1\nPartitionName=all Nodes=n1 Exclusive=%s\n"
    assert read(conf % "USER").policy.slurm.ignored == ("Exclusive",)
    assert read(conf % "NO").policy.slurm.ignored == ()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_copy_from_windows_reads_the_same(read, encoding):
    copy, plain = read(CONF.replace("\n", "\r\n").encode(encoding)), read(CONF)
    assert (copy.cluster, copy.policy) == (plain.cluster, plain.policy)


@pytest.mark.parametrize(
    ("lines", "queue"),
    [
        ("ClusterName=x", STOCK_SLURM),
        ("PriorityType=priority/basic\nPriorityWeightAge=5", STOCK_SLURM),
        ("PriorityWeightAge=5", replace(STOCK_SLURM, order=Multifactor(age=5))),
        ("SchedulerType=sched/builtin", QueuePolicy(Backfill.NONE, order=Multifactor())),
        ("SchedulerParameters=bf_interval=-1", QueuePolicy(Backfill.NONE, order=Multifactor())),
        ("SchedulerParameters= bf_window=0,bf_interval=99999", STOCK_SLURM),
        (
            "PriorityType=priority/multifactor PriorityDecayHalfLife=0",
            replace(STOCK_SLURM, half_life=math.inf),
        ),
    ],
)
def test_slurms_defaults_and_plugins(read, lines, queue):
    assert read(lines).policy.queue == queue


def test_slurm_is_only_the_default_preset(read):
    assert read("policy: {preset: easy}", CONF).policy.queue == QueuePolicy()
    assert read(CONF, preset="easy").policy.queue == QueuePolicy()
    assert (
        read("policy: {queue: {multifactor: {age: 1}}}", CONF).policy.queue.order.fair_share == 5000
    )


@pytest.mark.parametrize(
    ("lines", "memory"),
    [
        ("SelectTypeParameters=CR_CPU_Memory", 64 * MIB),
        ("SelectType=select/cons_tres", 64 * MIB),
        ("SelectTypeParameters=CR_Core,CR_LLN", UNLIMITED),
        ("SelectType=select/linear", UNLIMITED),
    ],
)
def test_memory_counts_only_as_a_consumable_resource(read, lines, memory):
    cluster = read(f"{lines}\nNodeName=a RealMemory=64\nNodeName=b").cluster
    assert [node.capacity.memory for node in cluster.nodes] == [memory, UNLIMITED]


def test_a_nodes_own_value_replaces_the_default_under_either_name(read):
    text = "NodeName=DEFAULT Procs=2 Features=old\nNodeName=a CPUs=8 Feature=new CpuSpecList=0-1,4"
    (node,) = read(text).cluster.nodes
    assert (node.capacity.cpu, node.tags) == (5000, {"new"})


@pytest.mark.parametrize(
    "opening", ["# name | priority\n---", "# NodeName=a\n", "policy: {}\n# Include x\n---"]
)
def test_a_workload_file_that_speaks_of_slurm_is_still_one(read, opening):
    text = f"{opening}\njobs:\n- name: j\n  command: |\n    NodeName=a CPUTot=2"
    assert [job.name for job in read(text).jobs] == ["j"]


def test_billing_is_the_highest_price_of_any_partition(read):
    policy = read("""
        PriorityWeightFairshare=1
        NodeName=a
        PartitionName=p Nodes=a
        PartitionName=q Nodes=a TRESBillingWeights="CPU=0.5,Mem=0.25G,GRES/gpu=8,Node=2"
    """).policy
    assert policy.queue.order.billing == {"cpu": 1, "memory": 0.25, "gpu": 8}
    assert policy.slurm.ignored == (
        "TRESBillingWeights of Node",
        "TRESBillingWeights that differ by partition",
    )


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("5", 5), ("5:01", 6), ("1:30:00", 90), ("1-2", 1560), ("1-2:03", 1563), ("0-0:1:0", 1)],
)
def test_slurms_times(text, minutes):
    assert records.time(text) == minutes * 60


def test_an_included_file_may_have_been_copied_beside_the_first(read):
    Path("x_nodes.conf").write_text("NodeName=a\ninclude more.conf")
    Path("more.conf").write_text("NodeName=b CPUs=3")
    cluster = read("ClusterName=x\nNodeName=DEFAULT CPUs=2\nInclude /no/such/%c_nodes.conf").cluster
    assert [node.capacity.cpu for node in cluster.nodes] == [2000, 3000]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Include gone.conf", 'a:2: includes "gone.conf", which is no file.'),
        ("Include a", "without end"),
        ("NodeName=b CPUs=many", "a:2: CPUs is many, which is not a number."),
        ("NodeName= CPUs=4", "which is no name"),
        ("NodeName=b[2-1]", "runs backwards"),
        ("NodeName=b[1-9999]c[1-9999]", "too many nodes"),
        ("NodeName=b\nNodeName=b", 'a:3: NodeName repeats "b", first given at a:2.'),
        ("NodeName=node1\nPartitionName=p Nodes=nod1", 'Did you mean "node1"?'),
        ("PriorityMaxAge=2d", "is not a time"),
        ("PriorityType=priority/magic", "has no model of"),
        ("SchedulerParameters=bf_window=long", "a:2: bf_window is long"),
        ("PriorityFlags=A, B", '"B" is not Key=value.'),
    ],
)
def test_a_fault_is_one_complaint_that_explains_it(fault, line, words):
    assert words in fault(f"ClusterName=x\n{line}")


def test_a_misspelled_setting_of_the_queue_gets_a_warning(read):
    (warning,) = read("PriorityWeightAg=5\nSomethingNew=1").warnings
    assert 'Did you mean "PriorityWeightAge"?' in str(warning)


def test_what_scontrol_prints_may_be_one_file_or_several_or_on_one_line(read):
    workload = read(SHOW_PARTITIONS, SHOW_NODES, SHOW_CONFIG)
    assert [node.capacity for node in workload.cluster.nodes] == [
        Resources(14_000, 9000 * MIB, (("gpu", 4000),)),
        Resources(2000, 100 * MIB),
    ]
    assert workload.cluster.partitions == {"batch": Partition(("c08", "x1"), 86_400, True, 1)}
    order = Multifactor(fair_share=7, period=120)
    assert workload.policy.queue == replace(STOCK_SLURM, order=order, scan=Scan(interval=60))
    assert workload.policy.slurm.ignored == ()
    assert "1 node down or drained (c08)" in workload.assumptions[-1]
    together = SHOW_CONFIG + SHOW_NODES + SHOW_PARTITIONS
    for text in (together, together.replace("\n   ", " "), "$ scontrol show config\n" + together):
        assert (read(text).cluster, read(text).policy) == (workload.cluster, workload.policy)


def test_printed_nodes_merge_with_those_of_slurm_conf(read):
    for texts in ((CONF, SHOW_NODES), (SHOW_NODES, CONF)):
        cluster = read(*texts).cluster
        assert cluster.partitions["batch"].nodes == ("c08", "c09", "c10", "g1", "x1")
        assert cluster.nodes[0].capacity.cpu == 14_000
    assert read(SHOW_NODES).policy.queue == QueuePolicy()


def test_partitions_without_their_nodes_are_warned_of(read):
    assert "no file has nodes" in str(read(SHOW_PARTITIONS).warnings[0])
    assert 'loses "x1"' in str(read(SHOW_PARTITIONS, "nodes: [{name: c08}]").warnings[0])


def test_only_what_changes_is_changed(read):
    site = read(CONF).policy.slurm
    assert lines_to_change(site, site.queue) == []
    order = replace(site.queue.order, age=1, job_size=2, relative_to_time=True)
    advised = replace(site.queue, order=order, scan=replace(site.queue.scan, jobs=99))
    assert lines_to_change(site, advised) == [
        (
            "SchedulerParameters==bf_window=4320,bf_continue,max_job_bf=1200,bf_max_job_user=20",
            "SchedulerParameters=bf_window=4320,bf_continue,bf_max_job_test=99,bf_max_job_user=20",
        ),
        ("PriorityWeightAge=1000", "PriorityWeightAge=1"),
        (None, "PriorityWeightJobSize=2"),
        (
            "PriorityFlags=ACCRUE_ALWAYS,DEPTH_OBLIVIOUS",
            "PriorityFlags=ACCRUE_ALWAYS,DEPTH_OBLIVIOUS,SMALL_RELATIVE_TO_TIME",
        ),
    ]


def test_a_queue_that_never_forgets_gets_the_second_line_that_slurm_demands(read):
    site = read(CONF).policy.slurm
    assert lines_to_change(site, replace(site.queue, half_life=math.inf)) == [
        ("PriorityDecayHalfLife=0-4", "PriorityDecayHalfLife=0"),
        (None, "PriorityUsageResetPeriod=NONE"),
    ]


MINUTES = st.integers(1, 43_200).map(lambda minutes: minutes * 60.0)
ORDERS = st.builds(
    Multifactor,
    st.integers(1, 9),
    *[st.integers(0, 2)] * 4,
    resources=st.just({}) | st.just({"memory": -3, "gpu": 300}),
    max_age=MINUTES,
    favor_small=st.booleans(),
    relative_to_time=st.booleans(),
    fair_tree=st.booleans(),
    period=MINUTES,
)
SCANS = st.builds(Scan, st.just(30.0), MINUTES, st.just(500), st.none() | st.integers(1, 20))
SITES = [
    CONF.replace("\\\nmax", "max"),
    "PriorityType=priority/basic\nPriorityWeightQOS=4\nPriorityFlags=NO_FAIR_TREE",
    "SchedulerType=sched/builtin\nSchedulerParameters=bf_interval=-1,bf_max_job_user=3",
]


@settings(max_examples=40)
@example(SITES[2], Multifactor(age=1), math.inf, Scan())
@given(st.sampled_from(SITES), ORDERS, st.just(math.inf) | MINUTES, st.none() | SCANS)
def test_the_changed_file_gives_the_advised_queue(read, text, order, half_life, scan):
    backfill = Backfill.CONSERVATIVE if scan else Backfill.NONE
    advised = QueuePolicy(backfill, order=order, half_life=half_life, scan=scan)
    text = text.replace("PRIORITYTYPE", "PriorityType").replace(
        " PriorityWeightFairShare", "\nPriorityWeightFairshare"
    )
    for old, new in lines_to_change(read(text).policy.slurm, advised):
        assert old is None or old in text
        text = text.replace(old, new) if old else f"{text}\n{new}"
    assert read(text).policy.queue == advised


@settings(max_examples=100)
@given(
    st.sampled_from([CONF, SHOW_CONFIG + SHOW_NODES + SHOW_PARTITIONS]),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 9),
            st.sampled_from([*'=,:[]"\\#-0 \n\x1b', "", "9" * 25, "ALL", "(null)"]),
        ),
        max_size=6,
    ),
)
def test_no_damage_gives_a_traceback(read, text, edits):
    for where, cut, splinter in edits:
        start = int(where * len(text))
        text = text[:start] + splinter + text[start + cut :]
    try:
        workload = read(text)
    except InputError as error:
        message = str(error)
    else:
        message = "".join(map(str, (*workload.warnings, *workload.assumptions)))
        for partition in workload.cluster.partitions.values() if workload.cluster else ():
            assert set() < set(partition.nodes) <= set(workload.cluster.index)
    assert message.replace("\n", "").isprintable()


def test_weights_that_sleep_under_priority_basic_are_named(read):
    weights = "NodeName=n1 CPUs=4\nPriorityWeightAge=0\nPriorityWeightJobSize=500\n"
    asleep = read(weights + "PriorityType=priority/basic\n").assumptions
    assert any(each.endswith("no weight counts: PriorityWeightJobSize.") for each in asleep)
    assert not any("no weight counts" in each for each in read(weights).assumptions)
