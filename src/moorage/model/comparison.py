"""The results of one command under several settings."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Generic, TypeVar

from moorage.model.outcome import Json, Outcome, WaitChanges
from moorage.model.plan import Plan

Result = TypeVar("Result", Plan, Outcome)


@dataclass(frozen=True)
class Comparison(Generic[Result]):
    scenarios: Mapping[str, Result]
    """The results by name. The others are compared with the first."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """The scenarios that rejected the workload, each with the reason."""
    changes: Mapping[str, WaitChanges] = field(default_factory=dict)
    """Who waits less and who waits more, in each simulation after the first."""
    other_jobs: tuple[str, ...] = ()
    """The simulations that did not run the same jobs as the first."""
    notes: tuple[str, ...] = ()

    @property
    def first(self) -> Result:
        return next(iter(self.scenarios.values()))

    def to_dict(self) -> Json:
        scenarios = {
            name: {"name": name, **each.to_dict()} for name, each in self.scenarios.items()
        }
        for name, changes in self.changes.items():
            scenarios[name]["same_jobs"] = name not in self.other_jobs
            scenarios[name]["changes"] = asdict(changes)
        result: Json = {"scenarios": list(scenarios.values())}
        if self.refused:
            result["refused"] = dict(self.refused)
        return {**result, "notes": list(self.notes)} if self.notes else result
