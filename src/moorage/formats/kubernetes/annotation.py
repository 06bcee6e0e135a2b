"""Our own constraints on a pod: the list that a service has in a workload file.

A tag is a label, as `KEY=VALUE` or just `KEY`, and a scope is the key of a node's label.
"""

from pathlib import Path

from moorage.formats.complaints import Complaints
from moorage.formats.kubernetes.pods import CONSTRAINTS
from moorage.formats.kubernetes.selections import Selection, Selections
from moorage.formats.kubernetes.selectors import Requirement, Selector
from moorage.formats.kubernetes.shape import ShapeError
from moorage.formats.source import Source
from moorage.formats.workload.constraints import ConstraintBuilder
from moorage.formats.workload.document import Place, Reading
from moorage.formats.workload.shape import check_shape
from moorage.formats.workload.yaml_syntax import parse_yaml
from moorage.model.constraint import Constraint


def read_annotation(text: str, scopes: list[str], selections: Selections) -> list[Constraint]:
    """Raises `ShapeError`."""
    reading = Reading(Complaints(), Complaints())
    constraints = []
    with reading.errors.catching():
        builder = ConstraintBuilder(reading, scopes, ())
        for document in parse_yaml(Source(CONSTRAINTS, Path(), text.encode()), reading):
            entries = document.tree
            document.tree = {"constraints": [entries] if isinstance(entries, dict) else entries}
            each = Place(document).each("constraints", check_shape(document).constraints)
            constraints += [builder.build(place, entry, ()) for place, entry in each]
    if reading.errors:
        complaint = reading.errors.in_order(())[0]
        said = f"{complaint.cause} {complaint.remedy}".strip().removesuffix(".")
        raise ShapeError(f"the annotation {CONSTRAINTS} cannot be used: {said}")
    for constraint in constraints:
        for tag in sorted(constraint.subject.union(*(term.target for term in constraint.terms()))):
            selections.add(Selection(_selector(tag), None), tag)
    return constraints


def _selector(tag: str) -> Selector:
    key, valued, value = tag.partition("=")
    if valued:
        return Selector(match_expressions=(Requirement(key=key, values=(value,)),))
    return Selector(match_expressions=(Requirement(key=key, operator="Exists"),))
