import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from builders import cluster, node, step, workflow
from moorage.importers.dot import dot_lines
from moorage.model.cluster import Contention, Network
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.model.work import Task


def runtimes(read, text):
    return {name: task.step.runtime for name, task in read.tasks(text).items()}


def test_weights_are_runtimes_and_seconds_of_transfer(read):
    text = 'digraph "fork" { a [Weight=2.5]; a -> b [Weight=.25]; b [Weight="1e2"]; }'
    assert runtimes(read, text) == {"a": 2.5, "b": 100}
    assert read.edges(text) == {("a", "b"): 0.25}
    assert read(text).implied_network == Network(model=Contention.IDEAL, bandwidth=1)


def test_defaults_hold_for_what_is_new_in_their_own_scope(read):
    text = """digraph { rankdir=LR; node [Weight=1] a
        subgraph s { node [Weight=2] a b } c
        node [Weight=3] subgraph s { d } { e } }"""
    assert runtimes(read, text) == {"a": 1, "b": 2, "c": 1, "d": 2, "e": 3}


def test_edges_join_chains_lists_and_subgraphs(read):
    text = """DiGraph { node [Weight=1]; edge [Weight=2]
        a:out:s -> {b; subgraph {c}} -> d [color=red; weight=9][Weight=3]
        a, b -> e }"""
    edges = {"".join(pair): size for pair, size in read.edges(text).items()}
    assert edges == {"ab": 3, "ac": 3, "bd": 3, "cd": 3, "ae": 2, "be": 2}


@pytest.mark.parametrize(("kind", "size"), [("digraph", 5), ("strict digraph", 3)])
def test_repeated_edges_add_up_unless_the_graph_is_strict(read, kind, size):
    text = kind + " { node [Weight=1] a -> b [Weight=2] a -> b [Weight=3] a -> b }"
    assert read.edges(text) == {("a", "b"): size}


def test_names_are_spelled_in_many_ways(read):
    text = (
        '/* a */ // b\r\n# 1 "c"\rdigraph { node [Weight=1, label=<<b>x</b>>]\n'
        r'"say \"hi\"" "a" + "b" żółć -1.5 "node" "x // y" "lo\ng" <i>'.replace("\\n", "\\\nn")
        + "}"
    )
    names = ['say "hi"', "ab", "żółć", "-1.5", "node", "x // y", "long", "i"]
    assert list(read.tasks(text)) == names


def test_each_graph_is_a_workflow(read):
    part = read("digraph one { a [Weight=1] } digraph { a [Weight=2] }")
    assert [each.name for each in part.workflows] == ["one", "given"]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("a -> b }", 'task "b" has no runtime'),
        ("b [Weight=-1] }", 'has Weight "-1", which is negative'),
        ("b [Weight=inf] }", "which is too large"),
        ("b [Weight=1, memory=4] }", "has a memory that is 4, which has no unit"),
        ("b [Weight=1] a -> b [Weight=lots] }", 'has an edge of Weight "lots"'),
        ("b [Weight=1] b -> b }", "is in a cycle: b waits for b"),
        ("a -- b }", 'a name or a value should come here, not "--"'),
        ("a [Weight] }", '"=" should come here, not "]"'),
        ("a", '"}" should come here, not the end of the file'),
        ('"a }', "never ends"),
        ("/* a }", "never ends"),
        ("{" * 5000, "nested more than"),
        ("} graph { a -- b }", "is undirected"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_is_reported_with_its_line(read, body, fault):
    told = read.fault("digraph { a [Weight=1]\n" + body)
    assert told.startswith("given.txt:2: ")
    assert fault in told


_LETTERS = st.sampled_from('\\"\n <>&;{}nN') | st.characters(min_codepoint=32, codec="utf-8")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)
@given(
    names=st.lists(st.text(_LETTERS, min_size=1), min_size=2, max_size=2, unique=True),
    runtime=st.floats(0, 1e9),
    size=st.floats(0, 1e15),
)
def test_a_written_plan_loads_back(read, names, runtime, size):
    first, second = names
    flow = workflow(
        f"of {first}",
        Task(name=first, step=step(cpu=0.5, memory=2, runtime=runtime)),
        Task(name=second, step=step(runtime=1), parents={first: size}),
    )
    plan = WorkflowPlan(1, 1, dict.fromkeys(names, Slot("n1", 0, 1)), critical_path=(first, second))
    assert read("".join(dot_lines(flow, plan, cluster()))).workflows == (flow,)


def test_a_written_task_tells_its_node_its_times_and_whether_it_is_critical():
    flow = workflow("w", Task(name="a&\\N", step=step(), runtime_on={"fast": 3.0}))
    plan = WorkflowPlan(4, 3, {"a&\\N": Slot("fast", 1.0, 4.0)}, critical_path=("a&\\N",))
    assert list(dot_lines(flow, plan, cluster([node("fast", speed=2)])))[3] == (
        r'  "a&\\N" [Weight=6, Processor="fast", Start=1, Finish=4, '
        r'label="a&amp;\\N\nfast, 1s to 4s", color=firebrick, penwidth=2.5];' + "\n"
    )
