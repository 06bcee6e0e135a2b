import copy
import json
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import moorage
from builders import resources
from command import Shell
from moorage.model.errors import InputError
from moorage.model.workload import Workload

NODES = """
nodes:
  - {name: "n[1-3]", cpu: 8, memory: 16Gi, tags: [os=centos6]}
  - {name: "g[1-2]", cpu: 8, memory: 16Gi, resources: {gpu: 4}, tags: [os=centos7, gpu]}
"""


def component(name, count=1, *constraints, **keys):
    policy = {"placement_policy": {"constraints": list(constraints)}} if constraints else {}
    return {"name": name, "number_of_containers": count, "launch_command": "true"} | policy | keys


def yarnfile(*components, **keys):
    top = {"name": "app", "version": "1", "resource": {"memory": "1024"}} | keys
    return json.dumps(top | {"components": components}, indent=1)


def policy(kind, *tags, **keys):
    return {"type": kind, "scope": "NODE", "target_tags": tags} | keys


def test_a_components_resource_replaces_the_services(read):
    own = {"cpus": 2, "memory": "2048", "additional": {"yarn.io/gpu": {"value": 4, "unit": ""}}}
    text = yarnfile(component("ps"), component("worker", 2, resource=own), component("idle", 0))
    workload = read(text)
    assert not workload.warnings
    assert [(c.name, c.count, c.request) for c in workload.services[0].containers] == [
        ("ps", 1, resources(1, 1)),
        ("worker", 2, resources(2, 2, gpu=4)),
    ]


def test_attributes_and_partitions_select_nodes_even_in_an_anti_affinity(read):
    nodes = {"node_attributes": {"os": ["centos6", "centos7"]}, "node_partitions": ["gpu"]}
    text = yarnfile(
        component("worker", 2, policy("ANTI_AFFINITY", "worker", **nodes)),
        component("ps", 2, policy("AFFINITY_WITH_CARDINALITY", "worker", min_cardinality=1)),
    )
    placed = moorage.plan(read(NODES, text), steps=10_000).placement["app"]
    assert placed["worker"] == ("g1", "g2")
    assert set(placed["ps"]) <= {"g1", "g2"}


def test_target_tags_count_only_their_own_service(read):
    lonely = component("web", 1, policy("ANTI_AFFINITY", "web"))
    workload = read(yarnfile(lonely), yarnfile(lonely, name="other"), nodes="1x2")
    assert not moorage.plan(workload, steps=10_000).unplaced


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"artifact": {"id": "nginx"}}, "artifact"),
        ({"restart_policy": "NEVER"}, "NEVER"),
        ({"configuration": {"files": [{}]}}, "configuration files"),
        ({"launch_command": "join ${CLUSTER_ZK_QUORUM}"}, "${CLUSTER_ZK_QUORUM}"),
    ],
)
def test_what_a_process_cannot_honour_is_planned_but_not_run(read, keys, why):
    workload = read(yarnfile(component("web", **keys)), nodes="1")
    assert why in str(workload.warnings[0])
    assert moorage.plan(workload, steps=1000).placement
    with pytest.raises(InputError, match="command"):
        moorage.run(workload)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"resource": {"memory": "2G"}}, 'a:13: component "web": resource.memory is 2G'),
        ({"resource": {"profile": "small"}}, "Write cpus and memory"),
        ({"resource": {"cpu": 1, "memory": 1}}, 'Did you mean "cpus"?'),
        ({"dependencies": ["db"]}, 'dependencies names "db", which is not a component'),
        ({"dependencies": ["web"]}, "makes a cycle"),
        ({"artifact": {"type": "SERVICE"}}, "stored in Hadoop"),
        ({"readiness_check": {"type": "PORT"}}, "has no port"),
        ({"number_of_containers": None}, "has no number_of_containers"),
        ({"placement_policy": {"constraints": [{"type": "AFFINITY"}]}}, "has no scope"),
    ],
)
def test_a_mistake_is_explained(fault, keys, message):
    assert message in fault(yarnfile(component("web") | keys))


def test_a_component_starts_once_those_that_it_depends_on_answer(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    listen = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); time.sleep(60)"
    database = component(
        "db",
        launch_command=f'sleep 0.3; echo db >>order; {sys.executable} -c "{listen}"',
        readiness_check={"type": "PORT", "properties": {"port": port}},
    )
    web = component(
        "web",
        launch_command='echo "$WHO ${COMPONENT_ID}" >>order; sleep 60',
        dependencies=["db"],
        configuration={"env": {"WHO": '"${COMPONENT_INSTANCE_NAME}" of ${SERVICE_NAME}'}},
    )
    shell = Shell(tmp_path)
    shell.write("Yarnfile", yarnfile(database, web, resource={"memory": "256"}))
    wait = "until grep -q web order; do sleep 0.05; done"
    shell.write("job.yaml", f"jobs: [{{name: use, after: app, time_limit: 20, command: {wait}}}]")
    shell.moorage("run", "Yarnfile", "job.yaml", "--nodes", "1x4")
    assert Path(tmp_path, "order").read_text().splitlines() == ["db", '"web-0" of app 0']


@pytest.mark.parametrize(("path", "exit_code"), [("204", 0), ("503", 1)])
def test_an_http_check_goes_by_the_status(read, path, exit_code):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(int(self.path[1:]))
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://${{THIS_HOST}}:{server.server_port}/{path}"
        check = {"type": "HTTP", "properties": {"url": url, "timeout": "20000"}}
        (web,) = read(yarnfile(component("web", readiness_check=check))).services[0].containers
        assert subprocess.run(web.process.ready, check=False).returncode == exit_code


RICH = json.loads(
    yarnfile(
        component("db", 2, policy("AFFINITY_WITH_CARDINALITY", "db", max_cardinality=1)),
        component(
            "web",
            1,
            policy("AFFINITY", "db", node_attributes={"os": ["centos6"]}, node_partitions=["gpu"]),
            dependencies=["db"],
            resource={"cpus": 1, "memory": "9", "additional": {"x": {"value": 1, "unit": "k"}}},
            readiness_check={"type": "HTTP", "properties": {"url": "http://${THIS_HOST}/"}},
            configuration={"env": {"A": "$B"}, "properties": {}, "files": []},
        ),
    )
)
WORDS = st.sampled_from(["name", "type", "value", "db", "web", "gpu", "PORT", ""]) | st.text()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@given(st.data())
def test_any_yarnfile_is_read_or_refused(read, data):
    tree = copy.deepcopy(RICH)
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(slots(tree))))
        if isinstance(holder, dict) and data.draw(st.booleans()):
            holder[data.draw(WORDS)] = holder.pop(key)
        else:
            holder[key] = data.draw(VALUES)
    try:
        outcome = read(NODES, json.dumps(tree))
    except InputError as error:
        outcome = error
    assert isinstance(outcome, Workload) or all(c.origin for c in outcome.diagnostics)
