import pytest


def test_yaml_values_stay_as_typed(read):
    text = "jobs: [{name: no, runtime: 1:30:00, command: [echo, null, 1.10], env: {A: 010, B: on}}]"
    (job,) = read(text).jobs
    assert (job.name, job.step.runtime) == ("no", 5400)
    assert job.step.process.command == ("echo", "null", "1.10")
    assert job.step.process.env == (("A", "010"), ("B", "on"))


def test_json_numbers_stay_as_typed_and_null_leaves_a_key_out(read):
    text = '{"jobs": [{"name": "a", "cpu": null, "command": ["x", 1.10, true]}], "nodes": null}'
    (job,) = read(text).jobs
    assert (job.step.request.cpu, job.step.process.command) == (1000, ("x", "1.10", "true"))


def test_yaml_may_begin_with_a_brace(read):
    assert read("{jobs: [{name: a}]}").jobs[0].name == "a"


def test_the_documents_of_one_file_are_merged(read):
    assert len(read("---\njobs: [{name: a}]\n---\njobs: [{name: b, after: a}]\n---\n").jobs) == 2


def test_anchors_are_merged_under_a_mappings_own_keys(read):
    _, job = read("jobs: [&base {name: a, cpu: 2, retries: 1}, {name: b, <<: *base, cpu: 3}]").jobs
    assert (job.name, job.step.request.cpu, job.step.retries) == ("b", 3000, 1)


def test_a_shell_script_full_of_numbers_and_commas_is_not_taken_for_a_log(read):
    text = """
        jobs:
          - name: a
            command: |
              ; 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18
              cut kind,name,user,submit,start,end,cpu,memory,state
    """
    assert read(text).log is None


@pytest.mark.parametrize(
    "text",
    ["jobs:\n- name: a\n  cpu: 1\n  cpu: 2", '{"jobs": [\n{"name": "a",\n"cpu": 1,\n"cpu": 2}]}'],
)
def test_a_repeated_key_is_refused_with_both_lines(fault, text):
    assert fault(text).startswith('a:4: the key "cpu" is given twice, first on line 3.')


def test_errors_in_json_have_their_lines(faults):
    text = """
        {"jobs": [
          {"name": "a", "command": "echo \\" ] , {"},
          {"name": "b",
           "cpu": NaN},
          {"name": "c", "after": ["z"]}
        ]}
    """
    assert [fault.split()[0] for fault in faults(text)] == ["a:4:", "a:5:"]


@pytest.mark.parametrize(
    ("text", "start", "words"),
    [
        ('{"jobs": [\n{"name": "a"} {"name": "b"}]}', "a:2:", "not valid JSON"),
        ('{"jobs": [\n{"name": "\\ud800"}]}', "a:2:", "unpaired Unicode surrogate"),
        ("jobs:\n\t- name: a", "a:2:", "Indent with spaces"),
        ("nodes:\n  - {name: n[1-4]}", "a:2:", "in quotes"),
        ("jobs:\n  - name: \x1b[2J", "a:2:", r"control character \x1b"),
        ("jobs:\n  - {name: a, command: ! ls}", "a:2:", "YAML tag"),
        ("Try this:\n```yaml\njobs: []\n```", "a:2:", "Remove the ``` lines"),
        ("version:\xa01\njobs: []", "a:2:", "no-break space"),
        ("jobs: &j [*j]", "a:1:", "anchor &j is not defined"),
        ("Dear cluster, run my job.", "a:1:", "not a workload file, a job log"),
        ("jobs: " + "[" * 40 + "]" * 40, "a:1:", "nested more than 32 deep"),
        ("jobs: " + "[" * 100_000, "a:1:", "nest"),
        ('{"jobs": ' + "[" * 100_000, "a:", "nested more than 32 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_syntax_is_explained(fault, text, start, words):
    message = fault(text)
    assert message.startswith(start)
    assert words in message


def test_aliases_cannot_multiply_without_end(fault):
    levels = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 20)]
    assert "aliases up to here" in fault("\n".join(["k0: &k0 x", *levels]))
