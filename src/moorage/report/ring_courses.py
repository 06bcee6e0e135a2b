"""What became of rings, in words and tables. The terminal and the page show the same."""

from collections.abc import Iterator, Mapping

from moorage.model.ring_courses import Course, Move, RingOutcome, When
from moorage.model.wording import duration, number, plural
from moorage.report.comparison import Column, Row, comparison_table
from moorage.report.text import node_list, pace

NAMES = {When.NEVER: "Never", When.ALWAYS: "Always", When.IT_PAYS: "When it pays"}

_COLUMNS: tuple[Column[Course], ...] = (
    Column("Makespan", lambda course: course.makespan, duration),
    Column("New shares", lambda course: _count(course, "shares"), best=None),
    Column("New rings", lambda course: _count(course, "ring"), best=None),
    Column("Moving data", lambda course: course.moving, duration, None),
)


def of_starts(rings: Mapping[str, RingOutcome]) -> Iterator[str]:
    for name, ring in rings.items():
        plan = ring.plan
        nodes = f"{plural(len(plan.nodes), 'node')} ({node_list(plan.nodes)})"
        in_all = f" and {pace(plan.makespan)} in all" if plan.iterations > 1 else ""
        yield f"{name} was planned on {nodes}, at {pace(plan.step)} a step{in_all}."


def ways_table(ring: RingOutcome) -> tuple[list[str], list[Row]]:
    return comparison_table({NAMES[when]: each for when, each in ring.courses.items()}, _COLUMNS)


def what_moved(move: Move) -> str:
    if move.kind == "shares":
        return "new shares"
    return f"a new ring of {number(len(move.nodes))} ({node_list(move.nodes)})"


def sentence(move: Move) -> str:
    steps = f"{pace(move.step_before)} to {pace(move.step_after)}"
    return f"{what_moved(move)} in {duration(move.seconds)}; the step goes from {steps}"


def _count(course: Course, kind: str) -> int:
    return sum(move.kind == kind for move in course.moves)
