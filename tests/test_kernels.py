"""No compiled loop may lose an exception.

Cython prints an exception that reaches a `noexcept` function, and carries on. Python code can raise
at any moment, by Ctrl-C, so no function from which it is reached may be declared so.
"""

import ast
import re
import signal
from pathlib import Path

import pytest

import moorage

SOURCE = Path(__file__).parent.parent / "src" / "moorage"
PACKAGES = sorted({declarations.parent for declarations in SOURCE.rglob("*.pxd")})


def functions_of(package):
    for declarations in package.glob("*.pxd"):
        tree = ast.parse(declarations.with_suffix(".py").read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                yield declarations, node


def calls_of(function):
    calls = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
    return {call.attr if isinstance(call, ast.Attribute) else call.id for call in calls}


def is_declared(declarations, function, clause):
    pattern = rf"\b{function.name}\([^)]*\) {clause}"
    return re.search(pattern, declarations.read_text()) is not None


def reaching_python(package):
    """The functions without the GIL that take it, or that call one by a name that does."""
    kernels = [each for each in functions_of(package) if is_declared(*each, ".*nogil")]
    found = [each for each in kernels if "with cython.gil" in ast.unparse(each[1])]
    for _, callee in found:
        found += [
            each for each in kernels if each not in found and callee.name in calls_of(each[1])
        ]
    return found


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_no_function_that_reaches_python_is_noexcept(package):
    losing = [
        f"{declarations.stem}.{function.name}"
        for declarations, function in reaching_python(package)
        if is_declared(declarations, function, "noexcept")
    ]
    assert losing == []


def crowded_log(jobs=3000):
    """Enough of them run at once that every table of the queue has to grow."""
    rows = (f"{n} {n} 0 {2000 + n % 7} {1 + n % 3} -1 -1 {1 + n % 3} 3000" for n in range(1, jobs))
    return "".join(f"{row} -1 1 1 1 -1 1 -1 -1 -1\n" for row in rows)


@pytest.mark.parametrize(
    "interrupted",
    [
        "moorage.batch.queue.JobQueue.shares_of",
        "moorage.batch.replay_loop.padded",
        "moorage.batch.nodes.padded",
        "moorage.batch.availability_profile.padded",
    ],
)
def test_ctrl_c_ends_a_replay(interrupted, tmp_path, monkeypatch):
    (tmp_path / "jobs.swf").write_text(crowded_log())
    (tmp_path / "nodes.yaml").write_text('nodes: [{name: "n[1-8]", cpu: 200}]')
    monkeypatch.setattr(interrupted, lambda *_: signal.raise_signal(signal.SIGINT))
    files = [str(tmp_path / name) for name in ("jobs.swf", "nodes.yaml")]
    workload = moorage.load(*files, policy="conservative")
    with pytest.raises(KeyboardInterrupt):
        moorage.simulate(workload)
