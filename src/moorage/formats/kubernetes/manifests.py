"""The pods that a Deployment, a StatefulSet or a Job would make."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from moorage.formats import limits
from moorage.formats.kubernetes.pods import Controller, Pod, pod_of
from moorage.formats.kubernetes.shape import Loose, Metadata, Raw, at, held_to
from moorage.formats.kubernetes.storage import Claim
from moorage.formats.kubernetes.translation import Batch

CONTROLLERS = ("Deployment", "StatefulSet", "Job")

_Count = Annotated[int, Field(ge=0, le=limits.PODS)]


class _Template(Loose):
    metadata: Metadata = Metadata.model_construct()
    spec: dict[str, Any]


class _Spec(Loose):
    template: _Template
    replicas: _Count = 1
    parallelism: _Count = 1
    completions: int | None = Field(None, ge=0)
    suspend: bool = False
    first_ordinal: int = at("ordinals", "start", default=0)
    volume_claim_templates: tuple[Claim, ...] = ()


class Manifest(Loose):
    kind: str
    metadata: Metadata
    spec: _Spec

    @property
    def count(self) -> int:
        spec = self.spec
        if self.kind != "Job":
            return spec.replicas
        most = spec.parallelism if spec.completions is None else spec.completions
        return 0 if spec.suspend else min(spec.parallelism, most)

    def batch(self) -> Batch:
        """Raises `ShapeError`."""
        controller = Controller(self.kind, self.metadata.name)
        pods = (replace(pod, controller=controller) for pod in self._pods())
        return Batch(controller, self.metadata.path, list(pods))

    def _pods(self) -> Iterator[Pod]:
        name, first = self.metadata.name, self.spec.first_ordinal
        if self.kind == "StatefulSet":
            yield from map(self._member, range(first, first + self.count))
        else:
            labels = dict.fromkeys(["job-name", "batch.kubernetes.io/job-name"], name)
            yield from [self._pod(name, labels if self.kind == "Job" else {})] * self.count

    def _member(self, ordinal: int) -> Pod:
        name, space = f"{self.metadata.name}-{ordinal}", self.metadata.space
        pod = self._pod(name, {"statefulset.kubernetes.io/pod-name": name})
        own = [
            c.named(space, f"{c.metadata.name}-{name}") for c in self.spec.volume_claim_templates
        ]
        claims = (*pod.claims, *(claim.metadata.path for claim in own))
        return replace(pod, claims=claims, blueprints=(*pod.blueprints, *own))

    def _pod(self, name: str, labels: dict[str, str]) -> Pod:
        template = self.spec.template
        metadata = {
            "name": name,
            "namespace": self.metadata.space,
            "labels": labels | template.metadata.labels,
            "annotations": template.metadata.annotations,
        }
        spec = dict(template.spec)
        if node := spec.pop("nodeName", None):
            spec["affinity"] = _on_node(node)
        pod = pod_of({"metadata": metadata, "spec": spec}, "spec.template")
        assert pod, "only a status or a deletion ends a pod"
        return pod


def manifest_of(raw: Raw) -> Manifest:
    return held_to(Manifest, raw)


def _on_node(node: object) -> Raw:
    term = {"matchFields": [{"key": "metadata.name", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}
