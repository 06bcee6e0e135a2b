"""A file that moorage does not read is refused, or passed over, as what it is."""

from pathlib import Path

import pytest

from moorage.loading.readers import load
from sacct_exports import fixed, job, parsable, step


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "Cluster|NodeName|TimeStart|TimeEnd|State\nlab|n2|1740787200|1740787300|DOWN\n",
            "events",
        ),
        ("Cluster|Name|TRES|TimeStart|TimeEnd\nlab|course|cpu=8|1740787200|1740787300\n", "reserv"),
        ("ReservationName=a StartTime=2025-01-01T00:00:00 EndTime=2025-01-02T00:00:00\n", "reserv"),
        ("Account|User|RawShares|NormShares|FairShare\nroot|||0.0|\n", "`sshare`"),
        ("id,owner,queued,began,cores\n1,ana,1740787200,1740787260,4\n", "(id, owner, queued,"),
        ("1 0 60 3540 4 -1 -1 4 7200 -1 1 1 1 -1 -1 1 -1 -1 {c1} work\n", "cut them off"),
        (",job,user,submit_time,run_time\n0,1,ana,1740787200,60\n", "is a table whose columns"),
        ("job_id,user,partition,state,submit_time\n1,ana,a,COMPLETED,0\n", "is a table whose"),
        ("03/01/2025 01:00:00;E;11.head;user=ana queue=work end=1740790800\n", "log of PBS"),
        ('"JOB_FINISH" "10.1" 1740790800 17 1001 33554434 4 1740787200 0 0\n', "log of LSF"),
        ("all.q:n1:lab:ana:job:17:sge" + ":0" * 38 + "\n", "of Grid Engine"),
        (parsable(step("5.batch"), step("5.0")), "only job steps"),
    ],
)
def test_a_refusal_says_what_the_file_is(fault, text, said):
    assert said in fault(text)


def test_cores_that_sacct_cut_off_are_named_as_the_cause(fault):
    widths = {"JobID": 12, "Submit": 19, "Start": 19, "End": 19, "AllocTRES": 10}
    assert "cut AllocTRES short" in fault(fixed(job(AllocTRES="billing=4,cpu=4"), widths=widths))


def test_a_whole_folder_of_slurms_files_can_be_given(tmp_path):
    others = {
        "gres.conf": "# GPUs\nNodeName=g1 Name=gpu File=/dev/nvidia[0-1]\n",
        "topology.conf": "SwitchName=s1 Nodes=g1\n",
        "cgroup.conf": "CgroupPlugin=autodetect\nConstrainCores=yes\n",
        "slurmdbd.conf": "AuthType=auth/munge\nDbdHost=localhost\n",
        "plugstack.conf": "include /etc/slurm/plugstack.conf.d/*.conf\n",
    }
    own = {
        "slurm.conf": "NodeName=DEFAULT CPUs=8\nInclude nodes.conf\nPartitionName=p Nodes=g1\n",
        "nodes.conf": 'NodeName=g1 Gres=gpu:2 Reason="bad File=x"\n',
    }
    for name, text in (others | own).items():
        Path(tmp_path, name).write_text(text)
    workload = load(sorted(tmp_path.iterdir()))
    assert (workload.cluster.total("cpu"), workload.cluster.total("gpu")) == (8000, 2000)
    assert [each.cause.split()[-1] for each in workload.warnings] == [
        f"{name}." for name in sorted(others)
    ]
