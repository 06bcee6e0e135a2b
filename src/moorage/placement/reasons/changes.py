"""A problem with one thing changed: by a remedy, or by dropping causes of a conflict."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import count, islice

from moorage.ledger import Holding, Ledger
from moorage.model.cluster import Cluster, Node, own_tag
from moorage.model.constraint import Constraint
from moorage.model.explanation import (
    AddNodes,
    AllowMoves,
    Cause,
    Change,
    Closure,
    LeaveOut,
    Need,
    Rebound,
    Recount,
    Resize,
    Rule,
    SearchAgain,
    Soften,
)
from moorage.model.resources import CPU, MEMORY, Resources
from moorage.model.work import Container
from moorage.placement.problem import Problem


def applied(problem: Problem, change: Change) -> Problem:
    match change:
        case Rebound(rule) | Soften(rule):
            return _rewritten(problem, {rule: _eased(change)})
        case Recount(service, entry, replicas):
            return _edited(problem, service, [entry.name], lambda c: replace(c, count=replicas))
        case Resize(service, entry, resource, amount):
            return _edited(problem, service, [entry.name], lambda c: _asking(c, {resource: amount}))
        case AddNodes():
            return replace(problem, ledger=_extended(problem.ledger, change))
        case AllowMoves(moves):
            return replace(problem, max_moves=moves)
        case LeaveOut(service):
            return _without(problem, service)
        case SearchAgain():
            return problem


def relaxed(problem: Problem, service: str, dropped: Collection[Cause]) -> Problem:
    """With those constraints soft, those requests of the service at zero, and those nodes open."""
    rules = {rule: _eased(Soften(rule)) for rule in dropped if isinstance(rule, Rule)}
    nothing = {need.resource: 0 for need in dropped if isinstance(need, Need)}
    entries = [c.name for s in problem.services if s.name == service for c in s.containers]
    problem = _edited(_rewritten(problem, rules), service, entries, lambda c: _asking(c, nothing))
    reopened = any(isinstance(cause, Closure) for cause in dropped)
    return replace(problem, closed=frozenset()) if reopened else problem


def owner_of(holding: Holding) -> str:
    return holding.name.rpartition("/")[0] or holding.name


def _eased(change: Rebound | Soften) -> Constraint:
    constraint = change.rule.constraint
    if isinstance(change, Soften):
        return replace(constraint, weight=1.0)
    term = replace(change.term, **{change.key: change.value})  # type: ignore[arg-type]
    options = (tuple(term if t == change.term else t for t in o) for o in constraint.options)
    return replace(constraint, options=tuple(options))


def _rewritten(problem: Problem, rules: Mapping[Rule, Constraint]) -> Problem:
    """The ledger's holdings carry copies of their service's constraints and of the operator's."""
    if not rules:
        return problem
    by_owner: dict[str | None, dict[Constraint, Constraint]] = defaultdict(dict)
    for rule, constraint in rules.items():
        by_owner[rule.owner][rule.constraint] = constraint

    def rewrite(constraints: tuple[Constraint, ...], *owners: str | None) -> tuple[Constraint, ...]:
        for new in filter(None, map(by_owner.get, owners)):
            constraints = tuple(new.get(constraint, constraint) for constraint in constraints)
        return constraints

    ledger = problem.ledger.copy()
    for holding in problem.ledger:
        if (new := rewrite(holding.constraints, owner_of(holding), None)) != holding.constraints:
            ledger.remove(holding)
            ledger.add(replace(holding, constraints=new))
    services = tuple(
        replace(s, constraints=rewrite(s.constraints, s.name)) if s.name in by_owner else s
        for s in problem.services
    )
    operator = rewrite(problem.constraints, None)
    return replace(problem, ledger=ledger, services=services, constraints=operator)


def _edited(
    problem: Problem, service: str, names: Collection[str], edit: Callable[[Container], Container]
) -> Problem:
    services = (
        replace(s, containers=tuple(edit(c) if c.name in names else c for c in s.containers))
        if s.name == service
        else s
        for s in problem.services
    )
    return replace(problem, services=tuple(services))


def _asking(container: Container, amounts: Mapping[str, int]) -> Container:
    return replace(container, request=_resources({**dict(container.request.items()), **amounts}))


def _resources(amounts: dict[str, int]) -> Resources:
    cpu, memory = amounts.pop(CPU), amounts.pop(MEMORY)
    return Resources(cpu, memory, tuple(pair for pair in amounts.items() if pair[1]))


def room_when_new(node: Node) -> Resources:
    """What a new node like this one has free, once its DaemonSets and static pods run."""
    return _resources({r: max(0, has - node.overhead[r]) for r, has in node.capacity.items()})


def _extended(ledger: Ledger, change: AddNodes) -> Ledger:
    cluster, like = ledger.cluster, change.like
    unused = (name for number in count(1) if (name := f"{like}+{number}") not in cluster.index)
    names = tuple(islice(unused, change.count))
    model = cluster.nodes[cluster.index[like]]
    room, tags = room_when_new(model), model.tags - {own_tag(like)}
    nodes = (replace(model, name=name, capacity=room, tags=tags) for name in names)
    groups = {
        group: {
            key: members + names if like in members else members for key, members in sets.items()
        }
        for group, sets in cluster.groups.items()
    }
    larger = Ledger(Cluster((*cluster.nodes, *nodes), groups))
    larger.down = ledger.down
    for holding in ledger:
        larger.add(holding)
        if holding.daemon and cluster.index[like] in holding.shares:
            # Its request is in the node's overhead. Its ports and its rules count too.
            shares = dict.fromkeys(range(len(cluster.nodes), len(larger.free)), 1)
            larger.add(replace(holding, request=Resources(0), shares=shares))
    return larger


def _without(problem: Problem, service: str) -> Problem:
    ledger = problem.ledger.copy()
    for holding in problem.ledger:
        if owner_of(holding) == service:
            ledger.remove(holding)
    services = tuple(s for s in problem.services if s.name != service)
    return replace(problem, ledger=ledger, services=services)
