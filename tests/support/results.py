"""Plans and outcomes made by hand, for the tests of what shows them."""

from collections import Counter
from pathlib import Path

from builders import cluster as make_cluster
from builders import container, node, service, task, workflow
from histories import history, row
from moorage.metrics.breakdown import breakdown
from moorage.metrics.right_sizing import sizings
from moorage.metrics.scorecard import scorecard
from moorage.model.attempt import State
from moorage.model.outcome import Failure, Outcome, Timings
from moorage.model.plan import Plan
from moorage.model.policy import Scoring
from moorage.model.schedule import Objective, Schedule, Slot, WorkflowPlan


def outcome(past, cluster=None, **rest):
    cluster = cluster or make_cluster(2)
    capacity = {name: cluster.total(name) for name in cluster.resources if name != "memory"}
    card = scorecard(past, capacity, Scoring())
    return Outcome(
        **vars(card),
        states=Counter(past.state.tolist()),
        timings=Timings(0.01, 0.2),
        usage=sizings(past),
        compute_breakdown=lambda: breakdown(past, capacity, Scoring(), {}),
        history=past,
        cluster=cluster,
        **rest,
    )


def plan(cluster=None, services=(), placement=None, workflows=None, **rest):
    placement = placement or {}
    if workflows:
        last = max(workflows.values(), key=lambda each: each.makespan)
        rest["schedule"] = Schedule(workflows, Objective.MAKESPAN, last.makespan, last.bound)
        rest["graphs"] = {
            name: workflow(name, *map(task, each.tasks)) for name, each in workflows.items()
        }
    used = len({n for entry in placement.values() for nodes in entry.values() for n in nodes})
    defaults = {"unplaced": {}, "nodes_bound": used, "violations": 0}
    return Plan(
        cluster=cluster or make_cluster(2),
        services=tuple(services),
        placement=placement,
        nodes_used=used,
        timings=Timings(0.01, 0.2),
        **defaults | rest,
    )


def spread_plan(services, nodes):
    """Services of two containers each, dealt out over nodes in racks of 40."""
    names = [f"n{number + 1}" for number in range(nodes)]
    racks = {f"r{first // 40}": names[first : first + 40] for first in range(0, nodes, 40)}
    return plan(
        make_cluster(nodes, cpu=32, groups={"rack": racks}),
        [service(f"s{n}", count=2, cpu=1 + n % 7) for n in range(services)],
        {f"s{n}": {"main": (names[n % nodes], names[(n + 1) % nodes])} for n in range(services)},
    )


def two_racks():
    nodes = [node(f"n{n}", memory=8, gpu=2 * (n == 4)) for n in (1, 2, 3, 4)]
    return make_cluster(nodes, groups={"rack": {"east": ["n1", "n2"], "west": ["n3", "n4"]}})


def two_services():
    """With where they stand in `two_racks`."""
    parts = [container("master", memory=1), container("region", count=3, memory=2)]
    services = (service("store", containers=parts), service("web", count=2, cpu=0.5, memory=1))
    placement = {
        "store": {"master": ("n1",), "region": ("n1", "n2", "n3")},
        "web": {"main": ("n2", "n4")},
    }
    return services, placement


def mixed_plan(**rest):
    tasks = {
        "fetch": Slot("n2", 0, 60),
        "left": Slot("n2", 60, 400),
        "right": Slot("n4", 60, 300),
        "third": Slot("n4", 300, 520),
        "merge": Slot("n2", 520, 600),
    }
    return plan(
        two_racks(), *two_services(), workflows={"align": WorkflowPlan(600, 480, tasks)}, **rest
    )


def mixed_outcome(origin=1_800_000_000, **rest):
    """Two services, a gang that waits, a job that backfills, a failure and a workflow."""

    def ran(name, nodes, submit, start, end, **more):
        return row(origin + submit, origin + start, origin + end, name=name, nodes=nodes, **more)

    services, placement = two_services()
    replicas = [
        ran(f"{name}/{part}/{index}", where, 0, 0.1, 12, kind="service", memory=1)
        for name, parts in placement.items()
        for part, nodes in parts.items()
        for index, where in enumerate(nodes)
    ]
    flow = {"kind": "task", "id": 99, "critical_path": 5}
    past = history(
        *replicas,
        ran("prepare", "n3", 0, 0.2, 4, cpu=2, memory=2),
        ran("train", "n3 n4", 0, 4, 9, cpu=6, count=2, memory=8, gpu=1),
        ran("quick", "n4", 1, 1, 3.5, cpu=2),
        ran("flaky", "n1", 2, 2, 2.4, state="failed", exit_code=3),
        ran("align/fetch", "n2", 0, 0.2, 2, **flow),
        ran("align/map", "n3", 0, 9, 11.5, eligible=origin + 2, cpu=3, **flow),
        ran("align/merge", "n2", 0, 11.5, 12, eligible=origin + 11.5, **flow),
        row(origin, None, None, name="publish", state="skipped", eligible=None),
    )
    failures = (
        Failure("publish", State.SKIPPED, "flaky failed"),
        Failure("flaky", State.FAILED, "exit code 3", 3, Path("moorage-logs/1/flaky.log")),
    )
    own = {"services": services, "placement": placement, "failures": failures}
    return outcome(past, two_racks(), **own | rest)
