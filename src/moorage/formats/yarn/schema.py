"""The keys of a Yarnfile. Those of type `object` are not looked into."""

from decimal import Decimal
from functools import partial
from typing import Annotated

from moorage.formats import limits
from moorage.formats.workload import fields as f
from moorage.formats.workload.process_fields import Environment, for_process
from moorage.formats.workload.schema import Keyed
from moorage.formats.yarn import values

AFFINITY, ANTI_AFFINITY, CARDINALITY = "AFFINITY", "ANTI_AFFINITY", "AFFINITY_WITH_CARDINALITY"


def _keyword(*known: str) -> object:
    return f.scalar(partial(values.keyword, known=known))


_Text = Annotated[str, f.scalar(for_process)]
_Word = Annotated[str, f.scalar(f.word)]
_Replicas = Annotated[int, f.whole(0, limits.COUNT)]


class Amount(Keyed):
    value: Annotated[int, f.whole(0, 2**63 - 1)]
    unit: Annotated[Decimal, f.scalar(values.unit)] | None = None
    attributes: object = None
    tags: object = None


class Resource(Keyed):
    cpus: Annotated[int, f.whole(1, limits.UNITS)] | None = None
    memory: Annotated[int, f.scalar(values.memory)] | None = None
    additional: dict[_Word, Amount] | None = None
    profile: _Text | None = None


class Artifact(Keyed):
    id: object = None
    type: Annotated[str, _keyword("DOCKER", "TARBALL", "SERVICE")] | None = None
    uri: object = None


class Configuration(Keyed):
    env: Environment | None = None
    properties: dict[str, object] | None = None
    files: list[object] | None = None


class ReadinessCheck(Keyed):
    type: Annotated[str, _keyword("DEFAULT", "HTTP", "PORT")] | None = None
    properties: dict[str, _Text] | None = None
    artifact: object = None


class Constraint(Keyed):
    name: object = None
    type: Annotated[str, _keyword(AFFINITY, ANTI_AFFINITY, CARDINALITY)]
    scope: Annotated[str, f.scalar(values.scope)]
    target_tags: f.Subject | None = None
    node_attributes: dict[_Word, f.Target] | None = None
    node_partitions: f.Subject | None = None
    min_cardinality: Annotated[int, f.scalar(values.minimum)] | None = None
    max_cardinality: Annotated[int | None, f.scalar(values.maximum)] | None = None


class PlacementPolicy(Keyed):
    constraints: list[Constraint | None] | None = None


class Inherited(Keyed):
    """What a component takes from its service, unless it has its own."""

    number_of_containers: _Replicas | None = None
    resource: Resource | None = None
    artifact: Artifact | None = None
    configuration: Configuration | None = None
    state: object = None
    quicklinks: object = None


class Component(Inherited):
    name: f.Name
    launch_command: _Text | None = None
    dependencies: f.Names | None = None
    readiness_check: ReadinessCheck | None = None
    placement_policy: PlacementPolicy | None = None
    restart_policy: Annotated[str, _keyword("ALWAYS", "ON_FAILURE", "NEVER")] | None = None
    run_privileged_container: object = None
    decommissioned_instances: object = None
    containers: object = None


class File(Inherited):
    name: f.Name | None = None
    components: list[Component | None] | None = None
    id: _Word | None = None
    lifetime: Annotated[int, f.whole(-1, 2**63 - 1)] | None = None
    dependencies: f.Names | None = None
    version: object = None
    description: object = None
    queue: object = None
    launch_time: object = None
    number_of_running_containers: object = None
    kerberos_principal: object = None
    docker_client_config: object = None
