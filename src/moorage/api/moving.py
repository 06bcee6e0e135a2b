"""A solution's moves, by the names that users know."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from moorage.model.plan import NamedMove
from moorage.model.wording import some
from moorage.placement.problem import Move, Problem


def named_moves(problem: Problem, moves: Sequence[Move]) -> Iterator[NamedMove]:
    """A replica that has a name of its own, as a pod does, moves under that."""
    nodes = problem.ledger.cluster.nodes
    moving = {move.container for move in moves}
    replicas: dict[tuple[str, str], list[str]] = defaultdict(list)
    for service in problem.services if moves else ():
        for container in service.containers:
            if (entry := f"{service.name}/{container.name}") in moving:
                for name, node in zip(container.names, container.running_on, strict=False):
                    replicas[entry, node].append(name)
    for move in moves:
        name, source, target = move.container, nodes[move.source].name, nodes[move.target].name
        if there := replicas[move.container, source]:
            replicas[move.container, target].append(name := there.pop())
        yield NamedMove(name, source, target)


def cautions_for(moves: Sequence[NamedMove], cautions: Mapping[str, str]) -> Iterator[str]:
    concerned: dict[str, dict[str, None]] = defaultdict(dict)
    for move in moves:
        if caution := cautions.get(move.container):
            concerned[caution][move.container] = None
    return (caution.replace("{}", some(names)) for caution, names in concerned.items())
