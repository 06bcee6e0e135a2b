"""Turns the scheduler's records into a history, and a history into a scored `Outcome`."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from moorage.metrics.breakdown import also_ran, breakdown
from moorage.metrics.right_sizing import sizings
from moorage.metrics.runs import only
from moorage.metrics.scorecard import Scorer, scorecard
from moorage.model.attempt import Attempt, Kind, Record, State
from moorage.model.cluster import Cluster, Node
from moorage.model.errors import InputError
from moorage.model.history import Floats, History, Interval, Ints, Labels
from moorage.model.identity import PartId
from moorage.model.outcome import Failure, NamedPlacement, Outcome, Recorded, Timings
from moorage.model.policy import Scoring
from moorage.model.reasons import AnyReason, code_of
from moorage.model.resources import CPU, MEMORY, UNLIMITED
from moorage.model.scorecard import Breakdown
from moorage.model.work import Workflow
from moorage.model.workload import Workload
from moorage.report.reasons import describe


def outcome_of(
    workload: Workload,
    cluster: Cluster,
    history: History,
    seconds: float,
    dropped: Mapping[str, int],
    *,
    real_cores: bool = True,
    as_recorded: bool = False,
    period: Interval | None = None,
) -> Outcome:
    """Score a history. `as_recorded` means that it is the workload's log, and not a replay."""
    capacity, scoring = _capacity(cluster, cluster.nodes), workload.policy.scoring
    scorer = Scorer.over(history, capacity, scoring, period)
    card = scorer.card()
    log = None if as_recorded else workload.log
    counts = np.bincount(history.state.codes, minlength=len(history.state.values)).tolist()
    return Outcome(
        jobs=card.jobs,
        metrics=card.metrics,
        efficiency=card.efficiency,
        states={state: n for state, n in zip(history.state.values, counts, strict=True) if n},
        dropped=dict(Counter(workload.dropped) + Counter(dropped)),
        assumptions=(
            *(() if period else _excerpt_note(history)),
            *workload.assumed(as_recorded=as_recorded),
        ),
        period=period or history.selected or (scorer.holdings.extent() if as_recorded else None),
        recorded=None if log is None else _recorded(log, history, capacity, scoring, period),
        usage=sizings(history, real_cores=real_cores),
        timings=Timings(workload.read_seconds, seconds),
        history=history,
        cluster=cluster,
        scoring=scoring,
        break_down=partial(_break_down, history, cluster, scoring, period),
    )


def outcome_of_run(
    workload: Workload, cluster: Cluster, history: History, seconds: float, *, real_cores: bool
) -> Outcome:
    """Score a real run. If a site's own term fails, leave it out rather than lose the result."""
    scoring = workload.policy.scoring
    try:
        outcome = outcome_of(workload, cluster, history, seconds, {}, real_cores=real_cores)
        if scoring.functions:
            _ = outcome.breakdown
    except InputError as error:
        policy = replace(workload.policy, scoring=replace(scoring, functions={}))
        why = f"The score leaves out the site's functions, since {error.complaints[0].cause}"
        plain = replace(workload, policy=policy, assumptions=(*workload.assumptions, why))
        return outcome_of(plain, cluster, history, seconds, {}, real_cores=real_cores)
    return outcome


def _excerpt_note(history: History) -> Iterator[str]:
    if period := history.selected:
        yield (
            f"The export holds all jobs only {history.calendar.worded(period)}, so utilization and "
            "the score are taken over that time. --since and --until give another."
        )


def _capacity(cluster: Cluster, nodes: Sequence[Node]) -> dict[str, int]:
    totals = {name: sum(node.capacity[name] for node in nodes) for name in cluster.resources}
    return {name: total for name, total in totals.items() if total < UNLIMITED}


def _recorded(
    log: History,
    replay: History,
    capacity: Mapping[str, int],
    scoring: Scoring,
    period: Interval | None,
) -> Recorded | None:
    history = only(log, also_ran(log, replay))
    card = scorecard(history, capacity, scoring, period)
    known = card.metrics.mean_wait is not None
    return Recorded(card.jobs, card.metrics, card.efficiency, history) if known else None


def _break_down(
    history: History, cluster: Cluster, scoring: Scoring, period: Interval | None
) -> Breakdown:
    partitions = {
        name: _capacity(cluster, [cluster.nodes[cluster.index[node]] for node in partition.nodes])
        for name, partition in cluster.partitions.items()
    }
    return breakdown(history, _capacity(cluster, cluster.nodes), scoring, partitions, period)


def with_verdicts(
    outcome: Outcome,
    workload: Workload,
    records: Sequence[Record],
    placement: NamedPlacement,
    unplaced: Mapping[str, AnyReason],
) -> Outcome:
    """Add what only the scheduler knows: where services were placed, and why work failed."""
    last = {record.attempt.name: record for record in records}
    failures = tuple(
        _failure(record)
        for name, record in last.items()
        if record.state is not State.SUCCEEDED and name not in unplaced
    )
    return replace(
        outcome,
        failures=failures,
        lost_output={each.attempt.name: each.lost_output for each in records if each.lost_output},
        services=workload.services,
        placement=placement,
        unplaced={name: describe(reason) for name, reason in unplaced.items()},
    )


def _failure(record: Record) -> Failure:
    reason, code = describe(record.reason), code_of(record.reason, record.state)
    return Failure(record.attempt.name, record.state, reason, record.exit_code, record.log, code)


def history_of(
    records: Sequence[Record],
    cluster: Cluster,
    workflows: Iterable[Workflow],
    *,
    logged: Container[str] = (),
) -> History:
    """Build a history whose rows are in queue order, so that a replay keeps that order.

    The `logged` jobs have a member for each processor, so their rows name each node only once.
    """
    rows = sorted(records, key=_queue_order)
    attempts = [record.attempt for record in rows]
    paths = _critical_paths(workflows, records)
    start, end = _floats(r.start for r in rows), _floats(r.end for r in rows)
    others = sorted({name for attempt in attempts for name, _ in attempt.request.others})
    return History(
        kind=Labels.of(attempt.kind.value for attempt in attempts),
        name=Labels.of(attempt.name for attempt in attempts),
        user=Labels.of(attempt.user for attempt in attempts),
        submit=_floats(record.submit for record in rows),
        eligible=_floats(record.eligible for record in rows),
        start=start,
        end=end,
        runtime=end - start,
        cpu=_requested(attempts, CPU),
        memory=_requested(attempts, MEMORY),
        resources={name: _requested(attempts, name) for name in others},
        count=_ints(attempt.count for attempt in attempts),
        nodes=Labels.of(
            " ".join(dict(a.shares) if a.name in logged else a.member_nodes) for a in attempts
        ),
        state=Labels.of(record.state.value for record in rows),
        exit_code=_floats(record.exit_code for record in rows),
        id=_ints(attempt.work_id for attempt in attempts),
        attempt=_ints(attempt.number for attempt in attempts),
        time_limit=_floats(attempt.time_limit for attempt in attempts),
        critical_path=_floats(paths.get(attempt.name) for attempt in attempts),
        cpu_seconds=_floats(record.usage.cpu_seconds for record in rows),
        peak_memory=_floats(record.usage.peak_memory for record in rows),
        throttled_seconds=_floats(record.usage.throttled_seconds for record in rows),
        partition=Labels.of(attempt.partition for attempt in attempts),
        account=Labels.of(attempt.account for attempt in attempts),
        qos=Labels.of(attempt.qos for attempt in attempts),
        cluster_cpu=cluster.total(CPU),
    )


def _queue_order(record: Record) -> tuple[float, bool, int, int]:
    attempt = record.attempt
    eligible = math.inf if record.eligible is None else record.eligible
    return eligible, attempt.kind is not Kind.SERVICE, attempt.work_id, attempt.id


def _critical_paths(workflows: Iterable[Workflow], records: Sequence[Record]) -> dict[str, float]:
    """Return the critical path of each task's workflow, by the runtimes of the last attempts."""
    took = {
        r.attempt.name: r.end - r.start
        for r in records
        if r.start is not None and r.end is not None
    }
    paths: dict[str, float] = {}
    for workflow in workflows:
        names = {task.name: str(PartId(workflow.name, task.name)) for task in workflow.tasks}
        lengths = {task: took.get(name, 0.0) for task, name in names.items()}
        longest = max(workflow.remaining_paths(lengths).values())
        paths |= dict.fromkeys(names.values(), longest)
    return paths


def _requested(attempts: list[Attempt], resource: str) -> Ints:
    # Only a gang that no cluster could hold comes near the limit.
    return _ints(min(a.count * a.request[resource], UNLIMITED) for a in attempts)


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, dtype=np.int64)


def _floats(values: Iterable[float | None]) -> Floats:
    return np.fromiter((math.nan if v is None else v for v in values), dtype=np.float64)
