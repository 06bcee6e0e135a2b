"""Works out which nodes a pod's volumes allow: volume binding, and CSI attach limits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from moorage.kubernetes.objects.pods import Pod
from moorage.kubernetes.objects.scheduling_spec import NodeSelector
from moorage.kubernetes.objects.snapshot import HOSTNAME, Objects
from moorage.kubernetes.objects.storage import Claim, Disk, StorageClass, Volume
from moorage.kubernetes.translate.constraints import NodeRules
from moorage.kubernetes.translate.topology import NO_LIMIT, NodeSet, Topology
from moorage.model.resources import MILLI

_ONE_POD = "ReadWriteOncePod"
_ONE_NODE = frozenset(["ReadWriteOnce", _ONE_POD])


@dataclass
class VolumeNeeds:
    """What a pod's volumes require of its node."""

    nodes: dict[str, NodeSet] = field(default_factory=dict)
    """The nodes that each claim allows, by a description of that requirement."""
    resources: Counter[str] = field(default_factory=Counter)
    """The volumes that the pod attaches, and the free ones that it takes."""
    existing_volumes: int = 0
    """How many of its claims need a volume that exists already."""
    exclusive: list[str] = field(default_factory=list)
    """The ReadWriteOncePod claims, which no other pod may use."""
    obstacle: str = ""
    """Why no node would do for now."""
    unknown: str = ""
    """A claim or a volume that is not among the objects."""
    shared: str = ""
    """A claim that is for one node, and that another pod there uses too."""


class Volumes:
    """Matches claims to volumes, as kube-scheduler's VolumeBinding plug-in does."""

    def __init__(
        self, objects: Objects, topology: Topology, nodes: NodeRules, pods: Sequence[Pod]
    ) -> None:
        self._objects, self._topology = objects, topology
        self._users = Counter(claim for pod in pods if pod.node for claim in pod.claims)
        self._wanted = Counter(claim for pod in pods if not pod.node for claim in pod.claims)
        self._default = next((c for c in objects.classes.values() if c.is_default), None)
        self._available: dict[str | None, list[Volume]] = defaultdict(list)
        claimed = {claim.volume_name for claim in objects.claims.values()}
        for name, volume in sorted(objects.volumes.items(), key=lambda each: each[1].size):
            if name not in claimed:
                self._available[volume.storage_class].append(volume)
        self._matched: dict[str, list[tuple[Volume, NodeSet]]] = {}
        attaching = (p for p in pods if p.claims or p.disks) if objects.attach_limits else ()
        uses = [(disk, pod) for pod in attaching for disk in self._disks(pod)]
        self._attach_limits = AttachLimits(
            objects.attach_limits,
            topology,
            [(disk, pod.node) for disk, pod in uses if pod.node],
            [
                (disk, nodes.admitting(pod.template.scheduling))
                for disk, pod in uses
                if not pod.node
            ],
        )

    def needs(self, pod: Pod) -> VolumeNeeds:
        needs = VolumeNeeds()
        for name, claim in self._claims(pod):
            if claim is None:
                needs.unknown = f"claim {name}"
            elif claim.is_bound:
                self._bound(claim, needs)
            else:
                self._unbound(claim, needs)
            if claim:
                self._check_access(claim, pod, needs)
        if self._objects.attach_limits:
            needs.resources.update(self._attach_limits.requests(disks := self._disks(pod)))
            needs.nodes.update(self._attach_limits.places(disks))
        # A node may have a volume for each claim by itself, and yet not enough for all.
        if needs.existing_volumes > 1:
            nodes = NodeSet.intersection(*needs.nodes.values())
            enough = (node for node in nodes if self.choose(pod, node, {}) is not None)
            needs.nodes["a free volume for each of its claims"] = NodeSet(enough)
        return needs

    def choose(
        self, pod: Pod, node: str, taken: dict[str, str]
    ) -> list[tuple[Claim, Volume | None]] | None:
        """Choose a volume for each unbound claim, or None to have one provisioned.

        Return None if the node will not do. `taken` maps the volumes chosen so far to their claims,
        and gains these.
        """
        chosen: list[tuple[Claim, Volume | None]] = []
        unbound = [claim for _, claim in self._claims(pod) if claim and not claim.is_bound]
        for claim in sorted(unbound, key=lambda claim: claim.requests.get("storage", 0)):
            gone = {name for name, whose in taken.items() if whose != claim.metadata.key}
            gone.update(volume.metadata.name for _, volume in chosen if volume)
            near = (volume for volume, reach in self._matches(claim) if node in reach)
            volume = next((v for v in near if v.metadata.name not in gone), None)
            if volume is None and node not in self._provisionable_on(claim):
                return None
            chosen.append((claim, volume))
        taken |= {volume.metadata.name: claim.metadata.key for claim, volume in chosen if volume}
        return chosen

    def _claims(self, pod: Pod) -> Iterator[tuple[str, Claim | None]]:
        generated_claims = {claim.metadata.key: claim for claim in pod.generated_claims}
        return ((n, self._objects.claims.get(n) or generated_claims.get(n)) for n in pod.claims)

    def _bound(self, claim: Claim, needs: VolumeNeeds) -> None:
        if (volume := self._objects.volumes.get(claim.volume_name)) is None:
            needs.unknown = f"volume {claim.volume_name}"
            return
        if selectors := list(volume.selectors()):
            needs.nodes[f"its volume is at {selectors[0]}"] = self._reach(selectors)

    def _unbound(self, claim: Claim, needs: VolumeNeeds) -> None:
        name, kind = claim.metadata.key, self._class_of(claim)
        if claim.exists and (claim.volume_name or not (kind and kind.waits_for_pod)):
            needs.obstacle = f"its claim {name} is not bound to a volume yet"
        if kind is None:
            needs.unknown = "" if claim.exists else f"storage class of {name}"
            return
        reaches = (reach for _, reach in self._matches(claim))
        where = f" at {HOSTNAME}={claim.selected_node}" if claim.selected_node else ""
        wording = f"a volume of the class {kind.metadata.name}{where}"
        nodes = self._provisionable_on(claim).union(*reaches)
        needs.nodes[wording] = needs.nodes.get(wording, nodes) & nodes
        if not kind.provisions and kind.waits_for_pod and nodes:
            needs.existing_volumes += 1
            if self._wanted[name] <= 1:  # Or else each of its pods would take a volume.
                self._request_existing(kind.metadata.name, needs)

    def _check_access(self, claim: Claim, pod: Pod, needs: VolumeNeeds) -> None:
        name = claim.metadata.key
        if claim.metadata.deletion_timestamp:
            needs.obstacle = f"its claim {name} is being deleted"
        if _ONE_POD in claim.access_modes:
            needs.exclusive.append(name)
        if self._users[name] > bool(pod.node):
            if _ONE_POD in claim.access_modes:
                needs.obstacle = f"its claim {name} is {_ONE_POD}, and another pod uses it"
            if claim.access_modes <= _ONE_NODE:
                needs.shared = name

    def _class_of(self, claim: Claim) -> StorageClass | None:
        if claim.storage_class is None and not claim.exists:
            return self._default
        return self._objects.classes.get(claim.storage_class or "")

    def _matches(self, claim: Claim) -> list[tuple[Volume, NodeSet]]:
        """Return the claim's candidate volumes, each with the nodes that reach it."""
        if (name := claim.metadata.key) not in self._matched:
            self._matched[name] = [(v, self._reach(v.selectors())) for v in self._candidates(claim)]
        return self._matched[name]

    def _candidates(self, claim: Claim) -> list[Volume]:
        """List suitable volumes, smallest first. One reserved for the claim leaves no choice."""
        kind = self._class_of(claim)
        if kind is None or claim.selected_node:
            return []
        suiting = [volume for volume in self._available[kind.metadata.name] if volume.suits(claim)]
        return [volume for volume in suiting if volume.claim_ref] or suiting

    def _provisionable_on(self, claim: Claim) -> NodeSet:
        kind = self._class_of(claim)
        if kind is None or not kind.provisions:
            return NodeSet()
        nodes = self._reach(kind.selectors())
        return nodes.intersection([claim.selected_node]) if claim.selected_node else nodes

    def _reach(self, selectors: Iterable[NodeSelector]) -> NodeSet:
        sets = sorted(map(self._topology.matching, selectors), key=len)
        return NodeSet.intersection(*sets) if sets else self._topology.all_nodes

    def _disks(self, pod: Pod) -> list[Disk]:
        """List the pod's disks, each once. An unbound claim stands for its future volume."""
        disks: list[Disk | None] = [*pod.disks]
        for name, claim in self._claims(pod):
            if claim and (volume := self._objects.volumes.get(claim.volume_name)):
                disks.append(volume.disk)
            elif claim and (kind := self._class_of(claim)):
                disks.append(Disk(kind.driver, name))
        return list(dict.fromkeys(filter(None, disks)))

    def _request_existing(self, kind: str, needs: VolumeNeeds) -> None:
        """Request a free volume, so that pods placed together do not count on the same disk."""
        resource = f"free volumes of {kind}"
        needs.resources[resource] += MILLI
        if resource not in self._topology.supplies:
            free = (v for v in self._available[kind] if v.phase in ("", "Available"))
            counts = Counter(node for volume in free for node in self._reach(volume.selectors()))
            self._topology.supplies[resource] = {node: n * MILLI for node, n in counts.items()}


class AttachLimits:
    """The limit on how many volumes of a CSI driver a node can attach.

    A disk that one pod uses is a resource which that pod requests. A disk that several use counts
    once on each node, which no sum of requests can say. So it is taken off the nodes' supply
    beforehand, where it is attached and where a slot is reserved for it, and its pods may go only
    to those nodes.
    """

    def __init__(
        self,
        limits: Mapping[str, Mapping[str, int]],
        topology: Topology,
        attached: Sequence[tuple[Disk, str]],
        wanted: Sequence[tuple[Disk, NodeSet]],
    ) -> None:
        """`limits` are by node and driver.

        `attached` has each disk of a running pod with that pod's node, and `wanted` each disk of a
        pending pod with the nodes that admit the pod.
        """
        self._limits, self._topology = limits, topology
        self._users = Counter(disk for disk, _ in (*attached, *wanted))
        self._reach: dict[Disk, set[str]] = defaultdict(set)
        """The limited nodes on which each shared disk has a slot."""
        self._unlimited: dict[str, NodeSet] = {}
        limited = {driver for each in limits.values() for driver in each}
        for driver in sorted(limited.intersection(disk.driver for disk in self._users)):
            on_node: dict[str, set[Disk]] = defaultdict(set)
            for disk, node in (use for use in attached if use[0].driver == driver):
                on_node[node].add(disk)
            self._supply(driver, on_node, [use for use in wanted if use[0].driver == driver])

    def requests(self, disks: Sequence[Disk]) -> Counter[str]:
        own = (d for d in disks if d.driver in self._unlimited and self._users[d] == 1)
        return Counter(
            {name: n * MILLI for name, n in Counter(_resource(d.driver) for d in own).items()}
        )

    def places(self, disks: Sequence[Disk]) -> Iterator[tuple[str, NodeSet]]:
        """Yield a description of each shared disk, with the nodes that may attach it."""
        for disk in disks:
            if disk.driver in self._unlimited and self._users[disk] > 1:
                wording = f"room among the {_resource(disk.driver)} for {disk.handle}"
                yield wording, self._unlimited[disk.driver] | self._reach[disk]

    def _supply(
        self, driver: str, attached: Mapping[str, set[Disk]], wanted: Sequence[tuple[Disk, NodeSet]]
    ) -> None:
        shared = list(dict.fromkeys(use for use in wanted if self._users[use[0]] > 1))
        own = Counter(nodes for disk, nodes in wanted if self._users[disk] == 1)
        limits = {node: each[driver] for node, each in self._limits.items() if driver in each}
        self._unlimited[driver] = self._topology.all_nodes.difference(limits)
        supply = dict.fromkeys(self._unlimited[driver], NO_LIMIT)
        for node, limit in limits.items():
            present = attached.get(node, set())
            placed = [disk for disk in present if self._users[disk] > 1]
            if new := dict.fromkeys(d for d, nodes in shared if node in nodes and d not in present):
                # Up to half of the spare slots stay for the disks that one pod uses.
                spare = max(limit - len(present), 0)
                competing = sum(count for nodes, count in own.items() if node in nodes)
                placed += islice(new, spare - min(competing, (spare + 1) // 2))
            for disk in placed:
                self._reach[disk].add(node)
            supply[node] = min(max(limit - len(placed), 0) * MILLI, NO_LIMIT)
        self._topology.supplies[_resource(driver)] = supply


def _resource(driver: str) -> str:
    return f"attached volumes of {driver}"
