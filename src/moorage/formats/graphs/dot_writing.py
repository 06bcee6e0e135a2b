"""A workflow's plan in DOT, for Graphviz to draw and for `read_dot` to read back."""

from collections.abc import Iterator
from itertools import pairwise

from moorage.formats.complaints import printable
from moorage.model.cluster import Cluster
from moorage.model.resources import MILLI
from moorage.model.schedule import Slot, WorkflowPlan
from moorage.model.wording import data_size, duration
from moorage.model.work import Task, Workflow

_CRITICAL = {"color": "firebrick", "penwidth": "2.5"}


def dot_lines(workflow: Workflow, plan: WorkflowPlan, cluster: Cluster) -> Iterator[str]:
    title = _label(workflow.name, duration(plan.makespan))
    yield f"digraph {_quoted(workflow.name)} {{\n"
    yield f"  graph [label={title}, labelloc=t];\n"
    yield "  node [shape=box, style=rounded];\n"
    critical, critical_edges = set(plan.critical_path), set(pairwise(plan.critical_path))
    for task in workflow.tasks:
        attributes = _of_task(task, plan.tasks[task.name], cluster)
        yield _statement(_quoted(task.name), attributes, task.name in critical)
    for task in workflow.tasks:
        for parent, sent in task.parents.items():
            attributes = {"Weight": _number(sent)} | (
                {"label": _label(data_size(sent))} if sent else {}
            )
            edge = f"{_quoted(parent)} -> {_quoted(task.name)}"
            yield _statement(edge, attributes, (parent, task.name) in critical_edges)
    yield "}\n"


def _of_task(task: Task, slot: Slot, cluster: Cluster) -> dict[str, str]:
    runtime, request = task.step.runtime, task.step.request
    if runtime is None or slot.node in task.runtime_on:
        runtime = task.runtime_on[slot.node] * cluster.nodes[cluster.index[slot.node]].speed
    attributes = {"Weight": _number(runtime)}
    if request.cpu != MILLI:
        attributes["cpu"] = _number(request.cpu / MILLI)
    if request.memory:
        attributes["memory"] = f'"{request.memory}B"'
    when = f"{duration(slot.start)} to {duration(slot.end)}"
    return attributes | {
        "Processor": _quoted(slot.node),
        "Start": _number(slot.start),
        "Finish": _number(slot.end),
        "label": _label(task.name, f"{slot.node}, {when}"),
    }


def _statement(subject: str, attributes: dict[str, str], critical: bool) -> str:
    pairs = (attributes | _CRITICAL if critical else attributes).items()
    return f"  {subject} [{', '.join(f'{key}={value}' for key, value in pairs)}];\n"


def _number(value: float) -> str:
    """DOT's numerals have no exponent."""
    text = repr(value).removesuffix(".0")
    return f'"{text}"' if "e" in text else text


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"')


def _quoted(text: str) -> str:
    return f'"{_escaped(text)}"'


def _label(*lines: str) -> str:
    """Graphviz expands entities in a label, as it does backslashes."""
    return '"' + "\\n".join(_escaped(printable(line)).replace("&", "&amp;") for line in lines) + '"'
