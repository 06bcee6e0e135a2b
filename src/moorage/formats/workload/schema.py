"""The keys of a workload file.

None means that a key was left out. In a list it marks an entry that was refused, so that the
others keep their positions.
"""

from typing import Annotated

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from moorage.formats.workload import fields as f
from moorage.formats.workload.fields import Keyed as Keyed
from moorage.formats.workload.policy_schema import Defaults as Defaults
from moorage.formats.workload.policy_schema import Policy
from moorage.formats.workload.process_fields import Command, Environment, Folder, Image
from moorage.model.work import UpdateOrder


class Node(Keyed):
    name: f.Hosts
    cpu: f.NodeCores | None = None
    memory: f.NodeMemory | None = None
    resources: f.Amounts | None = None
    tags: f.Tags | None = None
    speed: f.Factor | None = None
    bandwidth: f.Bandwidth | None = None


class Partition(Keyed):
    nodes: f.Hosts
    time_limit: f.TimeLimit | None = None
    default: f.Switch | None = None


class Link(Keyed):
    ends: f.Ends
    bandwidth: f.Bandwidth | None = None
    latency: f.Duration | None = None


class Network(Keyed):
    model: f.Contention | None = None
    bandwidth: f.Bandwidth | None = None
    latency: f.Duration | None = None
    links: list[Link | None] | None = None


class Term(Keyed):
    target: f.Target | None = None
    min: f.Bound | None = None
    max: f.Bound | None = None
    scope: f.Word | None = None
    max_skew: f.Bound | None = None


class Constraint(Term):
    subject: f.Subject | None = None
    weight: f.Factor | None = None
    any_of: list[list[Term | None] | None] | None = None


class Surroundings(Keyed):
    """Where commands run. Containers and tasks inherit these."""

    name: f.Name
    env: Environment | None = None
    workdir: Folder | None = None
    image: Image | None = None


class Runnable(Surroundings):
    cpu: f.Units | None = None
    memory: f.Size | None = None
    resources: f.Amounts | None = None
    processes: f.Processes | None = None
    tags: f.Tags | None = None
    command: Command | None = None


class Step(Runnable):
    time_limit: f.TimeLimit | None = None
    runtime: f.Duration | None = None
    retries: f.Retries | None = None
    preemptible: f.Switch | None = None
    partition: f.Word | None = None


class Work(Surroundings):
    user: f.User | None = None
    account: f.Word | None = None
    priority: f.Priority | None = None
    submit: f.Duration | None = None
    after: f.Names | None = None


class Container(Runnable):
    count: f.Count | None = None
    ready: Command | None = None
    running_on: f.Whereabouts | None = None


class Service(Work):
    containers: list[Container | None] | None = None
    constraints: list[Constraint | None] | None = None
    retries: f.Retries | None = None
    update_order: Annotated[UpdateOrder, f.one_of(UpdateOrder)] | None = None
    progress_deadline: f.Deadline | None = None


class Job(Work, Step):
    count: f.Count | None = None
    array: f.Array | None = None
    constraints: list[Constraint | None] | None = None


class Task(Step):
    after: f.Parents | None = None
    runtime_on: f.Runtimes | None = None


class Workflow(Work):
    tasks: list[Task | None] | None = None


class Rebalance(Keyed):
    shares: f.Drift | None = None
    ring: f.Drift | None = None
    one_way: f.Switch | None = None


class Ring(Work, Step):
    runtime: SkipJsonSchema[f.Duration | None] = None
    image: SkipJsonSchema[Image | None] = None
    """These two are no keys of a ring. They are read only to be refused with the reason."""
    work: f.Effort
    exchange: f.Size | None = None
    iterations: f.Iterations | None = None
    data: f.Size | None = None
    rebalance: Rebalance | None = None


class Outage(Keyed):
    nodes: f.HostsOrSets
    at: f.Duration
    duration: f.Length | None = None


class Slowdown(Keyed):
    nodes: f.HostsOrSets | None = None
    link: f.Ends | None = None
    at: f.Duration
    duration: f.Length | None = None
    speed: f.Portion | None = None
    bandwidth: f.Portion | None = None


class File(Keyed):
    version: f.Version | None = None
    nodes: list[Node | None] | None = None
    groups: dict[f.Word, dict[f.Name, f.Hosts]] | None = None
    partitions: dict[f.Word, Partition] | None = None
    network: Network | None = None
    services: list[Service | None] | None = None
    constraints: list[Constraint | None] | None = None
    jobs: list[Job | None] | None = None
    workflows: list[Workflow | None] | None = None
    rings: list[Ring | None] | None = None
    outages: list[Outage | None] | None = None
    slowdowns: list[Slowdown | None] | None = None
    policy: Policy | None = None
    for_editors: str | None = Field(default=None, alias="$schema")
