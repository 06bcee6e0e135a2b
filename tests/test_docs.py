"""The manual's examples work, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import jsonschema
import pytest
import yaml

from command import Shell
from moorage.cli.app import application
from moorage.cli.options import disguised
from moorage.spec.schema import json_schema

ROOT = Path(__file__).parent.parent
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), *MANUAL, ROOT / "benchmarks/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_readmes_commands_work_on_its_workload(tmp_path):
    shell = Shell(tmp_path)
    shell.write("work.yaml", blocks("README.md", "yaml")[0])
    lines = [
        line for line in blocks("README.md", "sh")[-1].splitlines() if line.startswith("moorage")
    ]
    for line in lines:
        shell.moorage(*shlex.split(line, comments=True)[1:])
    assert len(shell.rows("work.csv")) == 6 + 24


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(blocks("docs/commands.md", "python")[0], {})
    assert "proxy" in capsys.readouterr().out


def test_every_command_line_is_one_that_moorage_takes():
    app = application()
    examples = "".join(block for page in PAGES for block in blocks(page, "(?:sh|console)"))
    lines = re.findall(r"^(?:\$ )?moorage ([^|>&\n]*)", examples.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 50
    for line in lines:
        app.parse_args(disguised(shlex.split(line, comments=True)))


def test_every_workload_has_only_keys_that_exist():
    schema = json_schema()
    examples = [yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml")]
    workloads = [
        each for each in examples if any(key in list(schema["properties"]) for key in each)
    ]
    assert len(workloads) > 10
    for workload in workloads:
        jsonschema.Draft202012Validator(schema).validate(workload)


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_the_architecture_names_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", (ROOT / "docs/architecture.md").read_text())
    assert len(paths) > 40
    folders = (ROOT, ROOT / "src/moorage")
    assert [path for path in paths if not any((each / path).exists() for each in folders)] == []


def test_the_reference_is_what_the_command_line_says():
    """`make format` writes it anew."""
    reference = (ROOT / "docs/commands.md").read_text()
    assert runpy.run_path(str(ROOT / "scripts/update-reference"))["updated"](reference) == reference
    flags = re.findall(r" (-\S+)", (ROOT / "tests/interface/commands.txt").read_text())
    assert set(flags) <= set(re.findall(r"(?<![\w-])-[\w-]+", reference))


def test_the_reference_has_every_argument_of_the_python_functions():
    reference, pinned = (ROOT / "docs/commands.md").read_text(), ROOT / "tests/interface"
    arguments = r"moorage\.(?:ring\.)?(?:Balancer\.(?=step))?(\w+)[.\w]*\((?:\d: )?(?!self|\d)(\w+)"
    for function, argument in re.findall(arguments, (pinned / "python.txt").read_text()):
        assert re.search(rf"\b{function}\([^)]*\b{argument}\b", reference), (function, argument)
