"""Rings beside what the services hold."""

from moorage.model.errors import InputError
from moorage.model.workload import Workload


def refuse_rings(workload: Workload, verb: str) -> None:
    if workload.rings:
        raise InputError.of(f"This version cannot {verb} rings.", "Use `moorage plan`.")
