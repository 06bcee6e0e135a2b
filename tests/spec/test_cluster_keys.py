import pytest

from moorage.model.cluster import Contention, Link, Network, Partition

NODES = "nodes: [{name: 'n[1-3]'}]\n"


def task(keys):
    return f"workflows: [{{name: w, tasks: [{{name: t, {keys}}}]}}]\n"


def test_a_star_and_a_nodes_own_bandwidth(read):
    cluster = read("""
        nodes: [{name: a}, {name: b, bandwidth: 1GiB/s}]
        network: {model: One-Port, bandwidth: 1.5 kB/s, latency: 50us}
    """).cluster
    assert cluster.network == Network(model=Contention.ONE_PORT, bandwidth=1500, latency=50e-6)
    assert [node.bandwidth for node in cluster.nodes] == [None, 2**30]


def test_a_nodes_bandwidth_makes_a_network_by_itself(read):
    assert read("nodes: [{name: a, bandwidth: 1B/s}]").cluster.network == Network()
    assert read(NODES).cluster.network is None


def test_links_take_the_networks_bandwidth_and_latency_unless_they_have_their_own(read):
    links = "[{ends: [n1, sw]}, {ends: [n2, sw], bandwidth: 5B/s, latency: 0}, {ends: [n2, n3]}]"
    workload = read(NODES, f"network: {{bandwidth: 2B/s, latency: 1, links: {links}}}")
    assert workload.cluster.network.links == (
        Link(("n1", "sw"), 2, 1),
        Link(("n2", "sw"), 5, 0),
        Link(("n2", "n3"), 2, 1),
    )
    assert not workload.warnings


def test_the_model_may_stand_in_another_file_than_the_wiring(read):
    network = read(NODES + "network: {bandwidth: 2B/s}", "network: {model: ideal}").cluster.network
    assert network == Network(model=Contention.IDEAL, bandwidth=2)


def linked(*pairs):
    links = ", ".join(f"{{ends: [{pair}]}}" for pair in pairs)
    return f"network: {{bandwidth: 1B/s, links: [{links}]}}\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("network: {bandwidth: 10Gb/s}", "For bits, write 1.25GB/s"),
        ("network: {bandwidth: 100 Mbit/s}", "may mean bits"),
        ("network: {bandwidth: 1gbps}", "may mean bits"),
        ("network: {bandwidth: 1000}", "not a bandwidth with a unit"),
        ("network: {bandwidth: 0GB/s}", "out of range"),
        ("network: {model: shard}", 'Did you mean "shared"?'),
        ("network: {links: [{ends: [n1, n2]}, {ends: [n2, n3], bandwidth: 1B/s}]}", "no bandwidth"),
        ("network: {links: []}", "links is empty"),
        (linked("n1, n2"), 'no route from "n1" to "n3"'),
        (linked("n1, sw", "n2, sw", "n03, sw"), '"n03" is not a node'),
        (linked("n1, n2", "n2, n3", "n3, n2"), "a second time"),
        (linked("n1, n1"), "not two different names"),
        (linked("n1, n2", "n2, n3") + "---\nnetwork: {latency: 1}", "as b:1 does already"),
        (linked("n1, n2", "n2, n3", "n3, x") + "nodes: [{name: x, bandwidth: 1B/s}]", "no use"),
        (task("runtime_on: {n4: 1}"), '"n4", which is not a node'),
        (task("runtime_on: {'n[1-2]': 1, n2: 5}"), '"n2" twice'),
        (task("runtime_on: {n1: soon}"), '"n1" is soon, which is not a duration'),
        (task("runtime_on: 5"), "gives no nodes with durations"),
        (task("runtime_on: {n1: 1}, partition: p") + "partitions: {p: {nodes: n2}}", "no node of"),
        ("partitions: {p: {nodes: n9}}", '"n9", which is not a node'),
        ("partitions: {p: {time_limit: 1h}}", "has no nodes"),
        ("partitions: {p: {nodes: n1, default: yes}, q: {nodes: n1, default: yes}}", "Choose one"),
        ("partitions: {p: {nodes: n1}}\n---\npartitions: {p: {nodes: n2}}", "repeats the name"),
        ("partitions: {gpu: {nodes: n1}}\njobs: [{name: j, partition: gpus}]", 'mean "gpu"?'),
        ("partitions: {p: {nodes: 'n[2-1]'}}\njobs: [{name: j, partition: p}]", "backwards"),
        (
            "partitions: {p: {nodes: n1, time_limit: 1h}}\n" + task("partition: p, time_limit: 2h"),
            'time_limit is 2h, and partition "p" allows 1h',
        ),
        (
            "policy: {limits: {job: {time_limit: 1h}}}\njobs: [{name: j, time_limit: 61m}]",
            "policy.limits.job allows 1h",
        ),
    ],
)
def test_a_mistake_is_one_error_that_explains_it(fault, text, words):
    assert words in fault(NODES, text)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (linked("n1, n2", "n2, n3", "n3, n4"), "dead end"),
        ("network: {model: shared}", "transfers are free"),
    ],
)
def test_a_network_that_is_probably_not_meant_gets_a_warning(read, text, words):
    (warning,) = read(NODES, text).warnings
    assert words in str(warning)


def test_a_task_with_only_runtime_on_is_tied_to_those_nodes(read):
    (tied,) = read(NODES, task("runtime_on: {'n[1-2]': 2m}")).workflows[0].tasks
    assert (tied.runtime_on, tied.step.nodes) == ({"n1": 120, "n2": 120}, {"n1", "n2"})
    (free,) = read(NODES, task("runtime: 5, runtime_on: {n1: 2}")).workflows[0].tasks
    assert (free.runtime_on, free.step.nodes) == ({"n1": 2}, None)


def test_a_job_gets_the_default_partition_and_the_tightest_limit(read):
    workload = read(
        NODES,
        """
        partitions:
          short: {nodes: "n[1-2]", time_limit: 1h, default: true}
          long: {nodes: n3}
        jobs:
          - {name: a, account: physics}
          - {name: b, time_limit: 5m}
          - {name: c, partition: long}
          - {name: d, partition: long, time_limit: 3h}
        policy: {defaults: {time_limit: 2h}, limits: {job: {time_limit: 3h}}}
        """,
    )
    assert workload.cluster.partitions["short"] == Partition(("n1", "n2"), 3600, default=True)
    assert [(job.step.partition, job.step.time_limit) for job in workload.jobs] == [
        ("short", 3600),
        ("short", 300),
        ("long", 7200),
        ("long", 10800),
    ]
    assert workload.jobs[0].account == "physics"
