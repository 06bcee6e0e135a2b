"""Of a policy, only the order and the score can hold on Slurm. All else stays Slurm's."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.formats.source import Source
from moorage.formats.workload.writing import policy_keys
from moorage.model.cluster import Cluster
from moorage.model.errors import Complaint, InputError
from moorage.model.policy import Policy
from moorage.model.queueing import Multifactor, QueuePolicy
from moorage.model.workload import Workload
from moorage.server.policies import Policies
from moorage.server.store import Store

_OURS = {"preset", "queue", "shares", "efficiency", "score"}


class SlurmPolicies(Policies):
    def __init__(
        self, store: Store, cluster: Cluster, files: Workload, site: Policy, now: float
    ) -> None:
        """`files` has been `fitted` to the site."""
        self._slurms = site
        super().__init__(store, cluster, files, now)

    def laid_over(self, sources: Sequence[Source], preset: str | None) -> Workload:
        return fitted(super().laid_over(sources, preset), self._slurms)

    def whole(self, policy: Policy) -> Workload:
        return fitted(Workload(policy=policy), self._slurms)


def fitted(wanted: Workload, site: Policy) -> Workload:
    """With the site's backfilling, so that the autopilot's replays have it too."""
    given, slurms = policy_keys(wanted.policy), policy_keys(site)
    foreign = [key for key in given.keys() - _OURS if given[key] != slurms.get(key)]
    if foreign := sorted(foreign) + ["defaults"] * bool(wanted.defaults):
        raise InputError.of(
            f"policy.{foreign[0]} cannot hold on Slurm, where moorage only orders the queue.",
            "Set it in slurm.conf or with sacctmgr.",
        )
    queue = wanted.policy.queue
    new = _backfilling_as(site.queue, queue)
    warnings = wanted.warnings
    if queue not in (new, _backfilling_as(QueuePolicy(), queue)):
        warnings += (
            Complaint(None, "Only the policy's order holds. Slurm backfills as it is set to."),
        )
    return replace(wanted, policy=replace(wanted.policy, queue=new), warnings=warnings)


def overruled(site: Policy, wanted: Policy) -> str:
    """The weights that say who comes first at the site, if the wanted order lacks them."""
    slurms = site.queue.order
    if not isinstance(slurms, Multifactor) or isinstance(wanted.queue.order, Multifactor):
        return ""
    weights = {"PriorityWeightQOS": slurms.qos, "PriorityWeightPartition": slurms.partition}
    return " and ".join(name for name, weight in weights.items() if weight)


def _backfilling_as(model: QueuePolicy, queue: QueuePolicy) -> QueuePolicy:
    return replace(model, order=queue.order, starvation=queue.starvation, half_life=queue.half_life)
