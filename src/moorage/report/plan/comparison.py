"""What plans are compared by. A column with no value is left out."""

from collections.abc import Sequence

from moorage.model.plan import Plan
from moorage.model.wording import duration
from moorage.report.comparison import Column
from moorage.report.text import percent

# A placer can score well on the later columns by leaving services out, so only these are marked.
COLUMNS: Sequence[Column[Plan]] = (
    Column("Left out", lambda plan: len(plan.reasons)),
    Column("Not drained", lambda p: len(p.undrained) if p.drained or p.undrained else None),
    Column("Hard broken", lambda plan: len(plan.faults)),
    Column("Soft broken", lambda plan: plan.violations),
    Column("Nodes used", lambda plan: plan.nodes_used, best=None),
    Column("Nodes fragmented", lambda plan: plan.objectives.fragmentation, percent, None),
    Column("Load imbalance", lambda plan: plan.objectives.balance, percent, None),
    Column("Moves", lambda plan: len(plan.moves) if plan.moves else None, best=None),
    Column("Search time", lambda plan: plan.timings.solve, duration, None),
)
