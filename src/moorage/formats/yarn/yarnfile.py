"""A Yarnfile: the JSON that describes a service to YARN's service framework."""

from collections.abc import Iterator

from moorage.formats import limits, quantities
from moorage.formats.complaints import BadValueError, quoted
from moorage.formats.workload.document import Document, Place
from moorage.formats.workload.naming import Names, check_after
from moorage.formats.workload.nodes import further_resources
from moorage.formats.workload.shape import hold_to
from moorage.formats.yarn import schema
from moorage.formats.yarn.application import (
    AllOf,
    Application,
    Condition,
    Count,
    Rule,
    attribute,
    on_nodes_with,
)
from moorage.formats.yarn.launching import Launcher
from moorage.model.resources import CPU, MEMORY, MILLI, Resources
from moorage.model.work import Container, Service

_PASSED_OVER = {
    "queue": "moorage has one queue",
    "kerberos_principal": "work runs as the user who starts it",
    "docker_client_config": "moorage pulls no images",
    "quicklinks": "moorage publishes no links",
    "containers": "the service is placed afresh",
    "decommissioned_instances": "replicas are numbered from 0",
}
_BUILT_IN = ("memory-mb", "vcores", CPU, MEMORY)


def is_yarnfile(document: Document) -> bool:
    return isinstance(document.tree, dict) and "components" in document.tree


def read_yarnfile(document: Document) -> Application | None:
    top, file = Place(document), hold_to(schema.File, document)
    top.require("components", file.components, 'List at least one, like {"name": "web"}.')
    if file.name is None:
        if not top.lost("name"):
            top.complain("has no name", 'Give the service one, like "name": "hbase".')
        document.reading.lost.add("services")
        return None
    _warn_of_unused(top, file)
    entries = list(top.each("components", file.components))
    _check_names(top, entries)
    counts = {entry.name: _count(place, entry, file) for place, entry in entries}
    if entries and not any(counts.values()):
        top.complain("asks for no containers", "Raise a number_of_containers above 0.")
    launcher = Launcher(file, file.name, counts)
    shared = _request(top / "resource", file.resource) if file.resource else None
    containers: list[Container] = []
    rules: list[Rule] = []
    for place, entry in entries:
        _warn_of_unused(place, entry)
        if count := counts[entry.name]:
            container = Container(
                name=entry.name,
                count=count,
                request=_own_request(place, entry, shared),
                tags=frozenset([file.id] if file.id else []),
                process=launcher.process(place, entry),
                origin=place.exact_origin,
            )
            containers.append(container)
            rules += _rules(place / "placement_policy", entry)
    service = Service(
        name=file.name,
        containers=tuple(containers),
        after=file.dependencies or (),
        origin=top.origin,
    )
    return Application(top, service, tuple(rules))


def _warn_of_unused(place: Place, entry: schema.Inherited) -> None:
    for key, why in _PASSED_OVER.items():
        if getattr(entry, key, None):
            (place / key).warn(f"is passed over: {why}")
    if entry.configuration and entry.configuration.properties:
        why = "they tune YARN's application master, and there is none"
        (place / "configuration" / "properties").warn(f"are passed over: {why}")
    if entry.artifact and entry.artifact.type == "SERVICE":
        remedy = "Copy that service's components into this file."
        (place / "artifact").complain("is a service that is stored in Hadoop", remedy)


def _check_names(top: Place, entries: list[tuple[Place, schema.Component]]) -> None:
    names = Names()
    after = {e.name: e.dependencies or () for place, e in entries if names.claim(e.name, place)}
    complete = not (top / "components").lost_a_value
    check_after(after, names, "component of this service", complete=complete)


def _count(place: Place, entry: schema.Component, file: schema.File) -> int:
    for count in (entry.number_of_containers, file.number_of_containers):
        if count is not None:
            return count
    if not any(p.lost("number_of_containers") for p in (place, Place(place.document))):
        place.complain("has no number_of_containers", "Give it one.")
    return 1


def _own_request(place: Place, entry: schema.Component, shared: Resources | None) -> Resources:
    """A component's resource replaces the service's as a whole."""
    if entry.resource:
        return _request(place / "resource", entry.resource)
    if not shared and not any(p.lost("resource") for p in (place, Place(place.document))):
        place.complain("has no resource", 'Write "resource": {"cpus": 1, "memory": "256"}.')
    return shared or Resources()


def _request(place: Place, resource: schema.Resource) -> Resources:
    if resource.profile:
        remedy = "Write cpus and memory in its place."
        (place / "profile").complain("is defined in Hadoop's configuration, not here", remedy)
    elif resource.memory is None and not place.lost("memory"):
        place.complain("has no memory", 'Write whole megabytes, like "memory": "256".')
    others: dict[str, int] = {}
    for key, amount in (resource.additional or {}).items():
        at, name = place / "additional" / key, key.removeprefix("yarn.io/")
        if name.lower() in _BUILT_IN:
            at.warn(
                "is passed over, as it is by Hadoop", "Write cpus and memory beside additional."
            )
        elif name in others or len(others) == limits.RESOURCES:
            at.complain(f"repeats {quoted(name)}, or is one resource too many", "Remove it.")
        else:
            try:
                others[name] = quantities.thousandths(f"{amount.value * (amount.unit or 1):f}")
            except BadValueError as error:
                at.complain(error.predicate, error.remedy)
    return Resources((resource.cpus or 1) * MILLI, resource.memory or 0, further_resources(others))


def _rules(place: Place, entry: schema.Component) -> Iterator[Rule]:
    constraints = entry.placement_policy.constraints if entry.placement_policy else None
    for at, constraint in place.each("constraints", constraints):
        if parts := tuple(_conditions(at, constraint)):
            yield Rule(at, entry.name, AllOf(parts))
        elif not at.lost_a_value:
            at.warn(
                "constrains nothing", "Give it target_tags, node_attributes or node_partitions."
            )


def _conditions(place: Place, entry: schema.Constraint) -> Iterator[Condition]:
    """Attributes and partitions select nodes whatever the type and the scope, as in Hadoop."""
    least, most = _bounds(place, entry)
    for tag in sorted(entry.target_tags or ()):
        yield Count(tag, entry.scope, least, most)
    for name, values in (entry.node_attributes or {}).items():
        yield attribute(name, sorted(values))
    if entry.node_partitions:
        yield on_nodes_with(sorted(entry.node_partitions))


def _bounds(place: Place, entry: schema.Constraint) -> tuple[int, int | None]:
    least, most = entry.min_cardinality or 0, entry.max_cardinality
    if entry.type != schema.CARDINALITY:
        if least or most is not None:
            remedy = f"Write the type {schema.CARDINALITY} for it to count."
            place.warn("has a cardinality, which is passed over as it is by Hadoop", remedy)
        return (1, None) if entry.type == schema.AFFINITY else (0, 0)
    if most is not None and least > most:
        predicate = f"is {least}, which is above max_cardinality, {most}"
        (place / "min_cardinality").complain(predicate, "No count is in that range.")
    return least, most
