"""The compiled replay, held to a plain reference and to the scheduler."""

import math

from hypothesis import given
from hypothesis import strategies as st

import moorage
from builders import cluster, job, node, resources
from moorage.api.recording import history_of
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.policy import Policy
from moorage.model.presets import with_preset
from moorage.model.workload import Workload

presets = st.sampled_from(["fcfs", "easy"])


def logs(limits=st.integers(1, 40), **shape):  # noqa: B008
    times = {"submit": st.integers(0, 60), "runtime": st.integers(0, 30), "time_limit": limits}
    return st.lists(st.fixed_dictionaries({**times, **shape}), min_size=1, max_size=60).map(
        lambda jobs: sorted(jobs, key=lambda each: each["submit"])
    )


def as_log(jobs, nodes):
    records = []
    for number, each in enumerate(jobs):
        attempt = Attempt(
            id=number,
            work_id=number,
            kind=Kind.JOB,
            name=f"j{number}",
            request=resources(each.get("cpu", 1), each.get("memory", 0), each.get("gpu", 0)),
            count=each["count"],
            time_limit=each["time_limit"],
        )
        submit = each["submit"]
        times = {"submit": submit, "eligible": submit, "start": 0, "end": each["runtime"]}
        records.append(Record(attempt=attempt, state=State.SUCCEEDED, **times))
    return history_of(records, nodes, ())


def schedule(preset, nodes, **content):
    workload = Workload(cluster=nodes, policy=with_preset(Policy(), preset), **content)
    rows = moorage.simulate(workload).history
    columns = rows.name.tolist(), rows.start.tolist(), rows.end.tolist(), rows.nodes.tolist()
    return {
        name: (start, end, set(where.split()))
        for name, start, end, where in zip(*columns, strict=True)
        if not math.isnan(start)
    }


def textbook(jobs, cores, backfill):
    """Each job's start, trying every second in turn."""
    starts, running = {}, []
    for now in range(10_000):
        while True:
            running = [n for n in running if starts[n] + length(jobs[n]) > now]
            queue = [n for n, each in enumerate(jobs) if each["submit"] <= now and n not in starts]
            dues = [(starts[n] + jobs[n]["time_limit"], jobs[n]["count"]) for n in running]
            chosen = one_pass([jobs[n] for n in queue], dues, cores, now, backfill)
            starts |= {queue[position]: now for position in chosen}
            running += [queue[position] for position in chosen]
            if all(length(jobs[queue[position]]) for position in chosen):
                break
        if len(starts) == len(jobs):
            break
    return starts


def length(each):
    return min(each["runtime"], each["time_limit"])


def one_pass(queue, dues, cores, now, backfill):
    def idle(dues, time):
        return cores - sum(width for due, width in dues if due > time)

    chosen, blocked, shadow = [], None, None
    for position, each in enumerate(queue):
        after = [*dues, (now + each["time_limit"], each["count"])]
        if idle(after, -1) >= 0 and (not blocked or idle(after, shadow) >= blocked["count"]):
            chosen.append(position)
            dues = after
        elif not backfill:
            break
        elif not blocked:
            blocked = each
            shadow = min(due for due, _ in dues if idle(dues, due) >= each["count"])
    return chosen


@given(logs(count=st.integers(1, 12)), presets, st.sampled_from([(1, 12), (12, 1), (3, 4)]))
def test_a_log_is_scheduled_by_the_book_however_its_cores_are_cut_into_nodes(jobs, preset, size):
    nodes = cluster(size[0], cpu=size[1])
    starts = {
        name: row[0] for name, row in schedule(preset, nodes, log=as_log(jobs, nodes)).items()
    }
    assert starts == {f"j{n}": start for n, start in textbook(jobs, 12, preset == "easy").items()}


@given(
    logs(
        limits=st.none() | st.integers(1, 40),
        count=st.integers(1, 3),
        cpu=st.sampled_from([0.5, 1, 3]),
        memory=st.sampled_from([0, 3]),
        gpu=st.sampled_from([0, 0, 1]),
    ),
    presets,
    st.lists(
        st.tuples(st.integers(1, 6), st.integers(2, 8), st.integers(0, 2)), min_size=1, max_size=4
    ),
)
def test_the_replay_gives_the_schedulers_own_schedule(jobs, preset, sizes):
    nodes = cluster([node(f"n{number}", *size) for number, size in enumerate(sizes)])
    declared = tuple(job(f"j{number}", **each) for number, each in enumerate(jobs))
    assert schedule(preset, nodes, log=as_log(jobs, nodes)) == schedule(
        preset, nodes, jobs=declared
    )


@given(logs(limits=st.none() | st.integers(1, 40), count=st.integers(1, 12)), presets)
def test_a_pool_of_cores_gives_it_too(jobs, preset):
    pool = cluster(1, cpu=12)
    declared = tuple(job(f"j{number}", **each) for number, each in enumerate(jobs))
    assert schedule(preset, pool, log=as_log(jobs, pool)) == schedule(preset, pool, jobs=declared)


def test_jobs_too_large_for_the_cluster_are_dropped_and_counted():
    nodes = cluster(2, cpu=2)
    jobs = [{"submit": 0, "runtime": 5, "time_limit": 5, "count": count} for count in (5, 4)]
    outcome = moorage.simulate(Workload(cluster=nodes, log=as_log(jobs, nodes)))
    assert (outcome.jobs, outcome.dropped) == (1, {"larger than the cluster": 1})
