"""A few random nodes with what runs on them, and one pod that waits. Cases do not interfere."""

import random

import kube
from kube import HOST, REQUIRED


class Case:
    def __init__(self, seed):
        self.name, self._random = f"case{seed}", random.Random(seed)
        self._zone, self._spaces = f"{self.name}/zone", [self.name, f"{self.name}-other"]
        self._hosts = [f"{self.name}-n{n}" for n in range(self._random.randint(1, 4))]
        labels = [{"team": f"{self.name}-{team}"} for team in "xy"]
        self.objects = [
            kube.thing("Namespace", name, labels=each)
            for name, each in zip(self._spaces, labels, strict=True)
        ]
        self.objects += map(self._node, self._hosts)
        self.objects += map(self._running, range(self._random.randint(0, 5)))
        self.objects.append(self._waiting())

    def _one(self, *choices):
        return self._random.choice(choices)

    def _some(self, make, most=2):
        return [make() for _ in range(self._random.randint(1, most))]

    def _perhaps(self, chance, **makers):
        return {key: make() for key, make in makers.items() if self._random.random() < chance}

    def _node(self, name):
        labels = {"case": self.name}
        labels |= self._perhaps(0.85, **{self._zone: lambda: self._one(*"abc")})
        labels |= self._perhaps(0.6, size=lambda: self._one("1", "2", "10", "x"))
        has = self._perhaps(
            0.3, pods=lambda: self._one("2", "3"), **{"example.com/fpga": lambda: "1"}
        )
        spec = self._perhaps(0.15, unschedulable=lambda: True, taints=lambda: [self._taint()])
        return kube.node(name, self._one(2, 4, 4), labels=labels, has=has, **spec)

    def _taint(self):
        effect = self._one("NoSchedule", "NoExecute", "PreferNoSchedule")
        return {"key": self._one("k", "l"), "value": self._one("", "v"), "effect": effect}

    def _toleration(self):
        key = self._one("k", "l", "node.kubernetes.io/unschedulable", "")
        how = (
            self._one({"operator": "Exists"}, {"value": "v"}, {}) if key else {"operator": "Exists"}
        )
        return {"key": key, "effect": self._one("", "NoSchedule", "NoExecute"), **how}

    def _labels(self):
        return {"app": self._app()} | self._perhaps(0.5, tier=lambda: self._one(*"12"))

    def _app(self):
        return f"{self.name}-{self._one(*'ppq')}"

    def _selector(self):
        own = {"key": "app", "operator": "In", "values": self._some(self._app)}
        tier = self._one({"operator": "NotIn", "values": ["1"]}, {"operator": "Exists"})
        both = {"matchExpressions": [own, {"key": "tier", **tier}]}
        return self._one(both, *[{"matchLabels": {"app": self._app()}}] * 2)

    def _term(self):
        term = {"topologyKey": self._one(HOST, self._zone), "labelSelector": self._selector()}
        team = {"matchLabels": {"team": f"{self.name}-y"}}
        term |= self._perhaps(0.2, namespaces=lambda: self._spaces[1:])
        term |= self._perhaps(0.2, namespaceSelector=lambda: self._one({}, team))
        if "matchLabels" in term["labelSelector"]:
            term |= self._perhaps(
                0.2, **{self._one("matchLabelKeys", "mismatchLabelKeys"): lambda: ["tier"]}
            )
        return term

    def _terms(self):
        return {REQUIRED: self._some(self._term)}

    def _spreads(self):
        keys = self._one([HOST], [self._zone], [self._zone], [HOST, self._zone])
        policy = lambda: self._one("Honor", "Ignore")  # noqa: E731
        return [
            kube.spread(key, self._one(1, 1, 2))
            | {"labelSelector": self._one({}, *[self._selector()] * 5)}
            | self._perhaps(0.3, minDomains=lambda: self._one(2, 3), nodeTaintsPolicy=policy)
            | self._perhaps(0.3 * (key != HOST), nodeAffinityPolicy=policy)
            for key in keys
        ]

    def _node_term(self):
        requirement = self._one(
            {"key": "size", "operator": self._one("Gt", "Lt"), "values": ["2"]},
            {"key": "size", "operator": self._one("Exists", "DoesNotExist")},
            {"key": self._zone, "operator": self._one("In", "NotIn"), "values": ["a", "b"]},
        )
        name = {
            "key": "metadata.name",
            "operator": self._one("In", "NotIn"),
            "values": self._hosts[:1],
        }
        return self._one({"matchFields": [name]}, *[{"matchExpressions": [requirement]}] * 3)

    def _container(self, name):
        port = {"containerPort": 80, "hostPort": 80, "protocol": self._one("TCP", "TCP", "UDP")}
        port |= self._perhaps(0.5, hostIP=lambda: self._one("10.0.0.1", "10.0.0.2"))
        fields = self._perhaps(0.3 * (name == "main"), ports=lambda: [port])
        asks = self._perhaps(0.08, **{"example.com/fpga": lambda: "1"})
        return kube.container(self._one(0, "500m", 1, "1500m"), name=name, asks=asks, **fields)

    def _starters(self):
        sidecar = lambda: self._perhaps(0.5, restartPolicy=lambda: "Always")  # noqa: E731
        return [self._container(name) | sidecar() for name in ("first", "second")]

    def _spec(self, affinity, chance):
        spec = {"containers": [self._container("main")], "affinity": affinity}
        spec |= self._perhaps(0.15, initContainers=self._starters)
        return spec | self._perhaps(chance, topologySpreadConstraints=self._spreads)

    def _running(self, number):
        affinity = self._perhaps(0.15, podAffinity=self._terms, podAntiAffinity=self._terms)
        name, host = f"{self._one(*self._spaces, self.name)}/old{number}", self._one(*self._hosts)
        return kube.pod(name, on=host, labels=self._labels(), **self._spec(affinity, 0.2))

    def _waiting(self):
        affinity = self._perhaps(
            0.25,
            podAffinity=self._terms,
            podAntiAffinity=self._terms,
            nodeAffinity=lambda: {REQUIRED: {"nodeSelectorTerms": self._some(self._node_term)}},
        )
        spec = self._spec(affinity, 0.4) | {"nodeSelector": {"case": self.name}}
        spec |= self._perhaps(0.4, tolerations=lambda: self._some(self._toleration))
        spec |= self._perhaps(0.2, volumes=self._storage)
        return kube.pod(f"{self.name}/new", labels=self._labels(), **spec)

    def _storage(self):
        where = self._one(kube.at(HOST, self._hosts[0]), kube.at(self._zone, "a", "b"))
        zoned = [{"matchLabelExpressions": [{"key": self._zone, "values": ["a"]}]}]
        name, path = self.name, f"{self.name}/data"
        volume = kube.volume(name, where, kind=name, size=self._one("1Gi", "2Gi", "500Mi"))
        waiting = kube.claim(path, kind=name)
        self.objects += self._one(
            [volume, kube.claim(path, volume=name, kind=name)],
            [volume, kube.storage_class(name), waiting],
            [kube.storage_class(name, "disks.example", allowedTopologies=zoned), waiting],
            [kube.storage_class(name, "disks.example", volumeBindingMode="Immediate"), waiting],
        )
        return kube.mounting("data")


class DiskCase(Case):
    """Only the limits on attached volumes can keep this one's pod off a node."""

    def __init__(self, seed):
        self.name, self._random = f"case{seed}", random.Random(seed)
        self._in_tree = self._one(True, False)
        self._driver = "ebs.csi.aws.com" if self._in_tree else "disks.example"
        provisioner = "kubernetes.io/aws-ebs" if self._in_tree else self._driver
        self.objects = [
            kube.thing("Namespace", self.name),
            kube.storage_class(self.name, provisioner),
        ]
        for name in "abcd":
            self.objects += self._disk(name)
        for number in range(self._one(1, 1, 2)):
            self.objects += self._host(f"{self.name}-n{number}")
        claims = self._random.sample([*"abcd", "fresh"], self._one(1, 1, 2))
        spec = {"volumes": kube.mounting(*claims), "nodeSelector": {"case": self.name}}
        self.objects.append(kube.claim(f"{self.name}/fresh", kind=self.name))
        self.objects.append(kube.pod(f"{self.name}/new", 0, **spec))

    def _disk(self, name):
        volume = kube.volume(path := f"{self.name}-{name}", kind=self.name, driver=self._driver)
        volume["spec"]["claimRef"] = {"namespace": self.name, "name": name}
        if self._in_tree:
            del volume["spec"]["csi"]
            volume["spec"]["awsElasticBlockStore"] = {"volumeID": f"vol-{path}"}
        return volume, kube.claim(f"{self.name}/{name}", volume=path, kind=self.name)

    def _host(self, host):
        driver = {
            "name": self._driver,
            "nodeID": host,
            "allocatable": {"count": self._one(1, 2, 3)},
        }
        migrated = {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}
        yield kube.node(host, labels={"case": self.name})
        yield kube.thing("CSINode", host, annotations=migrated, spec={"drivers": [driver]})
        for number in range(self._one(1, 2, 3)):
            volumes = kube.mounting(self._one(*"abcd"))
            if self._in_tree and self._random.random() < 0.2:
                volumes = [{"name": "own", "awsElasticBlockStore": {"volumeID": f"vol-{host}"}}]
            yield kube.pod(f"{self.name}/{host}-old{number}", 0, on=host, volumes=volumes)
