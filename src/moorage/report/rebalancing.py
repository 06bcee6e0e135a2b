"""Describes how a ring was rebalanced under slowdowns, for the terminal and for a page."""

from moorage.model.ring import Move, RebalanceTrace, RingOutcome, When
from moorage.model.wording import duration, number
from moorage.report.columns import Column, Row, table
from moorage.report.text import node_list, pace

RULE_NAMES = {When.NEVER: "Never", When.ALWAYS: "Always", When.IT_PAYS: "When it pays"}

_COLUMNS: tuple[Column[RebalanceTrace], ...] = (
    Column("Makespan", lambda trace: trace.makespan, duration),
    Column("New shares", lambda trace: sum(m.kind == "shares" for m in trace.moves), best=None),
    Column("New rings", lambda trace: sum(m.kind == "ring" for m in trace.moves), best=None),
    Column("Moving data", lambda trace: trace.moving, duration, None),
)


def rule_table(ring: RingOutcome) -> tuple[list[str], list[Row]]:
    """Compare the rules for when to rebalance."""
    traces = [(RULE_NAMES[when], trace) for when, trace in ring.courses.items()]
    return table(traces, _COLUMNS, rivals=len(traces))


def what_moved(move: Move) -> str:
    if move.kind == "shares":
        return "new shares"
    return f"a new ring of {number(len(move.nodes))} ({node_list(move.nodes)})"


def sentence(move: Move) -> str:
    steps = f"{pace(move.step_before)} to {pace(move.step_after)}"
    return f"{what_moved(move)} in {duration(move.seconds)}; the step goes from {steps}"
