"""Checks a document against the schema, and keeps its valid parts for the checks that follow.

Each invalid value is removed, and the rest is validated again. That way a misspelled key does not
hide a dependency cycle.
"""

from functools import cache
from typing import TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from moorage.files.diagnostics import BadValueError, closest
from moorage.spec import schema
from moorage.spec.document import Document, Keys, Place, child
from moorage.spec.fields import kind_of

_ABOUT_THE_KEY = "[key]"
"""How pydantic ends the path of an error that is in a mapping's key."""

_Model = TypeVar("_Model", bound=schema.Keyed)


def check_shape(document: Document) -> schema.File:
    if document.tree is None:
        return schema.File()
    if not isinstance(document.tree, dict):
        remedy = "A workload file is keys like nodes: and jobs:, in YAML or JSON."
        kinds = "a job log (sacct, jobcomp or SWF), a history, a task graph or Slurm's settings"
        Place(document).reject(f"is not a workload file, {kinds}", remedy)
        document.reading.whole = False
        return schema.File()
    return hold_to(schema.File, document)


def hold_to(model: type[_Model], document: Document) -> _Model:
    """Validate a document that is a mapping, against a model that requires none of its keys."""
    while True:
        try:
            return model.model_validate(document.tree)
        except ValidationError as failure:
            errors = failure.errors(include_url=False)
        # A missing key may only be misspelled, so it is reported after the other errors are fixed.
        for error in [e for e in errors if e["type"] != "missing"] or errors:
            _refuse(document, error, model)


def _refuse(document: Document, error: ErrorDetails, model: type[schema.Keyed]) -> None:
    keys = error["loc"]
    if keys[-1] == _ABOUT_THE_KEY and keys[-2:-1] == (error["input"],):
        keys = keys[:-1]
    place = Place(document, keys)
    if error["type"] == "extra_forbidden":
        _refuse_key(place, error["input"], model)
    elif error["type"] == "missing":
        entry = Place(document, keys[:-1])
        if not entry.lost(keys[-1]):
            entry.reject(f"has no {keys[-1]}", "Give it one.")
        _remove(entry)
    else:
        if keys not in document.guessed:
            place.reject(*_explain(error))
        _remove(place)


def _explain(error: ErrorDetails) -> tuple[str, str]:
    reason = error.get("ctx", {}).get("error")
    if isinstance(reason, BadValueError):
        return reason.predicate, reason.remedy
    found = kind_of(error["input"])
    if error["type"] == "list_type":
        return f"is {found}, where a list belongs", "Begin each entry with -, or write [...]."
    return f"is {found}, where a mapping belongs", "Write keys with values, like {key: value}."


def _refuse_key(place: Place, value: object, model: type[schema.Keyed]) -> None:
    """Report an unknown key, and continue as if the closest known key had been written."""
    document, above = place.document, place.keys[:-1]
    known = _keys_of(model, tuple(key for key in above if isinstance(key, str)))
    meant = None if document.reading.errors.full else closest(str(place.keys[-1]), known)
    remedy = f'Did you mean "{meant}"?' if meant else f"The keys here are {', '.join(known)}."
    place.reject("is an unknown key", remedy)
    _remove(place)
    mapping = _value_at(document, above)
    if meant and isinstance(mapping, dict) and meant not in mapping:
        mapping[meant] = value
        document.guessed.add((*above, meant))


def _remove(place: Place) -> None:
    document, key = place.document, place.keys[-1]
    document.refused.setdefault(place.keys[:-1], set()).add(key)
    holder = _value_at(document, place.keys[:-1])
    if isinstance(holder, dict):
        holder.pop(key, None)
    elif isinstance(holder, list) and isinstance(key, int):
        holder[key] = None
    # A name is lost only with a whole section, or a whole entry of one.
    if len(place.keys) <= 2:
        document.reading.lost.add(str(place.keys[0]))


def _value_at(document: Document, keys: Keys) -> object:
    value = document.tree
    for key in keys:
        value = child(value, key)
    return value


@cache
def _keys_of(model: type[schema.Keyed], path: tuple[str, ...]) -> tuple[str, ...]:
    """Return the keys of the mapping at this path."""
    for key in path:
        annotations = {f.alias or name: f.annotation for name, f in model.model_fields.items()}
        model = _model_in(annotations.get(key)) or model
    return tuple(f.alias or key for key, f in model.model_fields.items())


def _model_in(annotation: object) -> type[schema.Keyed] | None:
    if isinstance(annotation, type) and issubclass(annotation, schema.Keyed):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
