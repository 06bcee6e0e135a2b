"""How fast a large task graph is read in each format, beside the bare parse of the same file.

    graph_formats.py FOLDER [--tasks 100000]

The files are generated into FOLDER: layers of 100 tasks, each with three parents. The baselines
only build a tree: the json module, ElementTree and, if it is installed, pydot on 1,000 tasks.
"""

import argparse
import json
import random
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import moorage

Graph = dict[str, list[str]]
"""The parents of each task."""
WIDTH = 100
FOR_PYDOT = 1_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", type=int, default=100_000)
    arguments = parser.parse_args()
    runs: list[tuple[str, int, Callable[[Graph], str], Callable[[str], object] | None]] = [
        ("json", arguments.tasks, wfformat, json.loads),
        ("xml", arguments.tasks, dax, ElementTree.fromstring),
        ("dot", arguments.tasks, dot, None),
    ]
    if find_spec("pydot"):
        import pydot

        runs.append(("dot", FOR_PYDOT, dot, pydot.graph_from_dot_data))
    for suffix, tasks, spell, parse in runs:
        file, text = arguments.folder / f"graph-{tasks}.{suffix}", spell(layered(tasks))
        file.write_text(text)
        ours = seconds(moorage.load, file)
        line = f"{file.name:18} {len(text) / 1e6:5.1f} MB  {ours:6.2f} s of CPU"
        print(f"{line}  {ours / seconds(parse, text):6.3f} times the parse" if parse else line)


def seconds(function: Callable[..., object], argument: object) -> float:
    began = time.process_time()
    function(argument)
    return time.process_time() - began


def layered(tasks: int) -> Graph:
    chance, graph = random.Random(0), {}
    for n in range(tasks):
        above = range(max(0, n - n % WIDTH - WIDTH), n - n % WIDTH)
        graph[f"t{n}"] = [f"t{parent}" for parent in chance.sample(above, min(3, len(above)))]
    return graph


def wfformat(graph: Graph) -> str:
    tasks = [
        {"id": name, "name": name, "parents": parents, "inputFiles": parents, "outputFiles": [name]}
        for name, parents in graph.items()
    ]
    files = [{"id": name, "sizeInBytes": 10**6} for name in graph]
    runs = [{"id": name, "runtimeInSeconds": 1.5 + n % 7} for n, name in enumerate(graph)]
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return json.dumps({"name": "layers", "schemaVersion": "1.5", "workflow": workflow})


def dax(graph: Graph) -> str:
    lines = ['<adag name="layers">']
    for n, (name, parents) in enumerate(graph.items()):
        lines.append(f'<job id="{name}" runtime="{1.5 + n % 7}">')
        lines += [f'<uses file="{parent}" link="input" size="1000000"/>' for parent in parents]
        lines.append(f'<uses file="{name}" link="output" size="1000000"/></job>')
    for name, parents in graph.items():
        lines += [f'<child ref="{name}">', *(f'<parent ref="{p}"/>' for p in parents), "</child>"]
    return "\n".join([*lines, "</adag>"])


def dot(graph: Graph) -> str:
    lines = ["digraph layers {"]
    for n, (name, parents) in enumerate(graph.items()):
        lines.append(f"{name} [Weight={1.5 + n % 7}];")
        lines += [f"{parent} -> {name} [Weight=1];" for parent in parents]
    return "\n".join([*lines, "}"])


if __name__ == "__main__":
    main()
