import pytest


def test_errors_of_shape_and_of_reference_come_together_in_line_order(faults):
    assert faults("""
        jobs:
          - {name: first, after: [second], cpuu: 2}
          - {name: second, after: [first, wbe]}
        services:
          - name: web
            containers:
              - name: app
                memory: 512
            constraints: [{target: web, min: 2, max: 1, scope: rak}]
    """) == [
        'a:2: job "first": cpuu is an unknown key.\nDid you mean "cpu"?',
        'a:2: job "first": after makes a cycle: first waits for second waits for first.\n'
        "Remove one of these dependencies.",
        'a:3: job "second": after names "wbe", which is not a job, service or workflow.\n'
        'Did you mean "web"?',
        'a:8: service "web", container "app": memory is 512, which has no unit.\n'
        "Write 512Mi or 512Gi.",
        'a:9: service "web", constraint 1: min is 2, which is above max, 1.\n'
        "No count is in that range: lower min, or raise max.",
        'a:9: service "web", constraint 1: scope is "rak", which is not a group.\n'
        'Did you mean "rack"?',
    ]


def constraint(text):
    return f"services: [{{name: s, containers: [{{name: c}}], constraints: [{text}]}}]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version: 2", "Upgrade moorage"),
        ("jobs: {name: a}", "jobs is a mapping, where a list belongs"),
        ("jobs: [a]", 'job 1 is "a", where a mapping belongs'),
        ("jobs: [{cpu: 1}]", "job 1 has no name"),
        ("jobs: [{name: a/b}]", "contains a /"),
        ("jobs: [{name: 17}]", "all digits"),
        ("jobs: [{name: a, zzz: 1}]", "The keys here are name, "),
        ("outages: [{nodes: n1, at: soon}]", "outage 1: at is soon"),
        ("jobs: [{name: a, command: echo a, b}]", "b is an unknown key"),
        ("jobs: [{name: a, command: []}]", "command is empty"),
        ('jobs: [{name: a, command: "a\\0b"}]', "NUL"),
        ('jobs: [{name: a, env: {A: "\\0"}}]', "env.A contains a NUL"),
        ("jobs: [{name: a, env: {A=B: 1}}]", "env.A=B is not the name of a variable"),
        ("jobs: [{name: a, resources: {cpu: 1}}]", "Write cpu beside resources"),
        ("jobs: [{name: a, tags: 'x,y'}]", "A list is written [a, b]"),
        ("jobs: [{name: a, count: 0}]", "out of range"),
        ("jobs: [{name: a, count: 1.5}]", "not a whole number"),
        ("jobs: [{name: a, time_limit: 0}]", "Leave it out for no limit"),
        ("jobs: [{name: a, array: '1-5,3'}]", "the index 3 more than once"),
        ("jobs: [{name: a, array: 1-999999999}]", "jobs and tasks above 5,000,000"),
        ("jobs: [{name: a, count: 9999, memory: 1Pi}]", "of memory in all"),
        ("jobs: [{name: a, after: a}]", "a waits for a."),
        ("nodes: [{name: n, cpu: 0}]", "cpu is 0, which is not above zero"),
        ("nodes: [{name: n, speed: .inf}]", "not a number"),
        ("nodes: [{name: 'a[1-9999]b[1-9999]'}]", "nodes above 1,000,000"),
        ("nodes: [{name: 'n[1-3]'}, {name: 'n[2-4]'}]", 'repeats the name "n2", "n3"'),
        ("nodes: [{name: n01}]\ngroups: {rack: {r: n1}}", 'Did you mean "n01"?'),
        ("nodes: [{name: n}]\ngroups: {node: {r: n}}", "scope of single nodes"),
        ("groups: {rack: {}}", "has no sets"),
        ("nodes: [{name: n, tags: s}]\n" + constraint(""), 'which service "s" carries too'),
        ("services: [{name: s}]", 'service "s": containers is missing'),
        ("services: [{name: s, containers: [{name: c}, {name: c}]}]", 'repeats the name "c"'),
        ("workflows: [{name: w, tasks: []}]", "tasks is empty"),
        ("workflows: [{name: w, tasks: [{name: a, after: b}]}]", "not a task of this workflow"),
        ("workflows: [{name: w, tasks: [{name: a, after: {a: 5}}]}]", '"a" is 5, which has no'),
        (constraint("{max: 1}"), "has no target"),
        (constraint("{target: s}"), "neither min nor max"),
        (constraint("{target: s, max: 1, weight: 0}"), "out of range"),
        (constraint("{any_of: []}"), "any_of is empty"),
        (constraint("{any_of: [[]]}"), "any_of option 1 is empty"),
        (constraint("{any_of: [[{min: 1}]]}"), "any_of option 1, term 1 has no target"),
        (
            constraint("{scope: rack, any_of: [[{target: s, min: 1}]]}"),
            "cannot be combined with any_of",
        ),
        ("policy: {efficiency: {utilization: 0}}", "no weight above zero"),
    ],
)
def test_a_mistake_is_explained(fault, text, words):
    assert words in fault(text)


@pytest.mark.parametrize(
    "text",
    [
        "jobs: [{nmae: a}, {name: b, after: a}]",
        "jobs: [{name: a b}, {name: c, after: a b}]",
        "job: [{name: a}]\nworkflows: [{name: w, after: a, tasks: [{name: t}]}]",
        "jobs: [{name: a, cpus: many}]",
        "services: [{name: s, container: [{name: c}]}]",
        "services: [{name: s, containers: [{name: 1}]}]",
        "nodes: [{name: 'n[2-1]'}]\ngroups: {rack: {r: n1}}",
        "groups: {zone: [n1]}\n" + constraint("{target: s, max: 0, scope: zone}"),
        constraint("{target: s, max: -1}"),
        constraint("{any_of: [{target: s, max: 1}]}"),
    ],
)
def test_one_mistake_is_one_error(faults, text):
    assert len(faults(text)) == 1


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("policy: {cpu: {percent: 0.8}}", "from 1 to 100"),
        ("policy: {cpu: {percent: half}}", "from 1 to 100"),
        ("policy: {cpu: {strict: very}}", "true or false"),
        ("policy: {cpu: {period: 100}}", "from 1ms to 1s"),
        ("jobs: [{name: a, processes: 0}]", "from 1 to 4,194,304"),
    ],
)
def test_a_limit_that_the_kernel_cannot_keep_is_refused(fault, text, remedy):
    assert remedy in fault(text)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("exchange: 1MB", "work"),
        ("work: 0", "is not above zero"),
        ("work: 1, iterations: 0", "iterations"),
        ("work: 1, runtime: 5m", "does not apply to a ring"),
        ("work: 1, image: python", "rings run on the local engine"),
    ],
)
def test_a_bad_ring_is_refused(fault, keys, said):
    assert said in fault(f"rings: [{{name: heat, {keys}}}]")


def test_a_name_is_unique_across_files_and_kinds_of_work(fault):
    message = fault("jobs: [{name: x}]", "version: 1\nworkflows: [{name: x, tasks: [{name: t}]}]")
    assert message.startswith('b:2: workflow "x" repeats the name "x", first given at a:1.')


def test_a_long_cycle_is_named_by_its_ends(fault):
    tasks = ", ".join(f"{{name: t{n}, after: t{(n + 1) % 2000}}}" for n in range(2000))
    message = fault(f"workflows: [{{name: w, tasks: [{tasks}]}}]")
    assert "t0 waits for t1 waits for t2" in message
    assert "t17 waits for ... waits for t0." in message


def test_what_a_terminal_would_obey_is_shown_as_text(fault):
    assert r"name is \x1b[2J, which" in fault('jobs: [{name: "\\e[2J"}]')


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("running_on: n2", 'running_on names "n2", which is not a node'),
        ("running_on: [n1, n1]", "running_on names 2 replicas, and count is 1"),
        ("running_on: n1, resources: {gpu: 1}", 'asks for "gpu", which no node has'),
    ],
)
def test_what_runs_must_be_able_to(fault, keys, cause):
    services = f"services: [{{name: s, containers: [{{name: c, {keys}}}]}}]"
    assert cause in fault("nodes: [{name: n1}]", services)


def test_a_skew_goes_with_no_other_bound(fault):
    assert "cannot be combined with min or max" in fault(
        constraint("{target: s, max: 1, max_skew: 1}")
    )
