"""What plans are compared by. A column with no value is left out."""

from collections.abc import Callable, Iterator, Sequence

from moorage.model.comparison import Comparison
from moorage.model.plan import Plan
from moorage.model.ring import RingPlan
from moorage.model.schedule import Objective
from moorage.model.wording import data_size, duration
from moorage.report.comparison import Column, Row, comparison_table
from moorage.report.plan import phrases
from moorage.report.text import pace, percent

# A placer can score well on the later columns by leaving services out, so only these are marked.
_OF_SERVICES: Sequence[Column[Plan]] = (
    Column("Left out", lambda plan: len(plan.reasons)),
    Column("Not drained", lambda p: len(p.undrained) if p.drained or p.undrained else None),
    Column("Hard broken", lambda plan: len(plan.faults)),
    Column("Soft broken", lambda plan: plan.violations),
    Column("Nodes used", lambda plan: plan.nodes_used, best=None),
    Column("Nodes fragmented", lambda plan: plan.objectives.fragmentation, percent, None),
    Column("Load imbalance", lambda plan: plan.objectives.balance, percent, None),
    Column("Moves", lambda plan: len(plan.moves) if plan.moves else None, best=None),
)
_SEARCH_TIME: Column[Plan] = Column("Search time", lambda plan: plan.timings.solve, duration, None)


def table_of(comparison: Comparison[Plan]) -> tuple[list[str], list[Row]]:
    schedules = [plan.schedule for plan in comparison.scenarios.values() if plan.schedule]
    first = comparison.first
    columns = list(_OF_SERVICES) if first.services or not (schedules or first.rings) else []
    if schedules:
        columns += _of_workflows(schedules[0].objective)
    for name in first.rings:
        columns += _of_ring(name, f"{name}: " if schedules or len(first.rings) > 1 else "")
    return comparison_table(comparison.scenarios, [*columns, _SEARCH_TIME])


def _of_workflows(objective: Objective) -> Iterator[Column[Plan]]:
    label, worded = phrases.OBJECTIVES[objective], phrases.wording_of(objective)
    yield Column(label, lambda plan: plan.schedule.value if plan.schedule else None, worded)
    yield Column("Above bound", _gap, percent, None)
    yield Column("Data sent", _sent, data_size, None)
    yield Column("Stream", lambda p: p.stream.reached if p.stream else None, phrases.rate, max)
    yield Column("Of bound", _share_of_bound, percent, None)


def _of_ring(name: str, lead: str) -> Iterator[Column[Plan]]:
    def of(value: Callable[[RingPlan], float | None]) -> Callable[[Plan], float | None]:
        return lambda plan: value(plan.rings[name]) if name in plan.rings else None

    yield Column(f"{lead}Step", of(lambda ring: ring.step), pace)
    yield Column(f"{lead}Members", of(lambda ring: len(ring.nodes)), best=None)
    yield Column(f"{lead}Above bound", of(lambda r: phrases.gap(r.step, r.bound)), percent, None)


def _gap(plan: Plan) -> float | None:
    return phrases.gap(plan.schedule.value, plan.schedule.bound) if plan.schedule else None


def _sent(plan: Plan) -> float | None:
    if plan.cluster.network is None:
        return None
    return sum(transfer.size for each in plan.workflows.values() for transfer in each.transfers)


def _share_of_bound(plan: Plan) -> float | None:
    stream = plan.stream
    return stream.reached / stream.bound if stream and stream.reached and stream.bound else None
