"""Qualifies tags by their owner, since each user of a server may have a service called `web`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from moorage.model.constraint import Constraint, Tags
from moorage.model.identity import PartId
from moorage.model.work import OWN_MEMBERS, Job, Service, TaskSpec, Work, Workflow


def qualify_tags(work: Work, own: Collection[str]) -> Work:
    """Return the work with its tags qualified, so that it can be given any other name.

    `own` has the names of its user's services. In its constraints those count that user's
    containers alone. Any other name or tag counts everyone's when the work is placed, but a limit
    on it keeps only the same user's work away afterwards. The operator's constraints bind all.
    """
    if isinstance(work, Service):
        return _Owner(work.user, {*own, work.name}).service(work)
    owner = _Owner(work.user, own)
    if isinstance(work, Job):
        return replace(work, step=owner.step(work.step))
    assert isinstance(work, Workflow)
    return replace(work, tasks=tuple(replace(t, step=owner.step(t.step)) for t in work.tasks))


@dataclass(frozen=True)
class _Owner:
    user: str
    services: Collection[str]

    def service(self, service: Service) -> Service:
        return replace(
            service,
            containers=tuple(
                replace(each, tags=self._carried(service.tags_of(each)))
                for each in service.containers
            ),
            constraints=tuple(self._constraints(service.constraints)),
        )

    def step(self, step: TaskSpec) -> TaskSpec:
        constraints = tuple(self._constraints(step.constraints))
        return replace(step, tags=self._carried(step.tags), constraints=constraints)

    def _carried(self, tags: Tags) -> Tags:
        return tags | set(map(self._private, tags))

    def _constraints(self, constraints: Iterable[Constraint]) -> Iterator[Constraint]:
        for constraint in constraints:
            terms = list(constraint.terms())
            targets = Tags().union(*(term.target for term in terms))
            general = self._among_own(constraint, filter(self._is_own, targets))
            limits = [term for term in terms if term.max is not None or term.max_skew is not None]
            if not constraint.hard or all(any(map(self._is_own, t.target)) for t in limits):
                yield general
                continue
            yield replace(general, enforced_while_running=False)
            # Only a maximum still holds when fewer are counted.
            if not any(term.min or term.max_skew is not None for term in terms):
                yield self._among_own(constraint, targets)

    def _among_own(self, constraint: Constraint, tags: Iterable[str]) -> Constraint:
        private = {tag: self._private(tag) for tag in tags if tag != OWN_MEMBERS}
        return replace(constraint.renamed(private), subject=constraint.subject)

    def _is_own(self, tag: str) -> bool:
        return tag == OWN_MEMBERS or PartId.parse(tag).work in self.services

    def _private(self, tag: str) -> str:
        """Return the user's own form of a tag. No file can forge it, as it has a space."""
        return f"{self.user}'s {tag}"
