"""The policies of all files, each laid over those before it."""

from dataclasses import replace
from typing import Any

from moorage.formats.workload import schema
from moorage.formats.workload.document import Place
from moorage.model.policy import Objectives, Policy
from moorage.model.presets import with_preset


class PolicyBuilder:
    def __init__(self) -> None:
        self.policy = Policy()
        self.defaults = schema.Defaults()

    def add(self, place: Place, entry: schema.Policy) -> None:
        # A preset starts the queue afresh, or an earlier file could leave it without effect.
        if entry.preset:
            self.policy = with_preset(self.policy, entry.preset)
        queue = replace(self.policy.queue, **_given(entry.queue))
        cpu = replace(self.policy.cpu, **_given(entry.cpu))
        self.policy = replace(self.policy, queue=queue, cpu=cpu)
        if entry.failover is not None:
            self.policy = replace(self.policy, failover=entry.failover)
        self.defaults = self.defaults.model_copy(update=_given(entry.defaults))
        if entry.objectives and entry.objectives.model_fields_set:
            self.policy = replace(self.policy, objectives=Objectives(**_given(entry.objectives)))
        if named := _given(entry.efficiency):
            self.policy = replace(self.policy, scoring=replace(self.policy.scoring, weights=named))
            if not any(named.values()) and not (place / "efficiency").lost_a_value:
                remedy = "Terms that it does not name weigh 0: name those that should count."
                (place / "efficiency").complain("has no weight above zero", remedy)


def _given(entry: schema.Keyed | None) -> dict[str, Any]:
    return {key: value for key, value in entry or () if value is not None}
