"""Placement constraints. Affinity and anti-affinity are the two ends of cardinality."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from moorage.model.cluster import NODE

Tags = frozenset[str]


@dataclass(frozen=True, slots=True)
class Cardinality:
    """How many other holders of all the `target` tags may stand in a container's set of `scope`.

    Where several sets hold its node, the largest count decides. A node in no set fails.
    """

    target: Tags
    scope: str = NODE
    min: int = 0
    max: int | None = None
    max_skew: int | None = None
    """How many more holders, the container itself among them, its set may have than the emptiest
    set of the scope. It takes the place of `min` and `max`."""
    lenient: bool = False
    """True if a node in no set passes after all. Only a plain maximum has this."""

    @property
    def missed_outside(self) -> int:
        """By how many holders a node in no set is taken to miss it."""
        return 0 if self.lenient else max(self.min, 1)

    def allows(self, others: int) -> bool:
        return others >= self.min and (self.max is None or others <= self.max)

    def __str__(self) -> str:
        """Word the term, as in `at most 1 of hb in its rack`."""
        where = "on its node" if self.scope == NODE else f"in its {self.scope}"
        target = "+".join(sorted(self.target))
        if self.max_skew is not None:
            excess = f"at most {self.max_skew} more of {target} {where} than the emptiest has"
            return f"max_skew {self.max_skew}: {excess}"
        if self.max == 0:
            count = "none"
        elif self.max is None:
            count = f"at least {self.min}"
        elif self.min == self.max:
            count = f"exactly {self.min}"
        else:
            count = f"{self.min} to {self.max}" if self.min else f"at most {self.max}"
        return f"{count} of {target} {where}"


@dataclass(frozen=True, slots=True)
class Constraint:
    """A rule that holds for a container when all the terms of one of its options do."""

    options: tuple[tuple[Cardinality, ...], ...]
    subject: Tags = frozenset()
    weight: float | None = None
    """The cost of a violation. A constraint without a weight is hard."""
    enforced_while_running: bool = field(default=True, metadata={"alias": "lasting"})
    """False if it binds a container only on arrival, like Kubernetes' `IgnoredDuringExecution`."""
    wording: str = ""
    """The author's own text for a translated constraint, such as `nodeSelector disk=ssd`."""
    implied: bool = False
    """True for a soft default that nobody wrote. It has its weight, but is no violation."""
    packable: bool = False
    """True for a soft spread that shrinking may narrow to two sets, in order to save nodes."""

    @property
    def hard(self) -> bool:
        return self.weight is None

    def terms(self) -> Iterator[Cardinality]:
        return (term for option in self.options for term in option)

    def counts(self, tags: Tags) -> bool:
        """Return whether a container with these tags is a holder for one of its terms."""
        return any(term.target <= tags for term in self.terms())

    def renamed(self, tags: Mapping[str, str]) -> "Constraint":
        """Return the constraint with these tags replaced in its targets, and with no subject."""
        options = tuple(
            tuple(replace(t, target=frozenset(tags.get(g, g) for g in t.target)) for t in option)
            for option in self.options
        )
        return replace(self, options=options, subject=frozenset())

    def __str__(self) -> str:
        return self.wording or ", or ".join(" and ".join(map(str, o)) for o in self.options)
