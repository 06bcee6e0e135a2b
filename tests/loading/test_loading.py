import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.errors import InputError
from moorage.model.queue_policy import Backfill
from moorage.model.resources import UNLIMITED, Resources

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


WORKLOAD = example("workload.md", "yaml")
SAMPLES = [
    WORKLOAD,
    json.dumps(yaml.safe_load(WORKLOAD), indent=1),
    example("history.md", "swf"),
    example("history.md", "csv"),
]


def test_the_examples_of_the_docs_load_together_without_a_warning(read):
    workload = read(WORKLOAD, *SAMPLES[2:])
    assert (len(workload.work), len(workload.log), workload.warnings) == (4, 5, ())
    assert workload.read_seconds > 0


def test_json_and_yaml_say_the_same(read):
    assert read(SAMPLES[0]) == read(SAMPLES[1])


@pytest.mark.parametrize(("flag", "cpu"), [("2", 1000), ("2x32", 32_000), ("2X0.5", 500)])
def test_the_nodes_flag_replaces_the_nodes_of_files(read, flag, cpu):
    nodes = read("nodes: [{name: big, cpu: 64}]", nodes=flag).cluster.nodes
    assert [(n.name, n.capacity) for n in nodes] == [
        (name, Resources(cpu, UNLIMITED)) for name in ("n1", "n2")
    ]


@pytest.mark.parametrize("flag", ["", "0", "2x", "2x0", "x4", "1.5", "99999999", "2x3x4"])
def test_a_bad_nodes_flag_is_refused(fault, flag):
    assert fault(nodes=flag).startswith(f'--nodes is "{flag}"')


def test_groups_must_fit_the_nodes_of_the_flag(fault):
    assert "--nodes replaces" in fault("nodes: [{name: g1}]\ngroups: {rack: {r1: g1}}", nodes="2")


def test_the_policy_flag_overrides_files(read):
    workload = read("policy: {queue: {backfill: easy}}", preset="fcfs")
    assert workload.policy.queue.backfill is Backfill.NONE


def test_errors_come_flags_first_and_then_file_by_file(faults):
    found = faults("\n\njobs: [{name: a, after: b}]", "; MaxProcs: 4\n1 2", nodes="many")
    assert [fault.split()[0] for fault in found] == ["--nodes", "a:2:", "b:2:"]


def test_a_name_is_not_called_unknown_while_a_file_cannot_be_parsed(fault):
    assert "not valid YAML" in fault("jobs: [{name: a, after: b}]", "jobs: [{name: b")


def gives_a_workload_or_an_input_error(read, content):
    try:
        workload = read(content)
    except InputError as error:
        said = str(error)
    else:
        said = "".join(map(str, workload.warnings))
        assert workload.cluster is None or workload.cluster.scopes
        assert all(set(work.after) <= {w.name for w in workload.work} for work in workload.work)
    assert said.replace("\n", "").isprintable()


SPLINTERS = st.sampled_from(
    [*"{}[]:,;-\"'&*!|\t\r\n\0\x1b .e0é", "&a ", "*a", "<<: ", "---\n", "null", "\\ud800", "9" * 30]
)


@given(st.binary() | st.lists(SPLINTERS).map(lambda parts: "".join(parts).encode()))
def test_no_bytes_give_a_traceback(read, raw):
    gives_a_workload_or_an_input_error(read, raw)


@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), SPLINTERS)),
)
def test_no_damage_to_a_file_gives_a_traceback(read, text, edits):
    for where, cut, splinter in edits:
        start = int(where * len(text))
        text = text[:start] + splinter + text[start + cut :]
    gives_a_workload_or_an_input_error(read, text.encode())


KEYS = st.sampled_from([*sorted(set(re.findall(r"(\w+):", WORKLOAD))), "", "[key]", "nam", "a b"])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | SPLINTERS | KEYS
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=5,
)


def holders(value):
    if isinstance(value, dict | list) and value:
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from holders(inner)


@given(st.data(), st.sampled_from([json.dumps, yaml.safe_dump]))
def test_no_value_in_any_place_gives_a_traceback(read, data, dump):
    tree = json.loads(SAMPLES[1])
    for _ in range(data.draw(st.integers(1, 4))):
        places = list(holders(tree))
        holder = places[data.draw(st.integers(0, len(places) - 1))]
        if isinstance(holder, dict):
            holder[data.draw(st.sampled_from(list(holder)) | KEYS)] = data.draw(VALUES)
        else:
            holder[0] = data.draw(VALUES)
    gives_a_workload_or_an_input_error(read, dump(tree).encode())
