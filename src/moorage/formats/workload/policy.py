"""The policies of all files, each laid over those before it."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from moorage.formats.workload import policy_schema as schema
from moorage.formats.workload.document import Place
from moorage.formats.workload.fields import given
from moorage.formats.workload.queue import refined
from moorage.formats.workload.scoring import scoring_of
from moorage.model.policy import Objectives, Policy
from moorage.model.presets import PRESETS
from moorage.model.queueing import Limit
from moorage.model.resources import CPU, MEMORY

_PLAIN_KEYS = ("failover", "preemption", "log_limit", "log_retention")
"""Those whose value replaces that of earlier files, under the same name in the model."""


class PolicyBuilder:
    def __init__(self, site: Policy) -> None:
        """`site` is what Slurm's files say, if any are given."""
        self._policy = site
        self._entries: list[tuple[Place, schema.Policy]] = []
        self._preset = "slurm" if site.slurm else "easy"
        self._refinements: list[tuple[Place, schema.Queue]] = []
        self._limits: dict[str | None, Limit] = {}
        """By user. The one under None is for every other."""
        self.defaults = schema.Defaults()

    def start_queue(self, preset: str) -> None:
        """Afresh, or an earlier file could leave the preset without effect."""
        self._preset, self._refinements = preset, []

    def add(self, place: Place, entry: schema.Policy) -> None:
        self._entries.append((place, entry))
        if entry.preset:
            self.start_queue(entry.preset)
        if entry.queue:
            self._refinements.append((place / "queue", entry.queue))
        if entry.limits:
            self._add_limits(entry.limits)
        if entry.shares:
            self._add_shares(entry.shares)
        self._policy = replace(self._policy, cpu=replace(self._policy.cpu, **given(entry.cpu)))
        plain = {key: value for key, value in given(entry).items() if key in _PLAIN_KEYS}
        self._policy = replace(self._policy, **plain)
        self.defaults = self.defaults.model_copy(update=given(entry.defaults))
        if entry.objectives and entry.objectives.model_fields_set:
            self._policy = replace(self._policy, objectives=Objectives(**given(entry.objectives)))

    def build(self) -> Policy:
        """The queue comes last, because a preset may depend on all the rest."""
        limits = (*self._policy.limits, *self._user_limits())
        policy = replace(self._policy, scoring=scoring_of(self._entries), limits=limits)
        return replace(policy, queue=refined(PRESETS[self._preset](policy), self._refinements))

    def check_resources(self, known: Collection[str]) -> None:
        """`known` are those of the cluster. A limit on any other, or a weight, does nothing."""
        for top, entry in self._entries:
            for place in _resources_in(top, entry):
                if (name := str(place.keys[-1])) not in known:
                    remedy = place.document.reading.warnings.suggest(name, known)
                    place.warn("is a resource that no node has", remedy)

    def _add_limits(self, entry: schema.Limits) -> None:
        if entry.job and entry.job.time_limit:
            self._policy = replace(self._policy, time_limit=entry.job.time_limit)
        for user, keys in ((None, entry.user), *(entry.users or {}).items()):
            if keys and given(keys):
                amounts = {CPU: keys.cpu, MEMORY: keys.memory, **(keys.resources or {})}
                totals = {name: most for name, most in amounts.items() if most is not None}
                limit = Limit(user=user, running=keys.running, resources=totals)
                self._limits[user] = _laid_over(self._limits.get(user, Limit()), limit)

    def _user_limits(self) -> list[Limit]:
        general = self._limits.get(None)
        named = {user: limit for user, limit in self._limits.items() if user is not None}
        own = [_laid_over(general or Limit(), limit) for limit in named.values()]
        return [replace(general, exempt=frozenset(named)), *own] if general else own

    def _add_shares(self, shares: dict[str, int]) -> None:
        """A user who has accounts gets these shares in each of them."""
        known = self._policy.accounts.user_shares
        merged = {key: shares.get(key[0], before) for key, before in known.items()}
        merged |= {(user, ""): amount for user, amount in shares.items()}
        accounts = replace(self._policy.accounts, user_shares=merged)
        self._policy = replace(self._policy, accounts=accounts)


def _resources_in(top: Place, entry: schema.Policy) -> Iterator[Place]:
    limits = entry.limits or schema.Limits()
    named = ((top / "limits" / "users" / user, keys) for user, keys in (limits.users or {}).items())
    for place, keys in ((top / "limits" / "user", limits.user), *named):
        yield from (place / "resources" / name for name in given(keys).get("resources", ()))
    factors = given(entry.queue and entry.queue.multifactor)
    for key in ("resources", "billing"):
        yield from (top / "queue" / "multifactor" / key / name for name in factors.get(key, ()))


def _laid_over(below: Limit, above: Limit) -> Limit:
    resources = {**below.resources, **above.resources}
    return replace(above, running=above.running or below.running, resources=resources)
