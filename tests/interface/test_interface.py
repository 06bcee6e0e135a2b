"""What programs outside are written against. A released line of these files may never go.

`MOORAGE_TEST_ACCEPT=1 make test ARGS=tests/interface` writes the files anew.
"""

import inspect
import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

import logs
import moorage
from command import EXAMPLES, Shell
from moorage.cli import main
from moorage.cli.app import application
from moorage.ring import Balancer
from moorage.spec.schema import json_schema
from servers import Served

HERE = Path(__file__).parent
OWN_NAMES = "x"
"""What the names in this folder's workloads begin with, to tell them from keys."""
SHARED = {"metrics", "efficiency", "breakdown"}
"""These are the same wherever they stand, and are listed once."""
OPEN = {"policy", "env", "parts", "states", "resource_utilization"}
"""These hold a policy's keys, or variables, states or resources."""


def assert_pinned(name, lines):
    text = "".join(f"{line}\n" for line in sorted(set(lines)))
    if os.environ.get("MOORAGE_TEST_ACCEPT"):
        (HERE / name).write_text(text)
    assert text == (HERE / name).read_text()


def flags_of(app, path, defaults):
    """Without the `defaults` of the whole, it would list a `--no-json` that no command takes."""
    yield path
    if app.default_command:
        for argument in app.assemble_argument_collection(default_parameter=defaults):
            yield from (f"{path} {name}" for name in argument.names)
    for name in app:
        if not name.startswith("-"):
            yield from flags_of(app[name], f"{path} {name}", defaults)


def test_commands_and_flags():
    app = application()
    assert_pinned("commands.txt", flags_of(app, "moorage", app.default_parameter))


def keys_allowed(schema, definitions, path=""):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    yield from (f"{path} = {word}" for word in schema.get("enum", ()))
    for key, inner in schema.get("properties", {}).items():
        yield f"{path}.{key}"
        yield from keys_allowed(inner, definitions, f"{path}.{key}")
    for choice in schema.get("anyOf", ()):
        yield from keys_allowed(choice, definitions, path)
    for kind, step in (("items", "[]"), ("additionalProperties", ".*")):
        if schema.get(kind):
            yield from keys_allowed(schema[kind], definitions, path + step)


def test_keys_of_the_workload_file():
    schema = json_schema()
    assert_pinned("file-keys.txt", keys_allowed(schema, schema["$defs"]))


def test_an_editor_takes_the_examples_and_marks_a_wrong_key(tmp_path):
    shell = Shell(tmp_path)
    schema = json.loads(shell.moorage("schema").stdout)
    for example in [*EXAMPLES.glob("*.yaml"), *HERE.glob("*/*.yaml")]:
        jsonschema.validate(yaml.safe_load(example.read_text()), schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid(
        {"jobs": [{"name": "a", "cpus": 1}]}
    )
    shell.write("work.json", '{"$schema": "moorage.json", "jobs": [{"name": "a"}]}')
    assert len(moorage.load(tmp_path / "work.json").work) == 1


def parameters_of(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        where = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
        plain = isinstance(parameter.default, str | int | float | None)
        yield f"{name}({where}{parameter.name}{f'={parameter.default!r}' if plain else ''})"


def python_names():
    for name in moorage.__all__:
        yield f"moorage.{name}"
        if inspect.isfunction(found := getattr(moorage, name)):
            yield from parameters_of(f"moorage.{name}", found)
    for name, member in vars(Balancer).items():
        if name == "__init__" or not name.startswith("_"):
            yield f"moorage.ring.Balancer.{name}"
            if inspect.isfunction(member):
                yield from parameters_of(f"moorage.ring.Balancer.{name}", member)


def test_python_names():
    assert_pinned("python.txt", python_names())


def keys_given(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            below = f"{path}.{'*' if key.startswith(OWN_NAMES) else key}"
            yield below
            if key in SHARED:
                yield from keys_given(inner, f"*.{key}")
            elif key not in OPEN:
                yield from keys_given(inner, below)
    elif isinstance(value, list):
        for inner in value:
            yield from keys_given(inner, f"{path}[]")


@pytest.fixture
def keys_of(tmp_path, monkeypatch, capsys):
    """The keys in the JSON of each of several command lines, after the command's name."""
    shutil.copytree(HERE / "workloads", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def keys_of(*lines):
        for line in lines:
            main([*line.split(), "--json"])
            said = capsys.readouterr()
            assert said.out, said.err
            yield from keys_given(json.loads(said.out), f"{line.split()[0]} ")

    return keys_of


def test_json_of_the_commands_with_files(keys_of):
    Path("xlog").write_text(logs.swf(logs.jobs()))
    Path("xslurm").write_text(logs.SLURM_CONF)
    keys = keys_of(
        "plan nodes.yaml services.yaml work.yaml --drain x1 --steps 1000",
        "plan nodes.yaml work.yaml --stream 3 --steps 1000",
        "plan nodes.yaml work.yaml --planner heft,cpop",
        "plan nodes.yaml ring.yaml --steps 1000",
        "simulate nodes.yaml services.yaml work.yaml --steps 1000",
        "simulate nodes.yaml ring.yaml --steps 1000",
        "simulate xlog",
        "simulate xlog --policy fcfs,easy",
        "score xlog",
        "advise xlog xslurm --for slowdown --steps 8",
        "run nodes.yaml work.yaml --steps 1000 --resume",
    )
    # A scenario repeats the keys of a single result, and `usage` needs cgroups.
    repeated = re.compile(r"\.scenarios\[\]\.(?!name|changes|same_jobs)|\.usage")
    assert_pinned("json-keys.txt", (key for key in keys if not repeated.search(key)))


def test_json_of_the_server(keys_of, tmp_path, monkeypatch):
    with Served(tmp_path, "nodes.yaml") as server:
        monkeypatch.setenv("MOORAGE_HOME", str(server.home.folder))
        keys = list(keys_of("submit work.yaml", "wait xjob", "logs xjob", "why xjob"))
        keys += keys_of("status xjob", "status --all", "drain x1", "policy")
        for route in ("/v1/server", "/v1/nodes"):
            keys += keys_given(server.get(route), f"GET {route} ")
    assert_pinned("server-keys.txt", keys)
