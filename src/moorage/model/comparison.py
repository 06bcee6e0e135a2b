"""The results of one command under several settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from moorage.model.plan import Plan
from moorage.model.results import Json, Outcome

Result = TypeVar("Result", Plan, Outcome)


@dataclass(frozen=True)
class Comparison(Generic[Result]):
    scenarios: Mapping[str, Result]
    """By name. The others are held against the first."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """The scenarios that could not take the workload, each with the reason."""

    @property
    def first(self) -> Result:
        return next(iter(self.scenarios.values()))

    def to_dict(self) -> Json:
        results = self.scenarios.items()
        return {"scenarios": [{"name": name, **result.to_dict()} for name, result in results]}
