"""Made-up job logs of a busy site, whose short jobs queue behind long ones."""

import random

CORES = 64


def jobs(count=3000, load=0.75, seed=1):
    """Each is (submit, runtime, cores, time limit, user), in whole seconds."""
    chance = random.Random(seed)
    drawn = []
    for _ in range(count):
        runtime = chance.randint(*chance.choice([(20, 300), (600, 3600), (3600, 14400)]))
        cores = chance.choice([1, 1, 2, 4, 4, 8, 8, 16, 32])
        limit = 60 * (runtime * chance.randint(1, 3) // 60 + 1)
        drawn.append((runtime, cores, limit, int(chance.paretovariate(0.7)) % 12 + 1))
    gap = sum(runtime * cores for runtime, cores, *_ in drawn) / (CORES * load * count)
    now = 0.0
    return [(int(now := now + chance.expovariate(1 / gap)), *job) for job in drawn]


def swf(rows, wait=600):
    """In the Standard Workload Format, with the same recorded wait for all."""
    lines = [
        f"{n} {submit} {wait} {runtime} {cores} -1 -1 {cores} {limit} -1 1 {user} 1 -1 1 -1 -1 -1"
        for n, (submit, runtime, cores, limit, user) in enumerate(rows, 1)
    ]
    return "\n".join([f"; MaxProcs: {CORES}", *lines, ""])


SLURM_CONF = """\
ClusterName=site
SchedulerType=sched/builtin
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
PriorityType=priority/multifactor
PriorityWeightAge=1000
PriorityWeightQOS=50000
NodeName=n[1-4] CPUs=16
PartitionName=main Nodes=n[1-4] Default=YES MaxTime=INFINITE
"""
