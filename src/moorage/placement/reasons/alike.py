"""Pods that wait one by one and are alike, such as those of one ReplicaSet, taken together."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from moorage.model.work import Service


def alike(services: Iterable[Service]) -> list[list[Service]]:
    """The services in groups. Any that is not a single waiting pod has a group to itself."""
    groups: dict[Hashable, list[Service]] = defaultdict(list)
    for service in services:
        key: Hashable = service.name
        if service.of_pods and service.size == 1 and not service.runs_today:
            pod = service.containers[0]
            key = pod.request, pod.tags, service.constraints, service.priority, service.preempts
        groups[key].append(service)
    return list(groups.values())


def merged(group: Sequence[Service]) -> Service:
    """One service with all the pods of a group, under the name of the first."""
    if len(group) == 1:
        return group[0]
    names = tuple(service.containers[0].label for service in group)
    entry = replace(group[0].containers[0], count=len(group), names=names)
    return replace(group[0], containers=(entry,))
