"""A throwaway Kubernetes control plane on loopback, for tests and benchmarks.

There is no kubelet. So a Node is a plain object, a bound pod keeps the phase `Pending`, and its
deletion ends only with a grace period of 0.
"""

import http.client
import json
import os
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import wait
from pathlib import Path

HOST = "127.0.0.1"
PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
UNTHROTTLED = 5000
PATIENCE = float(os.environ.get("MOORAGE_TEST_PATIENCE", "120"))

# Never the node lifecycle controller, which taints every node that sends no heartbeat.
CONTROLLERS = ("deployment", "replicaset", "statefulset", "disruption", "serviceaccount")


def programs():
    """The folder that has them all: MOORAGE_KUBERNETES, or else one on the PATH."""
    on_path = shutil.which("kube-apiserver")
    folder = os.environ.get("MOORAGE_KUBERNETES") or (on_path and Path(on_path).parent)
    return Path(folder) if folder and all(Path(folder, p).exists() for p in PROGRAMS) else None


def eventually(condition, what="the condition"):
    """Its first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"HTTP {status}: {body}")
        self.status = status


class ControlPlane:
    def __init__(self, binaries, folder):
        self.binaries, self.folder = binaries.resolve(), folder
        self.port, self._etcd_port, self._peer_port = _free_ports(3)
        self.server = f"https://{HOST}:{self.port}"
        self.authority = folder / "certs" / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self.kubeconfig_for("admin", self.token)
        self._lines = {}
        self._serving = ExitStack()

    def request(self, method, path, body=None):
        """As the administrator. A PATCH is a strategic merge patch."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": f"application/{kind}"}
        if (thread := threading.get_ident()) not in self._lines:
            self._lines[thread] = self._connect(self.port)
        return _ask(self._lines[thread], method, path, headers, body)

    def create(self, thing):
        return self.request("POST", collection_of(thing), thing)

    def items(self, path):
        """Of a list, each with its kind."""
        listed = self.request("GET", path)
        common = {"apiVersion": listed["apiVersion"], "kind": listed["kind"].removesuffix("List")}
        return [common | item for item in listed["items"]]

    def clear(self):
        """Of all that tests make, but for namespaces, which only a controller can end."""
        at_once = {"gracePeriodSeconds": 0}
        for path in _CLEARED:
            for collection in {collection_of(thing) for thing in self.items(path)}:
                self.request("DELETE", collection, at_once)

    def start_api_server(self):
        self._serving.enter_context(self._api_server())

    def kill_api_server(self):
        self._serving.close()

    def token_of(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def kubeconfig_for(self, user, token):
        cluster = {"server": self.server, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        (path := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return path

    def etcd(self):
        clients, peers = (f"http://{HOST}:{port}" for port in (self._etcd_port, self._peer_port))
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": peers,
            "initial-advertise-peer-urls": peers,
            "initial-cluster": f"default={peers}",
            "unsafe-no-fsync": "true",
        }
        address = HOST, self._etcd_port
        return self._run("etcd", flags, lambda: socket.create_connection(address, 1).close())

    def _api_server(self):
        # It writes its own TLS key before it reads that of service accounts, so one does for both.
        key = self.authority.with_suffix(".key")
        (tokens := self.folder / "tokens.csv").write_text(f"{self.token},admin,0,system:masters\n")
        flags = {
            "etcd-servers": f"http://{HOST}:{self._etcd_port}",
            "bind-address": HOST,
            "advertise-address": HOST,
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "cert-dir": key.parent,
            "token-auth-file": tokens,
            "authorization-mode": "RBAC",
            "service-account-issuer": self.server,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            # Each leaves something for a controller to do: an account, a taint or a finalizer.
            "disable-admission-plugins": (
                "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"
            ),
        }

        def probe():
            self.request("GET", "/readyz")
            self.request("GET", "/api/v1/namespaces/default")

        return self._run("kube-apiserver", flags, probe)

    def kube_scheduler(self, scoring="LeastAllocated"):
        fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": scoring}}}
        rate = {"qps": UNTHROTTLED, "burst": UNTHROTTLED}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), **rate},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit]}],
        }
        (path := self.folder / "scheduler.json").write_text(json.dumps(config))
        (port,) = _free_ports(1)
        flags = {
            "config": path,
            "bind-address": HOST,
            "secure-port": port,
            "tls-cert-file": self.authority,
            "tls-private-key-file": self.authority.with_suffix(".key"),
        }

        def probe():
            _ask(line := self._connect(port), "GET", "/readyz", {"Connection": "close"})
            line.close()

        return self._run("kube-scheduler", flags, probe)

    def controllers(self, names=CONTROLLERS):
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": ",".join(f"{name}-controller" for name in {*names, "serviceaccount"}),
            "leader-elect": "false",
            "secure-port": 0,
            "kube-api-qps": UNTHROTTLED,
            "kube-api-burst": UNTHROTTLED,
        }
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        return self._run("kube-controller-manager", flags, lambda: self.request("GET", account))

    def close(self):
        self.kill_api_server()
        for line in self._lines.values():
            line.close()

    def _connect(self, port):
        context = ssl.create_default_context(cafile=self.authority)
        return http.client.HTTPSConnection(HOST, port, context=context, timeout=PATIENCE)

    @contextmanager
    def _run(self, name, flags, probe):
        """The program runs within the block, which begins once `probe` has stopped raising."""
        command = [self.binaries / name, *(f"--{key}={value}" for key, value in flags.items())]
        if setpriv := shutil.which("setpriv"):
            command = [setpriv, "--pdeathsig=KILL", *command]
        with (log := self.folder / f"{name}.log").open("ab") as out:
            # An empty environment keeps proxies and the caller's own cluster out.
            process = subprocess.Popen(command, stdout=out, stderr=out, env={})

        def is_up():
            assert process.poll() is None, log.read_text(errors="replace")[-2000:]
            try:
                probe()
            except (OSError, ApiError, http.client.HTTPException):
                return False
            return True

        try:
            eventually(is_up, name)
            yield process
        finally:
            process.kill()
            process.wait()


@contextmanager
def control_plane(binaries):
    """etcd and the API server."""
    with ExitStack() as stack:
        plane = ControlPlane(binaries, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.enter_context(plane.etcd())
        stack.callback(plane.close)
        plane.start_api_server()
        yield plane


_WITHOUT_NAMESPACE = ("Node", "Namespace", "PersistentVolume", "StorageClass", "CSINode")
_CLEARED = (
    *(f"/apis/apps/v1/{each}" for each in ("deployments", "replicasets", "statefulsets")),
    *(f"/api/v1/{each}" for each in ("pods", "nodes", "events", "resourcequotas", "limitranges")),
    *(f"/api/v1/{each}" for each in ("persistentvolumeclaims", "persistentvolumes")),
    *(f"/apis/storage.k8s.io/v1/{each}" for each in ("storageclasses", "csinodes")),
    "/apis/policy/v1/poddisruptionbudgets",
)


def collection_of(thing):
    version, kind = thing["apiVersion"], thing["kind"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    plural = re.sub("ys$", "ies", kind.lower() + ("es" if kind.endswith("s") else "s"))
    if kind in _WITHOUT_NAMESPACE or kind.startswith(("Cluster", "Priority", "Custom", "Valid")):
        return f"{root}/{plural}"
    return f"{root}/namespaces/{thing['metadata'].get('namespace', 'default')}/{plural}"


def _ask(line, method, path, headers, body=None):
    if line.sock and wait([line.sock], 0):  # The server has hung up on an idle line.
        line.close()
    try:
        line.request(method, path, None if body is None else json.dumps(body), headers)
        response = line.getresponse()
        text = response.read().decode()
    except (OSError, http.client.HTTPException):
        line.close()  # It connects again when it is next used.
        raise
    if response.status >= 400:
        raise ApiError(response.status, text)
    return json.loads(text) if "json" in response.getheader("Content-Type", "") else text


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
