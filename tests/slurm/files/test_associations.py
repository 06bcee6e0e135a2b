import pytest

import moorage
from moorage.model.queue_policy import Accounts, Limit

CONF = """
ClusterName=harbor
AccountingStorageEnforce=associations,limits
NodeName=n[1-2] CPUs=4
PartitionName=main Nodes=ALL Default=YES
PartitionName=debug Nodes=n1 QOS=short
"""
TREE = """\
Cluster|Account|User|Partition|Share|Priority|GrpJobs|GrpTRES|GrpTRESMins|MaxJobs|Def QOS
harbor|root|||1||90||||
harbor| root|root||1||||||
harbor| science|||10|||cpu=6,mem=1.50G,gres/gpu=2,gres/gpu:a100=1|||
harbor|  physics|||parent||||cpu=500|1|
harbor|   physics|ana||3|||||1|
harbor|   physics|bo|debug|4|||node=1|||
harbor| arts|||2||||||
other|root|||1||5||||
"""
QOS = """\
Name|Priority|UsageFactor|GrpJobs|MaxTRESPU|MaxJobsPU|MaxJobsPA|
normal|10|1.000000|||||
short|50|1.000000|8|cpu=2|1||
"""


def test_the_tree_of_accounts_and_their_shares(read):
    assert read(CONF, TREE, QOS).policy.accounts == Accounts(
        parents={"physics": "science"},
        account_shares={"science": 10, "physics": 7, "arts": 2},
        user_shares={("root", "root"): 1, ("ana", "physics"): 3, ("bo", "physics"): 4},
        qos_priorities={"normal": 10, "short": 50},
    )


@pytest.mark.parametrize("delimiter", "\t;,")
def test_a_spreadsheets_copy_reads_the_same(read, delimiter):
    rows = [[f'"{cell}"' for cell in line.split("|")] for line in TREE.splitlines()]
    rows.insert(1, ["---"] * len(rows[0]))
    assert read(CONF, "\r\n".join(map(delimiter.join, rows))).policy == read(CONF, TREE).policy


def test_parents_may_be_a_column_and_without_them_that_is_said(read):
    named = read("Account|User|Share|Par Name\nphysics||1|science\nscience||2|root\n")
    assert (named.policy.accounts.parents, named.assumptions) == ({"physics": "science"}, ())
    flat = read("Account|User|Share\nphysics||1\nscience||2\n")
    assert "every account stands under the root" in flat.assumptions[0]


def test_limits_of_associations_and_qos(read):
    policy = read(CONF, TREE, QOS).policy
    totals = {"cpu": 6000, "memory": 3 * 2**29, "gpu": 2000}
    four_cores = {"cpu": 4000}
    assert policy.limits == (
        Limit(each_user=False, running=90),
        Limit(account="science", each_user=False, resources=totals),
        Limit(user="ana", account="physics", each_user=False, running=1),
        Limit(
            user="bo", account="physics", partition="debug", each_user=False, resources=four_cores
        ),
        Limit(qos="short", running=1, resources={"cpu": 2000}),
        Limit(qos="short", each_user=False, running=8),
        Limit(partition="debug", running=1, resources={"cpu": 2000}),
        Limit(partition="debug", each_user=False, running=8),
    )
    assert policy.slurm.ignored == ("GrpTRESMins", "GrpTRES of gres/gpu:a100")


def test_a_limit_for_each_account_binds_those_that_have_no_others_below(read):
    limits = read(CONF, TREE, "Name|MaxJobsPA\nlow|3\n").policy.limits
    assert [limit.account for limit in limits if limit.qos] == ["arts", "physics"]


def test_limits_hold_only_where_slurm_enforces_them(read):
    workload = read(CONF.replace(",limits", ",qos"), TREE, QOS)
    assert workload.policy.limits == workload.policy.slurm.ignored == ()
    assert "does not have limits" in workload.assumptions[-1]
    assert "none are given" in read(CONF).assumptions[-1]


def test_a_sites_limit_makes_a_job_wait(read):
    jobs = "jobs: [{name: j, array: 1-2, runtime: 10, user: ana, account: physics}]"
    makespans = [
        moorage.simulate(read(*texts)).to_dict()["metrics"]["makespan"]
        for texts in ((CONF, jobs), (CONF, TREE, jobs))
    ]
    assert makespans == [10, 20]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TREE, "cluster=NAME"),
        ("Account|User|Share\nphysics|ana\n", "a:2: has 2 fields, and the header has 3."),
        ("Account|User|Share\nphysics|ana|lots\n", "a:2: Share is lots"),
        ("  Account  User  Share\n--------- ----- ------\n", "sacctmgr -P show assoc tree"),
    ],
)
def test_a_fault_is_explained(fault, text, words):
    assert words in fault(text)
