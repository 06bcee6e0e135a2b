"""Each set of pods that a rule selects becomes a tag, which those pods carry."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from moorage.formats.kubernetes.pods import Pod
from moorage.formats.kubernetes.selectors import Labels, Requirement, Selector
from moorage.model.constraint import Tags

_NAME_LABEL = "kubernetes.io/metadata.name"


class Selection(NamedTuple):
    selector: Selector
    namespaces: frozenset[str] | None
    """None for all."""
    with_leaving: bool = True
    """Whether pods that are being deleted are among them."""


class Selections:
    """All are to be added before the first pod's tags are asked for."""

    def __init__(self, namespaces: Mapping[str, Labels], inhabited: set[str]) -> None:
        self._namespaces = {
            name: {**namespaces.get(name, {}), _NAME_LABEL: name}
            for name in inhabited.union(namespaces)
        }
        self._tags: dict[Selection, str] = {}
        # By one label that their pods must have, so that a pod meets only a few of them.
        self._index: dict[tuple[str | None, ...], list[tuple[Selection, str]]] = defaultdict(list)
        self._known: dict[tuple[int, str, bool], tuple[Labels, Tags]] = {}

    def namespaces(self, selector: Selector) -> frozenset[str]:
        return frozenset(n for n, labels in self._namespaces.items() if selector.matches(labels))

    def add(self, selection: Selection, tag: str | None = None) -> Tags:
        """The target that counts these pods."""
        if selection not in self._tags:
            tag = self._tags[selection] = tag or f"pods #{len(self._tags)}"
            spaces = [None] if selection.namespaces is None else selection.namespaces
            for space in spaces:
                for label in _clues(selection.selector):
                    self._index[space, *label].append((selection, tag))
        return Tags([self._tags[selection]])

    def tags_of(self, pod: Pod) -> Tags:
        # Replicas share one mapping of labels. It is kept here, so that its id stays its own.
        key = id(pod.labels), pod.template.namespace, pod.leaving
        if key not in self._known:
            self._known[key] = pod.labels, self._find(pod)
        return self._known[key][1]

    def _find(self, pod: Pod) -> Tags:
        return Tags(
            tag
            for space in (pod.template.namespace, None)
            for label in ((), *pod.labels.items())
            for selection, tag in self._index.get((space, *label), ())
            if selection.with_leaving or not pod.leaving
            if selection.selector.matches(pod.labels)
        )


def _clues(selector: Selector) -> list[tuple[str, ...]]:
    """Labels, of which every pod that it selects has one."""
    listing: list[Requirement] = [each for each in selector.requirements if each.operator == "In"]
    return [(listing[0].key, value) for value in listing[0].values] if listing else [()]
