"""A scheduler for clusters that services, batch jobs and workflows share.

What `__all__` lists is the public API. It is imported on first use, so that a command pays only
for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from moorage.api.advising import advise
    from moorage.api.loading import load
    from moorage.api.planning import plan
    from moorage.api.running import run
    from moorage.api.scoring import score
    from moorage.api.simulating import simulate
    from moorage.model.advice import Advice
    from moorage.model.errors import EngineError, InputError, MoorageError
    from moorage.model.history import History
    from moorage.model.plan import Plan
    from moorage.model.results import Outcome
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
    "Outcome": "model.results",
    "Plan": "model.plan",
    "Workload": "model.workload",
    "advise": "api.advising",
    "load": "api.loading",
    "plan": "api.planning",
    "run": "api.running",
    "score": "api.scoring",
    "simulate": "api.simulating",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'moorage' has no attribute {name!r}")
    return getattr(import_module(f"moorage.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
