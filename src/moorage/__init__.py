"""A scheduler for clusters that services, batch jobs and workflows share.

What `__all__` lists is the public API. It is imported on first use, so that a command pays only
for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.api.advise import advise
    from moorage.api.load import load
    from moorage.api.plan import plan
    from moorage.api.run import run
    from moorage.api.score import score
    from moorage.api.simulate import simulate
    from moorage.model.advice import Advice
    from moorage.model.errors import EngineError, InputError, MoorageError
    from moorage.model.history import History
    from moorage.model.outcome import Outcome
    from moorage.model.plan import Plan
    from moorage.model.workload import Workload

__all__ = [
    "Advice",
    "EngineError",
    "History",
    "InputError",
    "MoorageError",
    "Outcome",
    "Plan",
    "Workload",
    "advise",
    "load",
    "plan",
    "run",
    "score",
    "simulate",
]

_HOMES = {
    "Advice": "model.advice",
    "EngineError": "model.errors",
    "History": "model.history",
    "InputError": "model.errors",
    "MoorageError": "model.errors",
    "Outcome": "model.outcome",
    "Plan": "model.plan",
    "Workload": "model.workload",
    "advise": "api.advise",
    "load": "api.load",
    "plan": "api.plan",
    "run": "api.run",
    "score": "api.score",
    "simulate": "api.simulate",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'moorage' has no attribute {name!r}")
    return getattr(import_module(f"moorage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
