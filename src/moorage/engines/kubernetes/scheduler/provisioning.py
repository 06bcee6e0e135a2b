"""Claims that wait for their first consumer. Its pod is bound only once they are."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from moorage.engines.kubernetes.scheduler.decisions import Unit
from moorage.engines.kubernetes.scheduler.mirror import Mirror
from moorage.engines.kubernetes.scheduler.writes import Writes
from moorage.model import wording

_CLAIM, _VOLUME = "PersistentVolumeClaim", "PersistentVolume"


class _Wait(NamedTuple):
    deadline: float
    versions: dict[tuple[str, str], str]
    """Of what was patched, from before. Any other version comes after the patch."""


class Provisioning:
    def __init__(self, mirror: Mirror, patience: float) -> None:
        self._mirror, self._patience = mirror, patience
        self._waits: dict[Unit, _Wait] = {}

    def can_begin(self, unit: Unit) -> bool:
        """Whether its claims and their volumes are as they were when it was placed."""
        objects = self._mirror.objects
        return all(
            objects.claims.get(claim.metadata.path) == claim
            and (volume is None or objects.volumes.get(volume.metadata.name) == volume)
            for claim, volume, _ in unit.claims
        )

    def begin(self, unit: Unit, writes: Writes) -> list[Callable[[], None]]:
        """Gives the requests to make."""
        requests: list[Callable[[], None]] = []
        versions = {}
        for claim, volume, node in unit.claims:
            key = (_VOLUME, volume.metadata.name) if volume else (_CLAIM, claim.metadata.path)
            versions[key] = version = self._mirror.versions[key]
            if volume:
                requests.append(partial(writes.promise, volume, version, claim))
            else:
                requests.append(partial(writes.order_volume, claim, version, node))
        self._waits[unit] = _Wait(time.monotonic() + self._patience, versions)
        return requests

    def cancel(self, unit: Unit) -> bool:
        """False if its wait has ended already."""
        return self._waits.pop(unit, None) is not None

    def ended(self) -> Iterator[tuple[Unit, str]]:
        """The units that wait no longer, each with what went wrong, if anything did."""
        for unit, wait in list(self._waits.items()):
            fault = self._fault(unit, wait)
            if fault or self._is_ready(unit) or not all(map(self._mirror.is_assumed, unit.pods)):
                del self._waits[unit]
                yield unit, fault

    def _is_ready(self, unit: Unit) -> bool:
        objects = self._mirror.objects
        claims = (objects.claims[claim.metadata.path] for claim, _, _ in unit.claims)
        return all(claim.is_bound and claim.volume_name in objects.volumes for claim in claims)

    def _fault(self, unit: Unit, wait: _Wait) -> str:
        objects = self._mirror.objects
        changed = {
            key for key, old in wait.versions.items() if self._mirror.versions.get(key) != old
        }
        for planned, volume, node in unit.claims:
            name = planned.metadata.path
            if (claim := objects.claims.get(name)) is None:
                return f"The claim {name} is gone."
            if claim.is_bound:
                continue
            if (_CLAIM, name) in changed and claim.selected_node != node:
                return f"No volume could be made for the claim {name} on {node}."
            if volume and (_VOLUME, volume.metadata.name) in changed:
                now = objects.volumes.get(volume.metadata.name)
                if now is None or now.promised_to != name:
                    return f"The volume {volume.metadata.name} is no longer there for {name}."
        if time.monotonic() > wait.deadline and not self._is_ready(unit):
            return f"Its claims were not bound within {wording.duration(self._patience)}."
        return ""
