import pytest

import moorage
from moorage.cli import main


@pytest.fixture
def refusal(shell, monkeypatch, capsys):
    """What moorage says to these arguments, in a folder with a small workload."""
    monkeypatch.chdir(shell.folder)
    shell.write("w.yaml", "nodes: [{name: n1}]\njobs: [{name: j, command: touch ran}]\n")

    def refuse(*arguments):
        assert main(arguments) == 2
        captured = capsys.readouterr()
        assert captured.out == ""
        assert not (shell.folder / "ran").exists()
        return captured.err

    return refuse


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("plan", "FILE"),
        ("plan missing.yaml", "missing.yaml"),
        ("plan w.yaml --jsn", "--json"),
        ("plan w.yaml --search-time soon", "--search-time"),
        ("plan w.yaml --search-time 0", "above 0"),
        ("plan w.yaml --steps -1", "0 or more"),
        ("plan w.yaml --placer oracle", "oracle"),
        ("simulate w.yaml", 'w.yaml:2: job "j" has no runtime'),
        ("score w.yaml", "no job log"),
        ("run w.yaml --report nowhere/r.html", "nowhere"),
        ("run w.yaml --history w.yaml", "one of the files to read"),
        ("run w.yaml --history out --report out", "both"),
        ("run w.yaml --history -", "/dev/stdout"),
        ("run w.yaml --on mainframe", "mainframe"),
    ],
)
def test_bad_usage_names_its_cause(refusal, arguments, words):
    assert words in refusal(*arguments.split())


def test_a_link_that_leads_to_itself_is_bad_input(shell, refusal):
    (shell.folder / "loop").symlink_to("loop")
    assert "loop: cannot be read" in refusal("plan", "loop")


def test_all_of_a_files_errors_are_told_at_once(shell, refusal):
    shell.write("bad.yaml", "jobs:\n  - {name: a, memory: 512}\n  - {name: b, retrys: 1}\n")
    errors = refusal("plan", "bad.yaml")
    assert "bad.yaml:2:" in errors
    assert "bad.yaml:3:" in errors


def test_a_name_that_an_array_gives_its_index_is_refused(shell, refusal):
    shell.write("bad.yaml", "jobs: [{name: 'a[1]'}, {name: a, array: 1-2}]")
    assert 'index of the array "a"' in refusal("plan", "bad.yaml")


@pytest.mark.parametrize(
    ("nodes", "words"), [("rack/r2", 'Did you mean "rack/r1"?'), ("r1", "rack/r1 or row/r1")]
)
def test_an_outage_must_name_nodes_or_one_set(shell, refusal, nodes, words):
    text = f"groups: {{rack: {{r1: n1}}, row: {{r1: n1}}}}\noutages: [{{nodes: {nodes}, at: 0}}]"
    errors = refusal("simulate", "w.yaml", shell.write("o.yaml", text))
    assert errors.startswith("o.yaml:2:")
    assert words in errors


def test_json_shares_standard_output_with_nothing(shell):
    work = shell.write("w.yaml", "jobs: [{name: j, runtime: 1}]")
    done = shell.moorage("simulate", work, "--json", "--history", "/dev/stdout", status=2)
    assert "standard output" in done.stderr


def test_the_python_functions_give_the_commands_json(shell):
    work = shell.write("w.yaml", "jobs: [{name: j, array: 1-4, runtime: 10}]")
    result = moorage.simulate(moorage.load(shell.folder / work, nodes="2")).to_dict()
    printed = shell.json("simulate", work, "--nodes", "2")
    assert result["metrics"]["makespan"] == 20
    assert {**result, "timings": None} == {**printed, "timings": None}


def test_every_public_name_can_be_imported():
    assert all(getattr(moorage, name).__name__ == name for name in moorage.__all__)


def test_a_tilde_in_a_flag_is_the_home_folder(shell, monkeypatch):
    (home := shell.folder / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    work = shell.write("w.yaml", "jobs: [{name: j, runtime: 1}]")
    shell.write("home/other.yaml", "policy: {preset: fcfs}")
    shell.moorage("simulate", work, "--versus=~/other.yaml", "--report=~/a.html")
    assert "other.yaml" in shell.read("home/a.html")
    assert str(home / "none") in shell.moorage("status", "--home=~/none", status=3).stderr
    shell.moorage("simulate", work, "--history=~$draft.csv")
    assert len(shell.rows("~$draft.csv")) == 1
