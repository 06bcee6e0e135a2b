from dataclasses import astuple
from pathlib import Path

import pytest

from builders import any_of, cluster, container, job, node, rule, service, task, term, workflow
from moorage.model.policy import Objectives, Policy, Scoring
from moorage.model.queue_policy import Backfill
from moorage.model.work import Process


def test_nodes_and_groups(read):
    text = """
        nodes:
          - {name: "n[1-2]", cpu: 4, tags: ssd}
          - {name: g, memory: 8Gi, resources: {gpu: 2, fpga: 0}, speed: 2}
        groups:
          rack: {r1: ["n[1-2]", n1], r2: "n2,g"}
    """
    nodes = [node("n1", tagged="ssd"), node("n2", tagged="ssd"), node("g", 1, 8, gpu=2, speed=2)]
    groups = {"rack": {"r1": ["n1", "n2"], "r2": ["n2", "g"]}}
    assert read(text).cluster == cluster(nodes, groups=groups)


def test_a_service_and_its_constraints(read):
    workload = read("""
        services:
          - name: db
            user: ana
            priority: -2
            retries: 0
            containers: [{name: main, count: 3, cpu: 500m, memory: 2Gi, tags: [a, b]}]
            constraints:
              - {subject: a, target: [a, b], min: 1, scope: rack, weight: 2}
              - any_of: [[{target: db/main, max: 0}], [{target: a, min: 1}, {target: b, max: 2}]]
        constraints: [{target: db, max: 3}]
    """)
    expected = service(
        "db",
        rule(["a", "b"], subject="a", min=1, scope="rack", weight=2),
        any_of([term("db/main", max=0)], [term("a", min=1), term("b", max=2)]),
        containers=[container(count=3, cpu=0.5, memory=2, tagged=["a", "b"])],
        user="ana",
        priority=-2,
        retries=0,
    )
    assert (workload.services, workload.constraints) == ((expected,), (rule("db", max=3),))
    assert (workload.cluster, workload.warnings) == (None, ())


def test_jobs_and_workflows_with_their_origins(read):
    workload = read("""
        jobs:
          - {name: train, count: 2, cpu: 0, resources: {gpu: 4}, time_limit: 2h, submit: 10m}
        workflows:
          - name: align
            after: train
            tasks:
              - {name: index, runtime: 5m}
              - {name: map, after: [index], retries: 2}
    """)
    tasks = task("index", runtime=300), task("map", after="index", retries=2)
    assert workload.jobs == (job("train", count=2, cpu=0, gpu=4, time_limit=7200, submit=600),)
    assert workload.workflows == (workflow("align", *tasks, after="train"),)
    places = [*workload.work, workload.workflows[0].tasks[1]]
    assert [str(each.origin) for each in places] == ["a:2", "a:4", "a:8"]


def test_a_task_may_say_how_much_each_parent_sends(read):
    text = "workflows: [{name: w, tasks: [{name: a}, {name: b}, {name: c, after: {a: 3GB, b}}]}]"
    assert read(text).workflows[0].tasks[2].parents == {"a": 3 * 10**9, "b": 0}


@pytest.mark.parametrize(
    ("array", "indices"),
    [
        ("1-3", (1, 2, 3)),
        ("1,3,5-6", (1, 3, 5, 6)),
        ("0-12:5", (0, 5, 10)),
        ("[4, 1-2]", (4, 1, 2)),
    ],
)
def test_arrays(read, array, indices):
    assert read(f"jobs:\n- name: a\n  array: {array}").jobs[0].array == indices


def test_containers_and_tasks_inherit_env_and_workdir(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ana")
    workload = read("""
        services:
          - name: db
            env: {A: 1, B: 2}
            workdir: data
            containers: [{name: main, command: ./db $A, ready: [ping], env: {B: 3}}]
        workflows:
          - name: w
            workdir: /srv
            tasks: [{name: a, command: [a]}, {name: b, command: [b], workdir: ~/b}]
        jobs: [{name: j, command: [ls]}]
    """)
    assert workload.services[0].containers[0].process == Process(
        ("sh", "-c", "./db $A"), tmp_path / "data", (("A", "1"), ("B", "3")), ("ping",)
    )
    steps = [each.step for each in (*workload.workflows[0].tasks, *workload.jobs)]
    assert [s.process.workdir for s in steps] == [Path("/srv"), Path("/home/ana/b"), tmp_path]


def test_defaults_fill_in_the_work_of_all_files_but_not_a_zero(read):
    workload = read(
        "policy: {defaults: {cpu: 2, memory: 1Gi, retries: 3}}",
        """
        jobs: [{name: plain}, {name: zero, cpu: 0, memory: 0, retries: 0}]
        services: [{name: db, containers: [{name: main}]}]
        """,
        "policy: {defaults: {memory: 2Gi, time_limit: 1m}}",
    )
    assert workload.jobs == (
        job("plain", cpu=2, memory=2, retries=3, time_limit=60),
        job("zero", cpu=0, time_limit=60),
    )
    assert workload.services == (service("db", cpu=2, memory=2),)


@pytest.mark.parametrize(
    ("policies", "backfill"),
    [
        (["{preset: fcfs}"], Backfill.NONE),
        (["{preset: fcfs, queue: {backfill: easy}}"], Backfill.EASY),
        (["{queue: {backfill: easy}}", "{preset: FCFS}"], Backfill.NONE),
        (["{preset: fcfs}", "{objectives: {nodes: 1}}"], Backfill.NONE),
    ],
)
def test_the_last_word_on_the_queue_counts(read, policies, backfill):
    assert read(*(f"policy: {policy}" for policy in policies)).policy.queue.backfill is backfill


def test_weights_that_a_file_names_replace_the_whole_set(read):
    first = "policy: {objectives: {violations: 3}, efficiency: {utilization: 2, class_wait: 1}}"
    assert read(first, "policy: {objectives: {nodes: 1, moves: 0}}").policy == Policy(
        objectives=Objectives(nodes=1), scoring=Scoring(weights={"utilization": 2, "class_wait": 1})
    )


def test_a_later_cpu_policy_replaces_key_by_key(read):
    files = "policy: {cpu: {percent: 80%, strict: yes}}", "policy: {cpu: {period: 1s, strict: No}}"
    assert astuple(read(*files).policy.cpu) == (80, False, 1)


def test_the_limit_on_processes_has_a_default(read):
    jobs = "jobs: [{name: a, command: x}, {name: b, command: x, processes: 2}]"
    workload = read(jobs, "policy: {defaults: {processes: 50}}")
    assert [job.step.process.most_processes for job in workload.jobs] == [50, 2]


def test_a_name_is_the_same_however_its_accents_were_saved_but_a_command_is_left_alone(read):
    workload = read("jobs: [{name: cafe\u0301, command: [cafe\u0301]}, {name: b, after: caf\xe9}]")
    assert workload.jobs[0].name == workload.jobs[1].after[0] == "caf\xe9"
    assert workload.jobs[0].step.process.command == ("cafe\u0301",)


def test_a_tag_that_nothing_carries_is_a_warning(read):
    workload = read("""
        nodes: [{name: n1, tags: nvme}]
        jobs: [{name: j, tags: batch}]
        services:
          - name: web
            containers: [{name: app}]
            constraints:
              - {target: [nvem, batch], min: 1}
              - {subject: batch, target: web, max: 0}
        constraints: [{subject: web/app, target: web, max: 1}, {subject: nvme, target: web, max: 1}]
    """)
    unknown, unbound, operators = map(str, workload.warnings)
    assert unknown == (
        'a:7: service "web", constraint 1: target names the tag "nvem", which nothing carries.\n'
        'Did you mean "nvme"?'
    )
    assert unbound.startswith('a:8: service "web", constraint 2: subject matches no container')
    assert operators.startswith("a:9: constraint 2: subject matches no container")


def test_running_on_keeps_repeats_and_a_skew_stands_alone(read):
    (web,) = read("""
        nodes: [{name: "n[1-3]"}]
        services:
          - name: web
            containers: [{name: c, count: 5, running_on: [n1, n1, "n[2-3]"]}]
            constraints: [{target: web, max_skew: 0}]
    """).services
    assert web.containers[0].running_on == ("n1", "n1", "n2", "n3")
    assert [term.max_skew for term in web.constraints[0].terms()] == [0]
