"""Keeps an output flag from overwriting an input file, as when the flag's value was forgotten."""

import re
from pathlib import Path

from moorage.files.output import is_regular_file
from moorage.model.errors import InputError

_OPENING = 4096
_EARLIER_OUTPUT = {
    "--report": re.compile(rb"<!doctype html>"),
    "--history": re.compile(rb"kind,name,user,submit,start,end,"),
    "--dot": re.compile(rb"digraph .*\n  graph \[label=.*, labelloc=t\];\n"),
    "--output": re.compile(rb"# From moorage advise "),
}
"""How the file that each flag writes begins."""


def check_replaceable(path: Path, flag: str) -> None:
    """Refuse a file that moorage would read, unless the same flag has written it."""
    if not is_regular_file(path):
        return
    with path.open("rb") as stream:
        opening = stream.read(_OPENING)
    if _EARLIER_OUTPUT[flag].match(opening) and not (flag == "--output" and _was_extended(path)):
        return
    if content := _content(path):
        raise InputError.of(
            f"{flag} would replace {path}, which holds {content}.",
            f"Give {flag} the name of another file, or remove this one first.",
        )


def _was_extended(policy_file: Path) -> bool:
    """Return True if other sections have been added beside the advised policy."""
    text = policy_file.read_text(errors="replace")
    return len(re.findall(r"^[^\s#]", text, re.MULTILINE)) > 1


def _content(path: Path) -> str | None:
    """Say what the file holds, or return None for plain text that means nothing to moorage."""
    from moorage.importers.yarn.placement_spec import is_spec
    from moorage.loading.readers import read_input
    from moorage.spec.schema import File

    # A workload file with a mistake is still one, so it is searched for sections and not parsed.
    names = "|".join([*File.model_fields, "components"])  # The last is a Yarnfile's.
    section = re.compile(rf"(?:^[ \t]*|[{{,]\s*)[\"']?(?:{names})[\"']?\s*:", re.MULTILINE)
    found = read_input([path], None)
    texts = found.layer.workload_files
    if found.log:
        return "a job log"
    if found.slurm:
        return "Slurm's configuration"
    if found.kubernetes:
        return "Kubernetes objects"
    if found.layer.parts or any(section.search(each.text) or is_spec(each) for each in texts):
        return "a workload"
    return "other data" if found.errors else None
