"""Builds constraints, and checks that their scopes and tags exist."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from moorage.files.diagnostics import quoted
from moorage.model.cluster import NODE
from moorage.model.constraint import Cardinality, Constraint, Tags
from moorage.model.wording import some
from moorage.model.work import OWN_MEMBERS, Job
from moorage.spec import schema
from moorage.spec.document import Place, ReadContext

_TERM_KEYS = ("target", "min", "max", "max_skew", "scope")


class ConstraintBuilder:
    def __init__(self, reading: ReadContext, scopes: list[str], carried: Collection[str]) -> None:
        """`carried` are the tags of all nodes and all work."""
        self._reading = reading
        self._scopes = dict.fromkeys(scopes)
        self._carried = carried

    def build(self, place: Place, entry: schema.Constraint, bound: Iterable[Tags]) -> Constraint:
        """Build one constraint. `bound` has the tags of each container that it could apply to."""
        subject = entry.subject or frozenset()
        if subject and self._check_tags(place, "subject", subject):
            self._check_subject(place, subject, bound)
        if entry.any_of is None and not place.lost("any_of"):
            return Constraint(((self._term(place, entry),),), subject, entry.weight)
        return Constraint(self._options(place, entry), subject, entry.weight)

    def of_gang(self, job: Job, place: Place, entry: schema.Job) -> Job:
        """Return the job with its constraints, in which its name stands for its own members."""
        if not entry.constraints:
            return job
        # A name that is also a tag means the tag, as it does everywhere else.
        own = {} if job.name in self._carried else {job.name: OWN_MEMBERS}
        builder = ConstraintBuilder(self._reading, list(self._scopes), {*self._carried, *own})
        tags = job.step.tags | {job.name}
        built = (builder.build(*e, [tags]) for e in place.each("constraints", entry.constraints))
        binding = tuple(c.renamed(own) for c in built if c.subject <= tags)
        return replace(job, step=replace(job.step, constraints=binding))

    def _options(
        self, place: Place, entry: schema.Constraint
    ) -> tuple[tuple[Cardinality, ...], ...]:
        for key in _TERM_KEYS:
            if getattr(entry, key) is not None:
                (place / key).reject(
                    "cannot be combined with any_of", "Move it into any_of's lists."
                )
        place.require("any_of", entry.any_of, "Give it lists like [{target: ssd, min: 1}].")
        place /= "any_of"
        options = []
        for index, terms in enumerate(entry.any_of or ()):
            place.require(index, terms, "Give it terms like {target: ssd, min: 1}.")
            options.append(tuple(self._term(*each) for each in place.each(index, terms)))
        return tuple(options)

    def _term(self, place: Place, entry: schema.Term) -> Cardinality:
        if entry.target is not None:
            self._check_tags(place, "target", entry.target)
        elif not place.lost("target"):
            place.reject("has no target", "Name the tag whose holders it counts.")
        bounded = entry.min is not None or entry.max is not None
        if bounded and entry.max_skew is not None:
            (place / "max_skew").reject(
                "cannot be combined with min or max", "Make them two constraints."
            )
        if not bounded and entry.max_skew is None and not place.has_invalid_child:
            remedy = "Write max: 0 to keep away from the target, or min: 1 to stay near it."
            place.reject("has neither min nor max", remedy)
        if entry.max is not None and (entry.min or 0) > entry.max:
            remedy = "No count is in that range: lower min, or raise max."
            (place / "min").reject(f"is {entry.min}, which is above max, {entry.max}", remedy)
        scope = entry.scope or NODE
        if scope not in self._scopes and self._reading.knows_all("groups"):
            otherwise = f"Declare it under groups, or write one of {some(self._scopes, 8)}."
            remedy = self._reading.errors.suggest(scope, self._scopes, otherwise)
            (place / "scope").reject(f"is {quoted(scope)}, which is not a group", remedy)
        target = entry.target or frozenset()
        return Cardinality(target, scope, entry.min or 0, entry.max, entry.max_skew)

    def _check_tags(self, place: Place, key: str, tags: Tags) -> bool:
        """Warn of tags that nothing carries. Return True if there are none."""
        unknown = [tag for tag in tags if tag not in self._carried]
        for tag in sorted(unknown):
            remedy = self._reading.warnings.suggest(tag, self._carried, "Check its spelling.")
            (place / key).warn(f"names the tag {quoted(tag)}, which nothing carries", remedy)
        return not unknown

    @staticmethod
    def _check_subject(place: Place, subject: Tags, bound: Iterable[Tags]) -> None:
        if not any(subject <= tags for tags in bound):
            remedy = "Work's constraints bind its own containers, and the operator's bind no job."
            (place / "subject").warn("matches no container that this constraint binds", remedy)
