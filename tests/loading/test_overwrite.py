"""An output flag never replaces a file that is input, and does replace its own earlier output."""

import gzip

import pytest

import logs
from command import QuickShell
from moorage.cli.outputs import check_replaceable
from moorage.model.errors import InputError
from samples import SAMPLES

FLAGS = ["--report", "--history", "--dot", "--output"]


@pytest.mark.parametrize("name", SAMPLES)
def test_no_flag_replaces_a_file_of_any_format(tmp_path, name):
    (path := tmp_path / "file").write_text(SAMPLES[name])
    for flag in FLAGS:
        if (flag, name) != ("--history", "history"):
            with pytest.raises(InputError, match=f"{flag} would replace"):
                check_replaceable(path, flag)


@pytest.mark.parametrize(
    "content",
    [
        b"nodes: [{name: n, cpu: }",
        "jobs: [{name: é}]".encode("latin-1"),
        gzip.compress(b"policy: {preset: easy}", mtime=0),
        b"# From moorage advise --for wait.\npolicy: {preset: easy}\nnodes: [{name: n}]\n",
    ],
)
def test_a_workload_is_kept_though_it_is_damaged_packed_or_began_as_advice(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match="would replace"):
        check_replaceable(tmp_path / "file", "--output")


def test_a_forgotten_name_costs_no_file(tmp_path):
    shell = QuickShell(tmp_path)
    shell.write("work.yaml", "jobs: [{name: a, runtime: 1}]")
    shell.write("nodes.yaml", "nodes: [{name: n}]")
    done = shell.moorage("simulate", "--report", "nodes.yaml", "work.yaml", status=2)
    assert "--report would replace nodes.yaml, which holds a workload." in done.stderr
    assert shell.read("nodes.yaml") == "nodes: [{name: n}]"


@pytest.mark.parametrize(
    "command",
    [
        "simulate work.yaml --report out",
        "simulate work.yaml --history out",
        "plan work.yaml --dot out",
        "advise jobs.swf --steps 2 --output out",
    ],
)
def test_a_command_replaces_plain_text_and_then_its_own_output(tmp_path, command):
    shell = QuickShell(tmp_path)
    work = "nodes: [{name: n}]\nworkflows: [{name: w, tasks: [{name: a, runtime: 1}]}]"
    shell.write("work.yaml", work)
    shell.write("jobs.swf", logs.swf(logs.jobs()))
    shell.write("out", "an old note\n")
    for _ in range(2):
        shell.moorage(*command.split())
    assert "an old note" not in shell.read("out")
