"""Controllers such as Deployments and Jobs, and the pods that they would make.

For a kind without a known pod template, `may_make_pods` guesses whether an operator makes pods.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field

from moorage.files import limits
from moorage.kubernetes.objects.pods import REVISION, Controller, Pod, pod_of
from moorage.kubernetes.objects.scheduling_spec import Labels
from moorage.kubernetes.objects.schema import (
    INT_OR_PERCENT,
    ApiModel,
    Metadata,
    RawObject,
    SchemaError,
    api_group,
    at,
    is_builtin,
    validate_as,
)
from moorage.kubernetes.objects.storage import Claim

_Count = Annotated[int, Field(ge=0, le=limits.PODS)]
_Spec = TypeVar("_Spec", bound=ApiModel)
_IntOrPercent = Annotated[str, Field(pattern=INT_OR_PERCENT)]

_DAEMON_TOLERATIONS = tuple(
    {"key": f"node.kubernetes.io/{condition}", "operator": "Exists", "effect": effect}
    for effect, conditions in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for condition in conditions
)
"""The tolerations that the DaemonSet controller adds to each of its pods."""

_REPLICATED = ("Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "DaemonSet")
_TRAINING = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")

_POD_KEYS = frozenset(
    """affinity containers image instances nodeSelector podSpec podTemplate replicaCount replicas
    tolerations""".split()  # noqa: SIM905 - a list would take ten lines
)
"""Keys that a spec has only if it describes pods."""

_SETTINGS_SUFFIXES = (
    *("Policy", "Policies", "Rule", "Rules", "Filter", "Route", "Middleware", "Class", "Template"),
    *("Config", "Configuration", "Options", "Option", "Profile", "Constraints", "Definition"),
    *("Monitor", "Probe", "Certificate", "Issuer", "Secret", "SecretStore", "Authentication"),
    *("Role", "Binding", "User", "Topic", "Queue", "Flavor", "Repository", "Project", "Dashboard"),
    *("Datasource", "Snapshot", "Ingress", "Mapping", "AddressPool", "Advertisement"),
)
"""The endings of kinds that only configure something, as in `ServiceMonitor`."""

_SETTINGS_GROUPS = frozenset(
    """acme.cert-manager.io cilium.io crd.projectcalico.org karpenter.sh kueue.x-k8s.io kyverno.io
    longhorn.io networking.gke.io networking.istio.io route.openshift.io security.istio.io
    telemetry.istio.io traefik.io""".split()  # noqa: SIM905
)
"""API groups that make no pods, even where their kinds select nodes or count replicas."""


class _Template(ApiModel):
    metadata: Metadata = Metadata.model_construct()
    spec: dict[str, Any]


class _Replicas(ApiModel):
    template: _Template
    replicas: _Count | None = None


class _Replicated(_Replicas):
    """The spec of a Deployment, StatefulSet, ReplicaSet, ReplicationController or DaemonSet."""

    first_ordinal: int = at("ordinals", "start", default=0)
    volume_claim_templates: tuple[Claim, ...] = ()
    strategy: str = at("strategy", "type", default="RollingUpdate")
    max_surge: _IntOrPercent = at("strategy", "rollingUpdate", "maxSurge", default="25%")
    max_unavailable: _IntOrPercent = at(
        "strategy", "rollingUpdate", "maxUnavailable", default="25%"
    )

    def unavailable_of(self, replicas: int) -> int:
        """Return how many replicas a rolling update may lack: at least one if none may surge."""
        share = self.max_unavailable
        count = math.floor(replicas * int(share[:-1]) / 100) if "%" in share else int(share)
        return count or int(int(self.max_surge.removesuffix("%")) == 0)


class _Job(ApiModel):
    template: _Template
    parallelism: _Count = 1
    completions: int | None = Field(None, ge=0)
    suspend: bool = False

    @property
    def count(self) -> int:
        most = self.parallelism if self.completions is None else self.completions
        return 0 if self.suspend else min(self.parallelism, most)


class _CronJob(ApiModel):
    job: _Job = at("jobTemplate", "spec", default=...)
    suspend: bool = False


class _ReplicatedJob(ApiModel):
    replicas: _Count = 1
    job: _Job = at("template", "spec", default=...)


class _JobSet(ApiModel):
    replicated_jobs: tuple[_ReplicatedJob, ...]
    suspend: bool = False


class _VolcanoJob(ApiModel):
    tasks: tuple[_Replicas, ...]


class _Object(ApiModel, Generic[_Spec]):
    spec: _Spec


class _Head(ApiModel):
    kind: str
    metadata: Metadata


@dataclass(frozen=True)
class Role:
    """The pods of a controller that share one template."""

    template: _Template
    within: str
    """The path of the template in the object."""
    count: int | None
    """None if it is left to whatever scales the controller, or to the number of nodes."""
    labels: Labels = field(default_factory=dict)
    """The labels that the controller adds to the template's."""


@dataclass(frozen=True)
class Manifest:
    """A controller, as a manifest or an export describes it."""

    kind: str
    group: str
    metadata: Metadata
    roles: tuple[Role, ...]
    replicated: _Replicated | None
    """The controller's spec, if its pods are replicas that it makes again when they end."""

    @property
    def owner(self) -> Controller:
        """The controller as `Pod.owner` names it."""
        return Controller(self.kind, self.metadata.key)

    @property
    def count(self) -> int | None:
        counts = [role.count for role in self.roles if role.count is not None]
        return sum(counts) if len(counts) == len(self.roles) else None

    def sample(self) -> list[Pod]:
        """Return one pod of each role. Raises `SchemaError`."""
        return [self._pod(role, self.metadata.name) for role in self.roles]

    def replicas(self, count: int, revision: str = "new") -> list[Pod]:
        """Return the pods of a controller that is `replicated`, at this size."""
        (role,) = self.roles
        if self.kind == "StatefulSet":
            return list(self._stateful_pods(role, count))
        labels = {REVISION: revision} if self.kind == "Deployment" else {}
        return [self._pod(role, self.metadata.name, labels)] * count

    def pods(self) -> list[Pod]:
        """Return the pods of one run of a job."""
        samples = zip(self.roles, self.sample(), strict=True)
        return [pod for role, pod in samples for _ in range(role.count or 0)]

    def pod_for(self, node: str) -> Pod:
        """Return a DaemonSet's pod that waits for this node."""
        return self._pod(self.roles[0], f"{self.metadata.name}-{node}", node=node)

    def _stateful_pods(self, role: Role, count: int) -> Iterator[Pod]:
        assert self.replicated
        first, templates = self.replicated.first_ordinal, self.replicated.volume_claim_templates
        for name in (f"{self.metadata.name}-{n}" for n in range(first, first + count)):
            pod = self._pod(role, name, {"statefulset.kubernetes.io/pod-name": name})
            own = [
                c.named(self.metadata.namespace_name, f"{c.metadata.name}-{name}")
                for c in templates
            ]
            claims = (*pod.claims, *(claim.metadata.key for claim in own))
            yield replace(pod, claims=claims, generated_claims=(*pod.generated_claims, *own))

    def _pod(self, role: Role, name: str, labels: Labels | None = None, node: str = "") -> Pod:
        template = role.template
        metadata = {
            "name": name,
            "namespace": self.metadata.namespace_name,
            "labels": {**role.labels, **(labels or {}), **template.metadata.labels},
            "annotations": template.metadata.annotations,
        }
        spec = dict(template.spec)
        if node := spec.pop("nodeName", None) or node:
            spec["affinity"] = _on_node(node, spec.get("affinity"))
        if self.kind == "DaemonSet" and isinstance(own := spec.get("tolerations") or [], list):
            spec["tolerations"] = [*own, *_DAEMON_TOLERATIONS]
        pod = pod_of({"metadata": metadata, "spec": spec}, role.within)
        assert pod, "only a status or a deletion ends a pod"
        controller = Controller(self.kind, self.metadata.name)
        return replace(pod, controller=controller, is_daemon=self.kind == "DaemonSet")


def _on_node(node: object, affinity: object) -> RawObject:
    term = {"matchFields": [{"key": "metadata.name", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return (affinity if isinstance(affinity, dict) else {}) | {"nodeAffinity": required}


def _job(raw: RawObject, name: str) -> Iterator[Role]:
    job = validate_as(_Object[_Job], raw).spec
    labels = dict.fromkeys(["job-name", "batch.kubernetes.io/job-name"], name)
    yield Role(job.template, "spec.template", job.count, labels)


def _cron_job(raw: RawObject, _: str) -> Iterator[Role]:
    spec = validate_as(_Object[_CronJob], raw).spec
    count = 0 if spec.suspend else spec.job.count
    yield Role(spec.job.template, "spec.jobTemplate.spec.template", count)


def _job_set(raw: RawObject, name: str) -> Iterator[Role]:
    spec = validate_as(_Object[_JobSet], raw).spec
    for index, each in enumerate(spec.replicated_jobs):
        within = f"spec.replicatedJobs[{index}].template.spec.template"
        count = 0 if spec.suspend else each.replicas * each.job.count
        yield Role(each.job.template, within, count, {"jobset.sigs.k8s.io/jobset-name": name})


def _volcano_job(raw: RawObject, name: str) -> Iterator[Role]:
    for index, task in enumerate(validate_as(_Object[_VolcanoJob], raw).spec.tasks):
        within = f"spec.tasks[{index}].template"
        yield Role(task.template, within, task.replicas or 0, {"volcano.sh/job-name": name})


class _Training(ApiModel, extra="allow"):
    """The spec of one of Kubeflow's jobs. Each kind has its own name for the key of its roles."""

    suspend: bool = at("runPolicy", "suspend", default=False)


def _training_job(raw: RawObject, name: str) -> Iterator[Role]:
    spec = validate_as(_Object[_Training], raw).spec
    fields = (spec.model_extra or {}).items()
    found = [(k, v) for k, v in fields if k.endswith("ReplicaSpecs") and isinstance(v, dict)]
    if not found:
        raise SchemaError("spec has no key that ends in ReplicaSpecs")
    for key, roles in found:
        for role, value in roles.items():
            each = validate_as(_Replicas, value, within := f"spec.{key}.{role}")
            count = 0 if spec.suspend else 1 if each.replicas is None else each.replicas
            labels = {"training.kubeflow.org/job-name": name}
            labels["training.kubeflow.org/replica-type"] = role.lower()
            yield Role(each.template, f"{within}.template", count, labels)


_JOBS: Mapping[tuple[str, str], Callable[[RawObject, str], Iterator[Role]]] = {
    ("", "Job"): _job,
    ("", "CronJob"): _cron_job,
    ("jobset.x-k8s.io", "JobSet"): _job_set,
    ("batch.volcano.sh", "Job"): _volcano_job,
    **{("kubeflow.org", kind): _training_job for kind in _TRAINING},
}
"""The reader for each group and kind of job. Kubernetes' own groups count as empty."""


def is_controller(raw: RawObject, kind: str) -> bool:
    """True if `manifest_of` can read objects of its group and kind."""
    group = _own_group(raw)
    return (group, kind) in _JOBS or (not group and kind in _REPLICATED)


def manifest_of(raw: RawObject) -> Manifest:
    """Read a controller. Raises `SchemaError`."""
    head, spec = validate_as(_Head, raw), None
    if roles_of := _JOBS.get((_own_group(raw), head.kind)):
        roles = tuple(roles_of(raw, head.metadata.name))
    else:
        spec = validate_as(_Object[_Replicated], raw).spec
        roles = (Role(spec.template, "spec.template", spec.replicas),)
    return Manifest(head.kind, api_group(raw), head.metadata, roles, spec)


def _own_group(raw: RawObject) -> str:
    return group if "." in (group := api_group(raw)) else ""


def may_make_pods(raw: RawObject, kind: str) -> bool:
    """Guess whether an operator makes pods for an object of an unknown kind.

    The answer is no only if that is known or plain from the name, since a false "it fits" is the
    worse mistake.
    """
    group = api_group(raw)
    if (
        group in _SETTINGS_GROUPS
        or group.endswith(".gatekeeper.sh")
        or not (spec := raw.get("spec"))
    ):
        return False
    if kind.endswith(("Policy", "Class", "Template", "Definition")) and kind != "ClusterPolicy":
        return False  # These describe others' pods, except for NVIDIA's ClusterPolicy.
    if is_builtin(raw):  # Its kind may be misspelled.
        return "containers" in _keys(spec)
    return not kind.endswith(_SETTINGS_SUFFIXES) or not _POD_KEYS.isdisjoint(_keys(spec))


def _keys(tree: object) -> Iterator[str]:
    pending = [tree]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield from value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
