"""Reads WfCommons' WfFormat, schemas 1.0 to 1.5.

Up to 1.4 a task is known by its `name`, and holds its files and what was measured. In 1.5 it is
known by its `id`, and the files and the measurements are lists of their own.
"""

import json
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from moorage.files import limits
from moorage.files.diagnostics import quoted
from moorage.files.source import Source
from moorage.importers.workflow_draft import Draft, Entry
from moorage.model.errors import InputError
from moorage.spec.layer import ImportedPart

_Object = Mapping[str, Any]
_MEMORY_UNITS = {"memoryInBytes": 1, "memory": 1000}


def read_wfformat(source: Source) -> ImportedPart | None:
    """Read a workflow, or return None for other JSON and for what only begins like JSON."""
    try:
        # Python refuses to make an integer of thousands of digits, but takes them as a float.
        document = json.loads(source.text, parse_int=lambda n: int(n) if len(n) < 99 else float(n))
    except RecursionError:
        return None
    except json.JSONDecodeError as error:
        if '"schemaVersion"' not in source.text:
            return None
        raise source.json_fault(error) from None
    workflow = document.get("workflow")
    if not isinstance(workflow, dict):
        return None
    is_split = "specification" in workflow
    reader = _Reader(source, "id" if is_split else "name")
    tasks = reader.read_split(workflow) if is_split else reader.read_whole(workflow)
    for name, task in tasks:
        for parent in reader.names(name, task, "parents"):
            reader.link(parent, name)
    for name, task in tasks:
        for child in reader.names(name, task, "children"):
            reader.link(name, child)
    return ImportedPart(workflows=(reader.workflow(document.get("name")),))


class _Reader(Draft):
    def __init__(self, source: Source, key: str) -> None:
        super().__init__(source)
        self._key = key

    def read_whole(self, workflow: _Object) -> list[tuple[str, _Object]]:
        tasks = self._named(workflow, "workflow", "jobs" if "jobs" in workflow else "tasks")
        for name, task in tasks:
            entry = self.add(name)
            self._measure(name, entry, task)
            self._own_files(name, entry, task.get("files") or [])
        return tasks

    def read_split(self, workflow: _Object) -> list[tuple[str, _Object]]:
        plan = workflow["specification"]
        tasks = self._named(plan, "workflow.specification", "tasks")
        files = dict(self._named(plan, "workflow.specification", "files"))
        runs = dict(self._named(workflow.get("execution") or {}, "workflow.execution", "tasks"))
        for name, task in tasks:
            entry = self.add(name)
            self._measure(name, entry, runs.get(name, {}))
            entry.reads = set(self.names(name, task, "inputFiles"))
            outputs = self.names(name, task, "outputFiles")
            entry.writes = {file: self._size(name, file, files.get(file, {})) for file in outputs}
        return tasks

    def names(self, name: str, task: _Object, key: str) -> list[str]:
        names = task.get(key) or []
        if isinstance(names, list) and all(isinstance(each, str) for each in names):
            return names
        self.reject(name, f"has {key} that are not a list of names", 'Write ["a", "b"].')
        return []

    def line_of(self, task: str) -> int | None:
        return self._lines.get(task)

    @cached_property
    def _lines(self) -> dict[str, int]:
        """The line where each name is first given. It is computed only for an error."""
        lines: dict[str, int] = {}
        line = 1
        pattern = rf'\r\n?|\n|"{self._key}"[ \t]*:[ \t]*("(?>[^"\\]++|\\.)*+")'
        for match in re.finditer(pattern, self.source.text):
            if match[1]:
                lines.setdefault(json.loads(match[1]), line)
            else:
                line += 1
        return lines

    def _named(self, holder: object, path: str, key: str) -> list[tuple[str, _Object]]:
        items = holder.get(key, []) if isinstance(holder, dict) else None
        if not isinstance(items, list):
            raise self._malformed(f"{path}.{key} is not a list.")
        for position, item in enumerate(items):
            if not isinstance(item, dict) or not isinstance(item.get(self._key), str):
                raise self._malformed(f"{path}.{key}[{position}] has no {self._key} in quotes.")
        return [(item[self._key], item) for item in items]

    def _malformed(self, cause: str) -> InputError:
        return InputError.of(cause, "Check the file against WfFormat's schema.", self.source.at())

    def _measure(self, name: str, entry: Entry, run: _Object) -> None:
        key = "runtime" if run.get("runtimeInSeconds") is None else "runtimeInSeconds"
        remedy = "Give it runtimeInSeconds, which schema 1.5 keeps in workflow.execution.tasks."
        entry.runtime = self.runtime(name, key, run.get(key), remedy)
        for key in ("cores", "coreCount"):
            if run.get(key) is not None:
                entry.cpu = self.cores(name, key, run[key])
        for key, unit in _MEMORY_UNITS.items():
            if run.get(key) is not None:
                held = self.number(name, key, run[key], limits.BYTES // unit)
                entry.memory = math.ceil(held * unit)
                break

    def _own_files(self, name: str, entry: Entry, files: object) -> None:
        if not isinstance(files, list) or not all(map(_is_file, files)):
            remedy = 'Give each a name, and a link that is "input" or "output".'
            self.reject(name, "has files that cannot be read", remedy)
            return
        entry.reads = {file["name"] for file in files if file["link"] == "input"}
        outputs = (file for file in files if file["link"] == "output")
        entry.writes = {file["name"]: self._size(name, file["name"], file) for file in outputs}

    def _size(self, task: str, name: str, file: _Object) -> float:
        size = file.get("sizeInBytes", file.get("size"))
        if type(size) is int and 0 <= size <= limits.BYTES:
            return size
        if size is None:
            remedy = "List the file with its sizeInBytes."
            self.reject(task, f"writes {quoted(name)}, which has no size", remedy)
            return 0.0
        return self.number(task, f"a file {quoted(name)} of size", size, limits.BYTES)


def _is_file(file: object) -> bool:
    return (
        isinstance(file, dict)
        and isinstance(file.get("name"), str)
        and file.get("link") in ("input", "output")
    )
