"""The application that both of YARN's formats describe, and the translation of its conditions.

Namespaces become tags, and nested AND and OR become the options of a constraint.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from moorage.files import limits
from moorage.files.diagnostics import BadValueError, quoted
from moorage.model.constraint import Cardinality, Constraint
from moorage.model.work import Service
from moorage.model.workload import Workload, task_specs_of
from moorage.spec.document import Place

SELF, NOT_SELF, ALL, APP_ID, APP_TAG = "self", "not-self", "all", "app-id", "app-tag"
"""The namespaces in which a condition counts containers."""

_DEFAULT_PREFIX = "rm.yarn.io/"

_Options = list[tuple[Cardinality, ...]]


@dataclass(frozen=True, slots=True)
class Count:
    """A bound on the other containers with an allocation tag, in some applications."""

    tag: str
    scope: str
    min: int
    max: int | None
    namespace: str = SELF
    owner: str = ""
    """The id or the tag of the applications, in the two namespaces that have one."""


@dataclass(frozen=True, slots=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True, slots=True)
class AnyOf:
    parts: tuple["Condition", ...]


Condition = AllOf | AnyOf | Count | Cardinality
"""A `Cardinality` is a test of the node's own tags."""


@dataclass(frozen=True, slots=True)
class Rule:
    place: Place
    container: str
    condition: Condition


@dataclass(frozen=True, slots=True)
class Application:
    place: Place
    service: Service
    """The service without its constraints, which depend on what the other files contain."""
    rules: tuple[Rule, ...]


def on_nodes_with(tags: Sequence[str]) -> Condition:
    return AnyOf(tuple(Cardinality(frozenset([tag]), min=1) for tag in tags))


def attribute(name: str, values: Sequence[str], *, equal: bool = True) -> Condition:
    """Test an attribute, the node tag `NAME=VALUE`. A node without it differs from any value."""
    tags = [f"{name.removeprefix(_DEFAULT_PREFIX)}={value}" for value in values]
    if equal:
        return on_nodes_with(tags)
    return AllOf(tuple(Cardinality(frozenset([tag]), max=0) for tag in tags))


def service_of(application: Application, node_tags: Collection[str]) -> Service:
    """Return the service, each container tagged with its name unless nodes have that tag."""
    service = application.service
    containers = (
        c if c.name in node_tags else replace(c, tags=c.tags | {c.name}) for c in service.containers
    )
    return replace(service, containers=tuple(containers))


def translated(
    applications: Sequence[Application], workload: Workload, node_tags: Collection[str]
) -> list[Service]:
    """Return the applications' services with constraints. The workload has them without."""
    if not applications:
        return []
    translator = _Translator(workload, node_tags)
    return [
        replace(service_of(each, node_tags), constraints=translator.constraints(each))
        for each in applications
    ]


class _Translator:
    def __init__(self, workload: Workload, node_tags: Collection[str]) -> None:
        self._node_tags = node_tags
        self._services = {service.name: service for service in workload.services}
        self._carriers: dict[str, dict[str, None]] = defaultdict(dict)
        for service in workload.services:
            for tag in chain.from_iterable(map(service.tags_of, service.containers)):
                self._carriers[tag][service.name] = None
        self._job_tags = {tag for _, spec, _ in task_specs_of(workload) for tag in spec.tags}

    def constraints(self, application: Application) -> tuple[Constraint, ...]:
        found: list[Constraint] = []
        for rule in application.rules:
            try:
                found += self._constraints(application.service.name, rule)
            except BadValueError as error:
                rule.place.reject(error.predicate, error.remedy)
        return tuple(dict.fromkeys(found))

    def _constraints(self, service: str, rule: Rule) -> Iterator[Constraint]:
        subject = f"{service}/{rule.container}"
        for part in _conjuncts(self._resolved(rule.condition, service, rule.place)):
            options = _multiplied(part)
            if all(options):
                constraint = Constraint(tuple(options), frozenset([subject]))
                _warn_of_self_affinity(constraint, rule.place)
                yield constraint

    def _resolved(self, condition: Condition, service: str, place: Place) -> Condition:
        """Replace every `Count` in the condition by terms on tags."""
        if isinstance(condition, AllOf | AnyOf):
            parts = tuple(self._resolved(part, service, place) for part in condition.parts)
            return replace(condition, parts=parts)
        if isinstance(condition, Count):
            return self._count(condition, service, place)
        (tag,) = condition.target
        if tag in self._carriers:
            predicate = f"looks for {quoted(tag)} on nodes, and containers carry that tag"
            raise BadValueError(predicate, "Give the tag to the nodes, and rename the containers.")
        if tag not in self._node_tags:
            remedy = f"Give nodes tags: [{quoted(tag)}], if they have it."
            place.warn(f"looks for the tag {quoted(tag)}, which no node has", remedy)
        return condition

    def _count(self, count: Count, service: str, place: Place) -> Condition:
        if not count.min and count.max is None:
            return AllOf(())
        owner = service if count.namespace == SELF else count.owner
        if count.namespace == SELF or f"{owner}/{count.tag}" in self._carriers:
            return self._term(count, place, f"{owner}/{count.tag}")
        self._refuse_ambiguous(count.tag)
        if count.namespace not in (ALL, NOT_SELF):
            return self._term(count, place, owner, count.tag)
        if count.namespace == ALL or service not in self._carriers.get(count.tag, ()):
            return self._term(count, place, count.tag)
        return self._among_others(count, service, place)

    def _among_others(self, count: Count, service: str, place: Place) -> Condition:
        """Count in all other services. No tag stands for those, so they are named one by one."""
        others = [name for name in self._carriers[count.tag] if name != service]
        if count.tag not in self._job_tags:
            terms = tuple(self._term(count, place, name, count.tag) for name in others)
            if count.max == 0 or len(terms) == 1 or not (terms or count.min):
                return AllOf(terms)
            if terms and (count.min, count.max) == (1, None):
                return AnyOf(terms)
        predicate = f"counts {quoted(count.tag)} in all applications but its own"
        raise BadValueError(
            f"{predicate}, which cannot be expressed here because its own has that tag too",
            "Count in all/ or app-tag/SERVICE/, or rename its own tag.",
        )

    def _refuse_ambiguous(self, tag: str) -> None:
        """Refuse a tag that nodes or services also hold, since Hadoop would not count those."""
        namesake = self._services.get(tag)
        if tag in self._node_tags:
            clash = "nodes have that tag too"
        elif namesake and any(tag not in container.tags for container in namesake.containers):
            clash = "a service has that name, so all of its containers would count"
        else:
            return
        raise BadValueError(f"counts {quoted(tag)} across applications, and {clash}", "Rename one.")

    def _term(self, count: Count, place: Place, *tags: str) -> Cardinality:
        for tag in tags:
            if tag not in self._carriers and tag not in self._job_tags:
                remedy = place.document.reading.warnings.suggest(
                    tag, self._carriers, "A target without all/ counts only its own application."
                )
                place.warn(f"counts the tag {quoted(tag)}, which no container carries", remedy)
        return Cardinality(frozenset(tags), count.scope, count.min, count.max)


def _conjuncts(condition: Condition) -> Iterator[Condition]:
    """Split a condition at AND, so that a reason can name the one constraint at fault."""
    if isinstance(condition, AllOf):
        for part in condition.parts:
            yield from _conjuncts(part)
    else:
        yield condition


def _multiplied(condition: Condition) -> _Options:
    """Return the disjunctive normal form. An option without terms always holds."""
    if isinstance(condition, Cardinality):
        return [(condition,)]
    assert not isinstance(condition, Count)
    options: _Options = [()] if isinstance(condition, AllOf) else []
    for more in map(_multiplied, condition.parts):
        if isinstance(condition, AllOf):
            options = [tuple(dict.fromkeys(left + right)) for left in options for right in more]
        else:
            options += more
        options = list(dict.fromkeys(options))
        if sum(map(len, options)) > limits.TERMS:
            predicate = f"has more than {limits.TERMS} terms once its AND and OR are multiplied out"
            raise BadValueError(predicate, "Use fewer alternatives, or put AND outermost.")
    return options


def _warn_of_self_affinity(constraint: Constraint, place: Place) -> None:
    if all(any(t.min and t.target == constraint.subject for t in o) for o in constraint.options):
        place.warn(
            "needs another container of its own beside each, so Hadoop could not place the first",
            "moorage places them together, which takes more containers than the minimum.",
        )
