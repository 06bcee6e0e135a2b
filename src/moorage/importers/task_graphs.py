"""Recognizes other programs' task graphs and platforms: WfFormat, Pegasus DAX, DOT and SimGrid."""

import re
from dataclasses import replace

from moorage.files.diagnostics import Diagnostics, quoted
from moorage.files.source import Source
from moorage.model.cluster import Cluster
from moorage.model.resources import MILLI
from moorage.model.wording import plural
from moorage.model.work import Task, Workflow
from moorage.spec.layer import ImportedPart

_JSON = re.compile(rb"\s*+\{")
_WORKFLOW_KEY = re.compile(rb'"workflow"\s*+:\s*+\{')
_DOT_GAP = rb"(?>\s++|(?://|\#)[^\r\n]*+|/\*.*?\*/)*+"
_DOT = re.compile(rb"(?is)%b(?:strict\b%b)?(?:di)?graph\b(?!\s*+:)" % (_DOT_GAP, _DOT_GAP))
_XML_PROLOG = rb"(?>\s++|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*+(?:\[.*?\]\s*+)?>)*+"
_XML_ROOT = re.compile(rb"(?s)%b<(?:[\w.-]++:)?([\w.-]++)" % _XML_PROLOG)


def read_graph(source: Source, warnings: Diagnostics) -> ImportedPart | None:
    """Read a file in one of these formats, or return None if it is in none of them."""
    if _JSON.match(source.data) and _WORKFLOW_KEY.search(source.data):
        from moorage.importers.wfformat import read_wfformat

        return read_wfformat(source)
    if _DOT.match(source.data):
        from moorage.importers.dot import read_dot

        return read_dot(source)
    root = _XML_ROOT.match(source.data)
    if root and root[1] == b"adag":
        from moorage.importers.dax import read_dax

        return read_dax(source, warnings)
    if root and root[1] == b"platform":
        from moorage.importers.simgrid import read_platform

        return read_platform(source, warnings)
    return None


def within_cores(workflow: Workflow, cluster: Cluster, warnings: Diagnostics) -> Workflow:
    """Cap the cores of an imported workflow's tasks at those of the largest node.

    They describe the machine that it was recorded on, and should not bar it from a smaller one.
    """
    most = max(MILLI, *(node.capacity.cpu for node in cluster.nodes))
    wide = [task for task in workflow.tasks if task.step.request.cpu > most]
    if not wide:
        return workflow
    warnings.add(
        wide[0].origin,
        f"no node has the cores that were recorded for {plural(len(wide), 'task')}, such as "
        f"{quoted(wide[0].name)}. Each takes {plural(most / MILLI, 'core')}, for the same runtime.",
    )
    return replace(workflow, tasks=tuple(_narrowed(task, most) for task in workflow.tasks))


def _narrowed(task: Task, most: int) -> Task:
    if task.step.request.cpu <= most:
        return task
    return replace(task, step=replace(task.step, request=replace(task.step.request, cpu=most)))
