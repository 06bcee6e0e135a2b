"""Reads Pegasus' DAX, versions 2 and 3, with the runtimes and sizes that its generators add."""

import math

from moorage.files import limits
from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.importers.workflow_draft import Draft, Entry
from moorage.importers.xml_tree import Element, parse_xml
from moorage.model.resources import MIB
from moorage.model.wording import plural
from moorage.spec.layer import ImportedPart


def read_dax(source: Source, warnings: Diagnostics) -> ImportedPart:
    root, draft = parse_xml(source), Draft(source)
    unsized: list[Element] = []
    for job in root.all("job", "dag", "dax"):
        name = job.need("id")
        entry = draft.add(name, job.line)
        _measure(draft, name, entry, job)
        unsized += _files(draft, name, entry, job)
    for child in root.all("child"):
        for parent in child.all("parent"):
            draft.link(parent.need("ref"), child.need("ref"), parent.line)
    if unsized:
        cause = f"no size is given for {plural(len(unsized), 'output file')}: taken as empty."
        warnings.add(unsized[0].origin, cause)
    # Pegasus' generator calls every workflow "test", so its file's name tells more.
    title = "" if root.get("name") == "test" else root.get("name")
    return ImportedPart(workflows=(draft.workflow(title, root.line),))


def _measure(draft: Draft, name: str, entry: Entry, job: Element) -> None:
    profiles = (each for each in job.all("profile") if each.get("namespace") == "pegasus")
    given = {profile.get("key"): profile.text.strip() for profile in profiles} | job.attributes
    remedy = 'Give it one in seconds, as in runtime="10".'
    entry.runtime = draft.runtime(name, "runtime", given.get("runtime"), remedy)
    if "cores" in given:
        entry.cpu = draft.cores(name, "cores", given["cores"])
    if "memory" in given:
        megabytes = draft.number(name, "memory", given["memory"], limits.BYTES // MIB)
        entry.memory = math.ceil(megabytes * MIB)


def _files(draft: Draft, name: str, entry: Entry, job: Element) -> list[Element]:
    """Record a job's files, and return its outputs without a size. The writer's size counts."""
    reads, writes, unsized = set(), {}, []
    for use in job.all("uses"):
        file, link = use.get("file") or use.need("name"), use.get("link").lower()
        if link in ("input", "inout"):
            reads.add(file)
        if link not in ("output", "inout"):
            continue
        if size := use.get("size"):
            key = f"a file {quoted(file)} of size"
            writes[file] = draft.number(name, key, size, limits.BYTES, use.line)
        else:
            unsized.append(use)
    entry.reads, entry.writes = reads, writes
    return unsized
