import json

import pytest

from builders import cluster, resources
from moorage.files.diagnostics import Diagnostics
from moorage.importers.task_graphs import within_cores
from moorage.model.resources import Resources


def file(link, name, size=1):
    return {"link": link, "name": name, "size": size}


def old(*tasks, key="tasks"):
    return json.dumps({"name": "mosaic", "workflow": {key: tasks}}, indent=1)


def new(tasks, files, runs):
    sizes = [{"id": name, "sizeInBytes": size} for name, size in files.items()]
    plan = {"tasks": tasks, "files": sizes}
    return json.dumps({"workflow": {"specification": plan, "execution": {"tasks": runs}}})


@pytest.mark.parametrize("key", ["jobs", "tasks"])
def test_an_edge_carries_what_its_parent_writes_and_its_child_reads(read, key):
    made = [file("output", "x", 10), file("output", "y", 200), file("output", "z", 3000)]
    used = [file("input", "x", 99), file("input", "z"), file("input", "from outside")]
    text = old(
        {"name": "a", "id": "ID1", "runtime": 1.5, "files": made, "children": ["c"]},
        {"name": "b", "id": "ID2", "runtime": 0, "files": used, "parents": ["a", "a"]},
        {"name": "c", "id": "ID3", "runtimeInSeconds": 2},
        key=key,
    )
    assert read.edges(text) == {("a", "b"): 3010, ("a", "c"): 0}
    assert [task.step.runtime for task in read.tasks(text).values()] == [1.5, 0, 2]
    assert read(text).workflows[0].name == "mosaic"


def test_schema_1_5_links_by_id_as_names_repeat(read):
    tasks = [
        {"name": "map", "id": "m1", "outputFiles": ["x"], "children": ["m2"]},
        {"name": "map", "id": "m2", "inputFiles": ["x"], "parents": ["m1"]},
    ]
    runs = [{"id": "m2", "runtimeInSeconds": 2}, {"id": "m1", "runtimeInSeconds": 1}]
    text = new(tasks, {"x": 7}, runs)
    assert read.edges(text) == {("m1", "m2"): 7}
    assert read.tasks(text)["m2"].step.runtime == 2
    assert read(text).workflows[0].name == "given"


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [
        ({"cores": None, "avgCPU": 380}, Resources(1000, 0)),
        ({"cores": 0.2, "memory": 5}, Resources(1000, 5000)),
        ({"coreCount": 3.5, "memory": 5, "memoryInBytes": 5120}, Resources(4000, 5120)),
    ],
)
def test_recorded_cores_and_memory_are_asked_for(read, recorded, asked):
    assert read.tasks(old({"name": "a", "runtime": 1, **recorded}))["a"].step.request == asked


def test_a_task_takes_no_more_cores_than_the_largest_node_has(read):
    tasks = ({"name": f"t{n}", "runtime": 1, "cores": n} for n in (1, 16))
    warnings = Diagnostics()
    fitted = within_cores(read(old(*tasks)).workflows[0], cluster(cpu=2), warnings)
    assert [task.step.request for task in fitted.tasks] == [resources(1), resources(2)]
    assert '1 task, such as "t16". Each takes 2 cores' in warnings.in_order([])[0].cause


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"runtime": None}, "has no runtime"),
        ({"runtime": -1}, 'has runtime "-1", which is negative'),
        ({"runtime": 10**400}, "which is too large"),
        ({"runtime": float("nan")}, "which is not a number"),
        ({"runtime": True}, "which is not a number"),
        ({"cores": [2]}, "which is not a number"),
        ({"parents": ["frist"]}, 'the parent "frist", which is not a task.\nDid you mean "first"?'),
        ({"children": ["third"]}, 'the child "third", which is not a task'),
        ({"parents": "first"}, "not a list of names"),
        ({"parents": ["second"]}, "is in a cycle: second waits for second"),
        ({"files": [file("output", "x", -5)]}, 'a file "x" of size "-5", which is negative'),
        ({"files": [file("output", "x", None)]}, 'writes "x", which has no size'),
        ({"files": ["x"]}, "has files that cannot be read"),
    ],
)
def test_an_error_is_reported_with_its_task_and_line(read, keys, fault):
    text = old({"name": "first", "runtime": 1}, {"name": "second", "runtime": 1, **keys})
    assert read.fault(text).startswith('given.txt:10: task "second" ')
    assert fault in read.fault(text)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (old(), "has 0 tasks"),
        ('{"schemaVersion": "1.5",\n"workflow": {},}', ":2: this is not valid JSON"),
        (old({"runtime": 1}), "workflow.tasks[0] has no name"),
        (old({"name": "\ud800", "runtime": 1}), "empty or not text"),
        (old(*[{"name": "a", "runtime": 1}] * 2), "is given twice"),
        ('{"workflow": {"specification": 3}}', "workflow.specification.tasks is not a list"),
        (new([{"id": "a"}], {}, []), "has no runtime"),
    ],
)
def test_a_file_of_the_wrong_shape_is_refused(read, text, fault):
    assert fault in read.fault(text)


@pytest.mark.parametrize(
    "text", ['{"groups": {"workflow": {"a": "n1"}}}', '{"workflow": {', "graph: 1", "<html/>"]
)
def test_other_files_are_left_to_other_readers(read, text):
    assert read(text) is None
