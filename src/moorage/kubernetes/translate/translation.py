"""Pods as services, whose constraints hold just where kube-scheduler's filters would pass.

Whether a running pod may be moved, and what to know before it is.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from moorage.kubernetes.objects.pods import (
    DO_NOT_DISRUPT,
    KUBE_SCHEDULER,
    Controller,
    Pod,
    is_marked,
)
from moorage.kubernetes.objects.schema import resources_of
from moorage.kubernetes.objects.snapshot import Objects
from moorage.kubernetes.translate.constraints import Rules, TemplateRules
from moorage.kubernetes.translate.pod_groups import (
    DefaultSpread,
    Entry,
    PodAffinityGroups,
    Unit,
    hold_to_hard_spreads,
    services_of,
)
from moorage.kubernetes.translate.topology import Selection, Selections, Topology
from moorage.kubernetes.translate.volumes import Needs, Volumes
from moorage.model import wording
from moorage.model.cluster import NODE, RACK, Cluster
from moorage.model.constraint import Constraint, Tags
from moorage.model.resources import CPU, MEMORY, PODS, Resources
from moorage.model.work import Service
from moorage.model.workload import PodRemarks, Rollout


class Evictability:
    def __init__(self, objects: Objects, running: Iterable[Pod]) -> None:
        budgets, nodes = objects.budgets, objects.nodes.items()
        self._undisturbed = {name for name, node in nodes if is_marked(node.marks, DO_NOT_DISRUPT)}
        self._covering = Selections({}, set())
        self._budgets: dict[str, list[str]] = {}
        for name, budget in budgets.items():
            if budget.spec.selector:
                own = Selection(budget.spec.selector, frozenset([name.partition("/")[0]]), False)
                self._budgets.setdefault(min(self._covering.add(own)), []).append(name)
        covered = Counter(name for pod in (running if budgets else ()) for name in self._of(pod))
        self._spent = {n for n, pods in covered.items() if not budgets[n].allows_one_of(pods)}

    def why_stays(self, pod: Pod, needs: Needs) -> str:
        if pod.ambient or pod.leaving:
            return "it is part of its node" if pod.ambient else "it is being deleted"
        if needs.unknown:
            return f"its {needs.unknown} is not in the files"
        if needs.shared:
            return f"it shares the claim {needs.shared}, which one node at a time can mount"
        budgets = self._of(pod)
        if spent := self._spent.intersection(budgets):
            return f"the disruption budget {min(spent)} allows no eviction"
        if len(budgets) > 1:
            return f"Kubernetes evicts no pod that has several budgets ({', '.join(budgets)})"
        return pod.eviction.forbidden or needs.obstacle

    def why_only_if_drained(self, pod: Pod) -> str:
        if pod.node in self._undisturbed:
            return f"its node is annotated {DO_NOT_DISRUPT}"
        return pod.eviction.discouraged

    def caution(self, pod: Pod) -> str:
        """Sentences, with `{}` for the pods that they are true of."""
        said = list(pod.eviction.losses)
        if pod.controller is None:
            said.append("No controller would make these pods again, so do that yourself: {}.")
        elif self._of(pod):
            said.append(
                "Let each of these be ready again before the next move, for its budget: {}."
            )
        return " ".join(said)

    def _of(self, pod: Pod) -> list[str]:
        tags = self._covering.tags_of(pod) if self._budgets else ()
        return sorted(name for tag in tags for name in self._budgets[tag])


_SYSTEM_PRIORITIES = {
    "system-cluster-critical": 2 * 10**9,
    "system-node-critical": 2 * 10**9 + 1000,
}
_NO_NEEDS = Needs()


@dataclass(frozen=True)
class Update:
    """A rolling update, by which a batch takes the place of pods that are not among the objects."""

    old: Sequence[Pod]
    max_unavailable: int
    certain: bool
    """As in `Rollout`."""


@dataclass(frozen=True)
class Batch:
    """The pods that a manifest would make. They are placed whole or not at all."""

    controller: Controller
    name: str
    pods: Sequence[Pod]
    update: Update | None = None


@dataclass(frozen=True)
class Translation:
    cluster: Cluster
    services: tuple[Service, ...]
    """Each container has the `names` of its pods."""
    remarks: PodRemarks
    volumes: Volumes
    taints: tuple[Constraint, ...]
    """For other work on these nodes, which tolerates none."""
    founders: Mapping[str, frozenset[str]]
    """As in `PodAffinityGroups`."""


def translate(
    objects: Objects,
    cluster: Cluster | None = None,
    *,
    batches: Sequence[Batch] = (),
    scheduler: str | None = None,
    taken: Collection[str] = (),
) -> Translation:
    """With a `scheduler`, only its pods are to be placed, none moves, and nothing is assumed.

    No service gets one of the names that are `taken`.
    """
    return _Translator(objects, cluster or objects.cluster(), batches, scheduler).run(taken)


@dataclass(frozen=True, slots=True)
class _Case:
    """A pod, with all that is known of it before it has its tags."""

    pod: Pod
    rules: Rules
    needs: Needs
    stays: str = ""
    moves_if_drained: bool = False


class _Translator:
    def __init__(
        self, objects: Objects, cluster: Cluster, batches: Sequence[Batch], scheduler: str | None
    ) -> None:
        self._objects, self._batches, self._scheduler = objects, batches, scheduler
        self._running = [pod for pod in objects.pods.values() if pod.node in cluster.index]
        everyone = [*objects.pods.values(), *(batch.pods[0] for batch in batches)]
        self._topology = Topology(cluster, objects.nodes)
        self._selections = Selections(objects.namespaces, {p.template.namespace for p in everyone})
        scopes = list(dict.fromkeys([NODE, RACK, *cluster.groups]))
        self._book = TemplateRules(self._topology, self._selections, scopes)
        pods = [*self._running, *self._newcomers()]
        self._volumes = Volumes(objects, self._topology, self._book.nodes, pods)
        self._spread = DefaultSpread(
            self._topology, self._book.nodes, pods, only_waiting=scheduler is not None
        )
        self._mobility = None if scheduler else Evictability(objects, self._running)
        self._resources = {CPU, MEMORY, PODS, *cluster.resources}
        self._priorities = {
            p.priority_class: p.priority for p in everyone if p.priority_class and p.priority
        }
        self._classes = dict(objects.priorities)
        if default := next((c for c in self._classes.values() if c.global_default), None):
            self._classes[""] = default
        self._priorities |= _SYSTEM_PRIORITIES | {
            n: each.value for n, each in self._classes.items()
        }
        self._refused: dict[str, str] = {}
        self._unsupported: list[str] = []
        self._assumed: dict[str, None] = {}
        self._exclusive: set[str] = set()

    def run(self, taken: Collection[str]) -> Translation:
        # Tags come second, as a pod carries one for every rule that selects it.
        cases = [*self._waiting(), *self._standing()]
        outgoing = list(self._outgoing())
        units = [self._unit(*each) for each in cases]
        (attractions := PodAffinityGroups(units, self._book, self._topology)).settle()
        if not self._scheduler:
            hold_to_hard_spreads(
                [e for unit in units for e in unit.entries.values()], self._topology
            )
            self._count_overheads()
        taints = self._book.nodes.taints(())
        services = tuple(services_of(units, [*self._refused, *taken]))
        names = {
            (u.kind, u.name): s.name
            for u, s in zip(units, services, strict=True)
            if not s.runs_today
        }
        rollouts = tuple(self._rollout(names[key], update, old) for key, update, old in outgoing)
        remarks = PodRemarks(
            self._refused,
            self._cautions(),
            tuple(self._notes()),
            rollouts=rollouts,
            unsupported=tuple(self._unsupported),
        )
        cluster, founders = self._topology.cluster(), attractions.founders
        return Translation(cluster, services, remarks, self._volumes, taints, founders)

    def _newcomers(self) -> Iterator[Pod]:
        yield from (pod for pod in self._objects.pods.values() if not pod.node)
        yield from (pod for batch in self._batches for pod in batch.pods)

    def _standing(self) -> Iterator[tuple[str, str, list[_Case]]]:
        owned: dict[tuple[str, str], list[_Case]] = defaultdict(list)
        for pod in self._running:
            kind, name = pod.controller or ("Node", "")
            whose = f"{pod.template.namespace}/{name}" if kind != "Node" else pod.name
            owned[kind if kind != "Node" else "Pod", whose].append(self._running_case(pod))
        return ((kind, name, cases) for (kind, name), cases in owned.items())

    def _running_case(self, pod: Pod) -> _Case:
        needs, rules = self._needs(pod), self._book.standing(pod.template)
        if self._mobility is None:
            return _Case(pod, rules, needs, "it runs")
        if stays := self._mobility.why_stays(pod, needs) or rules.fault:
            return _Case(pod, rules, needs, stays)
        stays = self._mobility.why_only_if_drained(pod)
        return _Case(pod, self._book.arriving(pod.template), needs, stays, bool(stays))

    def _outgoing(self) -> Iterator[tuple[tuple[str, str], Update, list[_Case]]]:
        """The old pods of each rolling update, by the kind and name of its batch."""
        for batch in self._batches:
            if batch.update and batch.name not in self._refused:
                old = (pod for pod in batch.update.old if pod.node in self._topology.everywhere)
                cases = [
                    _Case(p, self._book.standing(p.template), _NO_NEEDS, "it runs") for p in old
                ]
                if cases:
                    yield (batch.controller.kind, batch.name), batch.update, cases

    def _rollout(self, name: str, update: Update, old: Sequence[_Case]) -> Rollout:
        service = self._unit("Deployment", name, old).service(f"the old pods of {name}")
        return Rollout(name, service, update.max_unavailable, update.certain)

    def _count_overheads(self) -> None:
        for pod in (*self._running, *self._newcomers()):
            if pod.ambient and not pod.leaving:
                # One that waits selects just the node that it was made for.
                nodes = [pod.node] if pod.node else self._book.nodes.selected(pod.template.wishes)
                if len(nodes) == 1:
                    self._topology.overheads[min(nodes)].update(dict(pod.request.items()))

    def _waiting(self) -> Iterator[tuple[str, str, list[_Case]]]:
        for batch in self._batches:
            cases = [self._case(pod) for pod in batch.pods]
            if obstacle := next(filter(None, map(self._obstacle, cases)), ""):
                self._refused[batch.name] = obstacle
            else:
                yield batch.controller.kind, batch.name, cases
        gangs: dict[str, list[_Case]] = defaultdict(list)
        for pod in self._objects.pods.values():
            if pod.node or self._scheduler not in (None, pod.scheduler):
                continue
            if pod.gang:
                gangs[pod.gang.name].append(self._case(pod))
            elif obstacle := self._obstacle(case := self._case(pod)):
                self._refused[pod.name] = obstacle
            else:
                yield "Pod", pod.name, [case]
        bound = Counter(
            p.gang.name for p in (self._running if gangs else ()) if p.gang and not p.leaving
        )
        yield from (("Gang", n, c) for n, c in gangs.items() if self._is_complete(n, c, bound[n]))

    def _is_complete(self, gang: str, cases: Sequence[_Case], bound: int) -> bool:
        """If not, its pods are refused."""
        obstacles = {case.pod.name: why for case in cases if (why := self._obstacle(case))}
        sizes = (case.pod.gang.size for case in cases if case.pod.gang)
        size, there = max(self._objects.gang_sizes.get(gang, 0), *sizes), len(cases) + bound
        if obstacles:
            name, why = next(iter(obstacles.items()))
            reason = f"its gang {gang} waits for {name}: {why}"
        elif there < size:
            reason = f"its gang {gang} needs {wording.plural(size, 'pod')}, and has {there:,}"
        else:
            return True
        self._refused |= {case.pod.name: obstacles.get(case.pod.name, reason) for case in cases}
        return False

    def _case(self, pod: Pod) -> _Case:
        return _Case(pod, self._book.arriving(pod.template), self._needs(pod))

    def _needs(self, pod: Pod) -> Needs:
        return self._volumes.needs(pod) if pod.claims or pod.disks else _NO_NEEDS

    def _obstacle(self, case: _Case) -> str:
        """Why no node would do for a pod that waits."""
        pod, needs = case.pod, case.needs
        if pod.gates:
            return f"it waits at the scheduling gate {wording.some(pod.gates)}"
        if case.rules.fault:
            self._unsupported.append(pod.name)
            return case.rules.fault
        if needs.obstacle:
            return needs.obstacle
        if self._scheduler and (unmade := [c for c in pod.claims if c not in self._objects.claims]):
            return f"its claim {unmade[0]} does not exist"
        if needs.unknown and (self._scheduler or (pod.uid and self._objects.claims)):
            return f"its {needs.unknown} does not exist"
        if rivalled := self._exclusive.intersection(needs.exclusive):
            return f"its claim {min(rivalled)} is ReadWriteOncePod, and another pod wants it"
        self._exclusive.update(needs.exclusive)
        if needs.unknown:
            self._assumed[needs.unknown] = None
        return ""

    def _unit(self, kind: str, name: str, cases: Sequence[_Case]) -> Unit:
        priority = max(self._priority(case.pod) for case in cases)
        unit = Unit(kind, name, priority, self._preempts(cases[0].pod))
        for case in cases:
            pod, needs = case.pod, case.needs
            tags = self._selections.tags_of(pod), self._spread.tags_of(pod)
            storage = () if needs is _NO_NEEDS else (*needs.nodes.items(), *needs.resources.items())
            key: Hashable = case.rules, pod.request, tags, case.stays, pod.leaving, storage
            if key not in unit.entries:
                unit.entries[key] = self._entry(case, case.rules.tags.union(*tags))
            unit.entries[key].pods.append(pod)
        return unit

    def _entry(self, case: _Case, tags: Tags) -> Entry:
        constraints = list(case.rules.for_pod(tags, runs=bool(case.pod.node)))
        if case.moves_if_drained or not case.stays:
            for said, nodes in case.needs.nodes.items():
                constraints += self._book.nodes.only_on(nodes, said)
            constraints += self._spread.constraints(case.pod, tuple(constraints))
        return Entry(
            self._request(case),
            tags,
            tuple(constraints),
            case.rules.attraction,
            case.stays,
            case.moves_if_drained,
        )

    def _request(self, case: _Case) -> Resources:
        amounts = dict(case.pod.request.items()) | case.needs.resources
        if case.pod.node:  # Since it came, its device may have gone, or the last free volume.
            amounts = {name: n for name, n in amounts.items() if self._is_supplied(name)}
        return resources_of(amounts)

    def _is_supplied(self, resource: str) -> bool:
        supply = self._topology.supplies.get(resource, {})
        return resource in self._resources or any(supply.values())

    def _priority(self, pod: Pod) -> int:
        return (
            (self._priorities.get(pod.priority_class) or 0)
            if pod.priority is None
            else pod.priority
        )

    def _preempts(self, pod: Pod) -> bool:
        named = self._classes.get(pod.priority_class)
        policy = pod.preemption_policy or (named.preemption_policy if named else "")
        return not pod.node and pod.scheduler == KUBE_SCHEDULER and policy != "Never"

    def _cautions(self) -> Mapping[str, str]:
        if self._mobility is None:
            return {}
        return {pod.name: said for pod in self._running if (said := self._mobility.caution(pod))}

    def _notes(self) -> Iterator[str]:
        nodes = self._topology.everywhere
        if astray := [
            p.name for p in self._objects.pods.values() if p.node and p.node not in nodes
        ]:
            count = wording.plural(len(astray), "pod")
            yield f"Passed over {count} whose node is not in the files ({wording.some(astray)})."
        if self._assumed:
            missing = wording.some(self._assumed)
            yield f"Storage that is not in the files is taken to reach every node: {missing}."
