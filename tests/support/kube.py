"""Kubernetes' objects in a line."""

import json

import moorage

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_VERSIONS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicaSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
    "StorageClass": "storage.k8s.io/v1",
    "CSINode": "storage.k8s.io/v1",
    "PodDisruptionBudget": "policy/v1",
}


def thing(kind, name, *, labels=None, annotations=None, **fields):
    """`name` may begin with a namespace."""
    namespace, _, name = name.rpartition("/")
    given = {"namespace": namespace, "labels": labels, "annotations": annotations}
    metadata = {"name": name, **{key: value for key, value in given.items() if value}}
    return {"apiVersion": _VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def node(name, cpu=4, *, zone=None, labels=(), has=(), **spec):
    labels = {HOST: name, **({ZONE: zone} if zone else {}), **dict(labels)}
    room = {"cpu": str(cpu), "memory": "16Gi", "pods": "110", **dict(has)}
    status = {"capacity": room, "allocatable": room}
    return thing("Node", name, labels=labels, spec=spec, status=status)


def container(cpu=1, *, name="main", asks=(), **fields):
    """What it `asks` beside cores is its limit too, as an extended resource's must be."""
    resources = {"requests": {"cpu": str(cpu), **dict(asks)}, "limits": dict(asks)}
    return {"name": name, "image": "none", "resources": resources, **fields}


def pod(name, cpu=1, *, on=None, labels=None, annotations=None, owner=None, asks=(), **spec):
    """`owner` is `KIND/NAME`."""
    spec = {"containers": [container(cpu, asks=asks)], **({"nodeName": on} if on else {}), **spec}
    made = thing("Pod", name, labels=labels, annotations=annotations, spec=spec)
    if owner:
        kind, _, controller = owner.partition("/")
        reference = {"apiVersion": "apps/v1", "kind": kind, "name": controller, "uid": controller}
        made["metadata"]["ownerReferences"] = [reference | {"controller": True}]
    return made


def controller(kind, name, replicas, cpu=1, *, claims=(), **options):
    labels = {"app": name.rpartition("/")[2]}
    template = pod("x", cpu, labels=labels, **options)
    del template["metadata"]["name"], template["kind"], template["apiVersion"]
    spec = {"selector": {"matchLabels": labels}, "template": template}
    if replicas is not None:
        spec["parallelism" if kind == "Job" else "replicas"] = replicas
    return thing(kind, name, spec=spec | ({"volumeClaimTemplates": list(claims)} if claims else {}))


def replica(name, on, cpu=1, *, of="web", **options):
    """A pod of the Deployment that it is `of`."""
    labels = {"app": of, "pod-template-hash": "5d9"}
    return pod(name, cpu, on=on, labels=labels, owner=f"ReplicaSet/{of}-5d9", **options)


def exported(made, **status):
    return made | {"metadata": made["metadata"] | {"uid": "7"}, "status": status}


def term(key=HOST, **labels):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def apart(key=HOST, **labels):
    return {"podAntiAffinity": {REQUIRED: [term(key, **labels)]}}


def near(key=HOST, **labels):
    return {"podAffinity": {REQUIRED: [term(key, **labels)]}}


def spread(key=ZONE, skew=1, **labels):
    return {**term(key, **labels), "maxSkew": skew, "whenUnsatisfiable": "DoNotSchedule"}


def at(key, *values):
    requirement = {"key": key, "operator": "In", "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [requirement]}]}


def mounting(*claims):
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def claim(name, *, volume=None, kind="disk", size="1Gi", mode="ReadWriteOnce"):
    spec = {"storageClassName": kind, "accessModes": [mode]}
    spec["resources"] = {"requests": {"storage": size}}
    made = thing("PersistentVolumeClaim", name, spec=spec, status={"phase": "Pending"})
    if volume:
        made["spec"]["volumeName"], made["status"]["phase"] = volume, "Bound"
        made["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
    return made


def volume(name, where=None, *, kind="disk", size="1Gi", driver="disks.example"):
    spec = {"storageClassName": kind, "accessModes": ["ReadWriteOnce"]}
    spec |= {"capacity": {"storage": size}, "csi": {"driver": driver, "volumeHandle": name}}
    spec |= {"nodeAffinity": {"required": where}} if where else {}
    return thing("PersistentVolume", name, spec=spec, status={"phase": "Available"})


def storage_class(name="disk", provisioner="kubernetes.io/no-provisioner", **fields):
    fields = {"volumeBindingMode": "WaitForFirstConsumer", **fields}
    return thing("StorageClass", name, provisioner=provisioner, **fields)


def dump(*objects):
    return json.dumps({"apiVersion": "v1", "items": objects, "kind": "List"}, indent=4)


def planned(folder, *objects, **options):
    (path := folder / "dump.json").write_text(dump(*objects))
    return moorage.plan(moorage.load(path), **{"steps": 200_000, **options})


def nodes_of(plan, name):
    return sorted(node for nodes in plan.placement[name].values() for node in nodes)
