"""What a service's name means as a tag, where two users may each have a `web`."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from moorage.model.constraint import Constraint, Tags
from moorage.model.work import Job, Service, Step, Work, Workflow


def owned(work: Work, own: Collection[str]) -> Work:
    """The same work, ready to be given any other name.

    `own` has the names of its user's services. In its constraints those count that user's
    containers alone. For the operator and for other users, a name stands for everyone's.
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
            constraints=tuple(map(self._constraint, service.constraints)),
        )

    def step(self, step: Step) -> Step:
        constraints = tuple(map(self._constraint, step.constraints))
        return replace(step, tags=self._carried(step.tags), constraints=constraints)

    def _carried(self, tags: Tags) -> Tags:
        return tags | set(self._private(tags).values())

    def _constraint(self, constraint: Constraint) -> Constraint:
        targets = Tags().union(*(term.target for term in constraint.terms()))
        return replace(constraint.renamed(self._private(targets)), subject=constraint.subject)

    def _private(self, tags: Tags) -> dict[str, str]:
        """No file can write these, as they have a space."""
        mine = (tag for tag in tags if tag.partition("/")[0] in self.services)
        return {tag: f"{self.user}'s {tag}" for tag in mine}
