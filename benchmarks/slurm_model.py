"""How close a replay comes to what a real Slurm did, as parts of the model are added.

python benchmarks/slurm_model.py SACCT SLURM_CONF
"""

import argparse
from dataclasses import replace

import moorage
from moorage.model.cluster import Cluster, Partition
from moorage.model.history import History, Labels
from moorage.model.queue_policy import QueuePolicy
from moorage.model.resources import CPU, MILLI


def with_queue(workload: moorage.Workload, queue: QueuePolicy) -> moorage.Workload:
    return replace(workload, policy=replace(workload.policy, queue=queue))


def tied_to_features(
    workload: moorage.Workload, log: History, cluster: Cluster
) -> moorage.Workload:
    """sacct does not say which features a job asked for. At most, all that its nodes shared."""
    partitions, names = {}, []
    for nodes in log.nodes.tolist():
        tags = frozenset.intersection(
            *(cluster.nodes[cluster.index[n]].tags for n in nodes.split())
        )
        names.append(",".join(sorted(tags)))
        partitions[names[-1]] = Partition(tuple(n.name for n in cluster.nodes if tags <= n.tags))
    return replace(
        workload,
        log=replace(log, partition=Labels.of(names)),
        cluster=replace(cluster, partitions=partitions),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sacct")
    parser.add_argument("conf")
    files = parser.parse_args()
    site = moorage.load(files.sacct, files.conf)
    assert site.log is not None
    assert site.cluster is not None
    pool = replace(site.log, cluster_cpu=site.cluster.total(CPU))
    replays = {
        f"EASY on one pool of {pool.cluster_cpu // MILLI} cores": moorage.Workload(log=pool),
        "EASY on the nodes, with memory and GPUs": with_queue(site, QueuePolicy()),
        "Slurm's order, conservatively": with_queue(site, replace(site.policy.queue, scan=None)),
        "and Slurm's backfill: the model": site,
        "and every job tied to its nodes' features": tied_to_features(site, site.log, site.cluster),
    }
    recorded = moorage.score(site).metrics.mean_wait
    assert recorded
    print(f"{'Recorded':45}{recorded:9,.0f} s")
    for name, workload in replays.items():
        wait = moorage.simulate(workload).metrics.mean_wait or 0.0
        print(f"{name:45}{wait:9,.0f} s {wait / recorded - 1:+6.0%}")


if __name__ == "__main__":
    main()
