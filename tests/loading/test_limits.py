"""Past a limit, the refusal comes before the memory or the time is spent."""

import gzip
import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

import kube
import sacct_exports as exports
from moorage.files import limits

MEMORY, CPU_SECONDS = 2**30, 60
DEEP = 100_000
LOAD_EACH = """
import json, sys, moorage
said = {}
for path in sys.argv[1:]:
    try:
        moorage.load(path)
        said[path] = "it was read"
    except moorage.InputError as error:
        said[path] = str(error)
print(json.dumps(said))
"""

_DOUBLINGS = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
_ENTITIES = "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};">' for n in range(60))
_MILLIONS = ", ".join(f"{{name: c{n}, count: 1000000}}" for n in range(6))
_FAN = " ".join(f"n{n}" for n in range(20_000))
_CLUSTER = 'prefix="n" suffix="" radical="1-999999999" speed="1f" bw="1Bps" lat="0s"'

EXCESSES = {
    "gzip": (gzip.compress(b" " * 2**24) * (limits.FILE_BYTES // 2**24 + 1), "more than 2Gi"),
    "YAML nesting": ("jobs: " + "[" * DEEP, "nested more than"),
    "JSON nesting": ('{"jobs": ' + "[" * DEEP, "nested more than"),
    "nesting in a dump": ('{"apiVersion": "v1", "items": ' + "[" * DEEP, "deep"),
    "DOT nesting": ("digraph {" + "{" * DEEP, "nested more than"),
    "XML nesting": ("<platform>" + '<zone id="z">' * DEEP, "nested more than"),
    "spec nesting": ("a(1)," + "AND(" * DEEP, "nested more than"),
    "aliases": (f"a0: &a0 x\n{_DOUBLINGS}", "aliases"),
    "entities": (f'<!DOCTYPE adag [<!ENTITY e0 "x">{_ENTITIES}]><adag>&e60;</adag>', "entit"),
    "hosts": ('nodes: [{name: "a[1-99999]b[1-99999]"}]', "1,000,000"),
    "Slurm's hosts": ("NodeName=n[1-999999999] CPUs=1\n", "1,000,000"),
    "a platform's hosts": (
        f'<platform version="4"><cluster id="c" {_CLUSTER}/></platform>',
        ",000",
    ),
    "array": ("jobs: [{name: a, array: 1-999999999}]", "5,000,000"),
    "containers": (f"services: [{{name: s, containers: [{_MILLIONS}]}}]", "5,000,000"),
    "edges": (f"digraph {{ node [Weight=1] {{{_FAN}}} -> {{{_FAN.upper()}}} }}", ",000,000"),
    "replicas": (kube.dump(kube.controller("Deployment", "web", 10**9)), "1000000"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))


def test_each_excess_is_refused_for_its_cause_under_a_cap(tmp_path):
    for name, (content, _) in EXCESSES.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    (tmp_path / "sparse").write_bytes(exports.parsable(exports.job()))
    os.truncate(tmp_path / "sparse", limits.FILE_BYTES + 1)
    done = subprocess.run(
        [sys.executable, "-c", LOAD_EACH, *EXCESSES, "sparse"],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=cap,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    said = json.loads(done.stdout)
    assert "more than 2Gi" in said.pop("sparse")
    assert {name: text for name, text in said.items() if EXCESSES[name][1] not in text} == {}


def test_the_manual_states_each_limit_and_no_other():
    table = (Path(__file__).parents[2] / "docs/workload.md").read_text().partition("## Limits")[2]
    cells = " ".join(re.findall(r"(?m)\|([^|]*)\|$", table))
    stated = {
        int(digits.replace(",", "")) * {"": 1, " GiB": 2**30, " PiB": 2**50}[unit]
        for digits, unit in re.findall(r"([0-9][0-9,]*)( [GP]iB|)", cells)
    }
    assert stated == {most for name, most in vars(limits).items() if name.isupper()}
