"""The pictures of planned workflows, without a browser."""

import re
from itertools import combinations

import pytest

import moorage
from builders import cluster, step, task, workflow
from command import EXAMPLES
from moorage.model.comparison import Comparison
from moorage.model.schedule import Slot, Transfer, WorkflowPlan
from moorage.model.work import Task
from moorage.model.workload import Workload
from moorage.report.html import workflows
from moorage.report.html.pages import plan_comparison_page
from moorage.report.html.task_graph import BOX_WIDTH, draw, layers_of
from moorage.report.html.workflows import timeline


def planned(*tasks):
    flow = workflow("w", *tasks)
    return moorage.plan(Workload(cluster=cluster(cpu=1), workflows=(flow,)), planner="heft")


def layers(*tasks):
    plan = planned(*tasks)
    return layers_of(plan.graphs["w"], plan.workflows["w"])


def test_a_small_graph_has_a_box_for_each_task_and_its_critical_path_marked():
    found = layers(
        task("a", runtime=1),
        task("long", "a", runtime=9),
        task("short", "a", runtime=1),
        task("z", ["long", "short"], runtime=1),
    )
    boxes = [(box.layer, box.name, box.critical) for box in found.boxes]
    assert boxes == [(0, "a", True), (1, "long", True), (1, "short", False), (2, "z", True)]
    critical = {(a.source.name, a.target.name) for a in found.arrows if a.critical}
    assert critical == {("a", "long"), ("long", "z")}


def test_tasks_of_one_kind_share_a_box_and_their_edges_an_arrow():
    maps = [
        Task(name=f"map_ID{n:05}", step=step(runtime=1), parents={"split": 5}) for n in range(40)
    ]
    found = layers(task("split", runtime=1), *maps)
    assert [(box.name, len(box.tasks)) for box in found.boxes] == [("split", 1), ("map", 40)]
    assert [(arrow.edges, arrow.size) for arrow in found.arrows] == [(40, 200)]


@pytest.mark.parametrize("parents", [lambda n: [n - 1], lambda n: [], lambda n: [n // 2, n - 50]])
def test_any_shape_makes_a_small_picture_that_loses_no_task_and_hides_no_box(parents):
    names = [f"{n:x}x" for n in range(2000)]
    plan = planned(
        *(
            task(name, [names[p] for p in parents(n) if 0 <= p < n], runtime=1)
            for n, name in enumerate(names)
        )
    )
    found = layers_of(plan.graphs["w"], plan.workflows["w"])
    assert sorted(name for box in found.boxes for name in box.tasks) == sorted(names)
    drawing = draw(found, plan.workflows["w"])
    for one, other in combinations(drawing.shapes, 2):
        assert one.y != other.y or abs(one.x - other.x) > BOX_WIDTH
    assert len(workflows.section(plan)) < 100_000


@pytest.mark.parametrize(("count", "names"), [(2, ["p0 to c", "p1 to c"]), (9, ["9 transfers"])])
def test_transfers_stand_in_their_receivers_lane_and_merge_where_they_crowd(count, names):
    slots = {f"p{n}": Slot("n1", 0, 1) for n in range(count)} | {"c": Slot("n2", 3, 4)}
    transfers = tuple(Transfer(f"p{n}", "c", 8, 1, 3) for n in range(count))
    arrivals = timeline(WorkflowPlan(4, 2, slots, transfers=transfers), cluster(), 99).arrivals
    bars = [(bar.name, bar.start, bar.end) for row in arrivals["n2"] for bar in row]
    assert bars == [(name, 0.25, 0.75) for name in names]


def test_a_name_stays_text():
    name = "\"'></svg><img/src=x>{{7*7}}"
    section = workflows.section(planned(task(name, runtime=1), task("b", name, runtime=1)))
    assert "<img" not in section
    assert "&lt;img/src=x&gt;{{7*7}}" in section


def test_planners_are_compared_on_one_clock():
    workload = moorage.load(EXAMPLES / "pipeline.yaml")
    plans = {name: moorage.plan(workload, planner=name) for name in ("heft", "list")}
    page = plan_comparison_page(Comparison(plans), title="Plan")
    widths = [float(width) for width in re.findall(r'class="bar task"[^>]*width:([\d.]+)%', page)]
    ends = [plan.schedule.value for plan in plans.values()]
    assert widths == pytest.approx([100 * end / max(ends) for end in ends], abs=0.01)
    assert "Above bound" in page
    assert "Nodes used" not in page
