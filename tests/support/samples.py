"""A small file of every format that moorage reads."""

import json
from pathlib import Path

import yaml

import sacct_exports as exports
from sacct_exports import SUBMIT

EXAMPLES = Path(__file__).parents[2] / "examples"

WORKLOAD = """\
version: 1
nodes:
  - {name: "n[1-3]", cpu: 8, memory: 32Gi, tags: [ssd]}
  - {name: "größer", cpu: 16, memory: 64G, resources: {gpu: 2}, speed: 2, bandwidth: 1GB/s}
groups:
  rack: {r1: "n[1-2]", r2: [n3, größer]}
partitions:
  gpu: {nodes: größer, time_limit: 2d}
network: {model: shared, bandwidth: 100MB/s}
outages: [{nodes: n1, at: 5m, duration: 1m}]
services:
  - name: store
    containers:
      - {name: leader, memory: 2Gi, running_on: n2}
      - {name: shard, count: 3, cpu: 500m, tags: [hungry]}
    constraints:
      - {subject: hungry, target: hungry, max_skew: 1, scope: rack, weight: 2}
      - any_of: [[{target: ssd, min: 1}], [{target: hungry, max: 0}]]
constraints: [{subject: hungry, target: hungry, max: 1}]
jobs:
  - &train {name: 訓練, count: 2, cpu: 4, runtime: 95m, time_limit: 2h, user: ana, submit: 10}
  - {<<: *train, name: tune, resources: {gpu: 1}, partition: gpu, priority: 1}
  - {name: scan, array: 1-5, retries: 2, after: tune, runtime: "1:30:00", command: [sh, -c, "true"]}
workflows:
  - name: align
    after: store
    tasks:
      - {name: index, runtime: 5m}
      - {name: map, runtime_on: {größer: 2m, "n[1-3]": 9m}, cpu: 2, after: {index: 3GB}}
policy:
  queue: {order: {age: 1, fair_share: 1}, backfill: conservative, starvation: 48h}
  limits: {user: {running: 20}}
  objectives: {violations: 1, nodes: 0.5}
"""

RINGS = """\
nodes: [{name: "n[1-3]", cpu: 4}, {name: größer, cpu: 8, speed: 2.5}]
network:
  links:
    - {ends: [n1, hub], bandwidth: 100MB/s, latency: 50us}
    - {ends: [n2, hub], bandwidth: 20MB/s}
    - {ends: [n3, n2], bandwidth: 1GB/s}
    - {ends: [größer, n3], bandwidth: 300MB/s}
    - {ends: [größer, hub], bandwidth: 100MB/s}
rings:
  - {name: wärme, work: 4s, exchange: 8MB, iterations: 50, cpu: 2, time_limit: 1h}
  - {name: wave, work: 0.5, cpu: 6, submit: 10}
"""

SWF = """\
; MaxProcs: 8
; UnixStartTime: 1000
1 0 5 100 4 -1 -1 4 200 -1 1 1 1 -1 1 -1 -1 -1
2 10 95 50 8 -1 -1 8 60 -1 1 2 1 -1 1 -1 -1 -1
3 20 0 30 2 -1 -1 2 40 1024 0 1 1 -1 1 -1 -1 -1
"""

HISTORY = """\
kind,name,user,submit,start,end,cpu,memory,nodes,state,exit_code,time_limit,resources,cluster_cpu
job,train,zoë,0,5.5,100,4,1024,n1 n2,succeeded,0,200,gpu=1,8
task,align/map,bo,10,100,150,0.5,0,n1,failed,1,,,8
service,store/shard/0,bo,0,0,150,1,0,n2,succeeded,,,,8
"""

JOBCOMP = (
    "JobId=7 UserId=ana(1001) GroupId=ana(1001) Name=train JobState=COMPLETED Partition=batch"
    " TimeLimit=90 StartTime=2025-06-13T08:10:15 EndTime=2025-06-13T09:10:45 NodeList=n[01,03]"
    " NodeCnt=2 ProcCnt=8 WorkDir=/a Tres=cpu=8,mem=3G,node=2 Account=bio QOS=normal"
    " SubmitTime=2025-06-13T08:00:05 EligibleTime=2025-06-13T08:00:15 ExitCode=0:0\n"
)

SLURM_CONF = """\
ClusterName=harbor  # a comment
SchedulerParameters=bf_interval=60,bf_window=2880
PriorityType=priority/multifactor
PriorityWeightAge=100
PriorityWeightFairshare=1000
NodeName=DEFAULT RealMemory=4000
NodeName=n[01-03] Sockets=2 CoresPerSocket=4 Gres=gpu:a100:2
PartitionName=batch Nodes=ALL Default=YES MaxTime=1-00:00:00
"""

SHOW_NODES = """\
NodeName=n01 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=0 CPUEfctv=8 CPUTot=8 CPULoad=0.10
   Gres=gpu:2(S:0)
   RealMemory=9000 AllocMem=0 Sockets=2 Boards=1
   State=IDLE ThreadsPerCore=1
"""

SHOW_CONFIG = """\
Configuration data as of 2026-01-01T00:00:00
PriorityType            = priority/multifactor
PriorityWeightAge       = 7
SchedulerParameters     = bf_interval=60
SchedulerType           = sched/backfill
"""

ASSOCIATIONS = """\
Cluster|Account|User|Partition|Share|GrpTRES|MaxJobs
harbor|root|||1||
harbor|bio|||10|cpu=6,mem=1G|
harbor|bio|ana||3||1
"""

DOT = """\
strict digraph "fork" {
  node [Weight=1]; // a default
  a [Weight=2.5]; a -> {b; "ç"} [Weight=0.25];
  subgraph s { b -> d }
}
"""

DAX = """\
<?xml version="1.0" encoding="UTF-8"?>
<adag xmlns="http://pegasus.isi.edu/schema/DAX" name="pair">
  <job id="A" name="żółć" runtime="1.5"><uses file="x" link="output" size="10"/></job>
  <job id="B" runtime="2"><uses file="x" link="input" size="10"/></job>
  <child ref="B"><parent ref="A"/></child>
</adag>
"""

SIMGRID = """\
<?xml version="1.0"?>
<platform version="4.1">
  <zone id="world" routing="Full">
    <zone id="site" routing="Floyd">
      <host id="a" speed="2Gf" core="4"/><host id="b" speed="1Gf"/>
      <link id="l" bandwidth="125MBps" latency="50us"/>
      <route src="a" dst="b"><link_ctn id="l"/></route>
    </zone>
    <cluster id="c" prefix="c" suffix="" radical="1-2" speed="1Gf" bw="1GBps" lat="1ms"/>
    <link id="far" bandwidth="10MBps" latency="1ms"/>
    <zoneRoute src="site" dst="c" gw_src="a" gw_dst="cc_router"><link_ctn id="far"/></zoneRoute>
  </zone>
</platform>
"""


def _json(tree):
    return json.dumps(tree, indent=1, ensure_ascii=False) + "\n"


def _wfformat():
    tasks = [
        {"name": "map", "id": "m", "outputFiles": ["x"], "children": ["r"]},
        {"name": "reduce", "id": "r", "inputFiles": ["x"], "parents": ["m"]},
    ]
    plan = {"tasks": tasks, "files": [{"id": "x", "sizeInBytes": 1000}]}
    runs = [{"id": each, "runtimeInSeconds": 2.5, "coreCount": 1} for each in "mr"]
    return {"name": "pair", "workflow": {"specification": plan, "execution": {"tasks": runs}}}


def _sacct_json():
    times = {"submission": SUBMIT, "eligible": SUBMIT, "start": SUBMIT + 9, "end": SUBMIT + 69}
    job = {"job_id": 7, "name": "train", "user": "ana", "account": "bio", "nodes": "n01"}
    job |= {"time": times | {"elapsed": 60, "limit": 5}, "state": {"current": "COMPLETED"}}
    job |= {"tres": {"allocated": [{"type": "cpu", "count": 8}]}, "allocation_nodes": 1}
    return {"meta": {"slurm": {"version": {"major": "24"}}}, "jobs": [job]}


def _yarnfile():
    apart = {"type": "ANTI_AFFINITY", "scope": "NODE", "target_tags": ["web"]}
    web = {"name": "web", "number_of_containers": 2, "launch_command": "sleep 9"}
    web |= {"resource": {"cpus": 1, "memory": "256"}, "placement_policy": {"constraints": [apart]}}
    return {"name": "shop", "version": "1.0", "components": [web]}


_JOBS = exports.job(7), exports.step("7.batch"), exports.job("8_1", JobName="größer", User="bo")
_WIDTHS = {"JobID": 12, "User": 6, "Submit": 19, "Start": 19, "End": 19, "NCPUS": 6, "State": 10}
_DUMP = (EXAMPLES / "kubernetes/cluster.yaml").read_text()
_MANIFEST = (EXAMPLES / "kubernetes/web.yaml").read_text()

SAMPLES = {
    "workload": WORKLOAD,
    "workload as JSON": _json(yaml.safe_load(WORKLOAD)),
    "rings": RINGS,
    "SWF": SWF,
    "history": HISTORY,
    "sacct": exports.parsable(*_JOBS).decode(),
    "sacct of fixed width": exports.fixed(*_JOBS, widths=_WIDTHS).decode(),
    "sacct as JSON": _json(_sacct_json()),
    "jobcomp": JOBCOMP,
    "slurm.conf": SLURM_CONF,
    "scontrol show nodes": SHOW_NODES,
    "scontrol show config": SHOW_CONFIG,
    "sacctmgr": ASSOCIATIONS,
    "DOT": DOT,
    "DAX": DAX,
    "WfFormat": _json(_wfformat()),
    "SimGrid": SIMGRID,
    "Yarnfile": _json(_yarnfile()),
    "YARN spec": "zk(3),NOTIN,NODE,zk:hbase(2),OR(IN,RACK,zk:CARDINALITY,NODE,zk,0,1)\n",
    "Kubernetes": f"{_DUMP}---\n{_MANIFEST}",
    "Kubernetes as JSON": _json(yaml.safe_load(_DUMP)) + _json(yaml.safe_load(_MANIFEST)),
}
