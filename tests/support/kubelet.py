"""Plays the kubelet for all nodes of a `ControlPlane`: a container is a plain process.

It reports status as a kubelet does, and serves logs on loopback, where the API server fetches them.
"""

import os
import re
import signal
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import kube
from control_plane import HOST, ApiError, collection_of, eventually
from moorage.kubernetes.client import Api, find_credentials
from moorage.kubernetes.watch import Change, Watch

_STEP = 0.05
_TEARDOWN = 0.2
"""A pod's phase ends only this long after its container, and until then it holds its room."""


def container_is(state, phase="Running", *, ready=False):
    status = {"name": "main", "image": "x", "imageID": "x", "restartCount": 0, "ready": ready}
    state = dict.fromkeys(("waiting", "running", "terminated")) | state
    return {"phase": phase, "containerStatuses": [status | {"state": state}]}


class Kubelet:
    def __init__(self, plane, folder, port):
        self.pods = []
        """All of moorage's that were bound, as they came."""
        self.verdict = lambda pod: None
        """May give a status, which the pod then gets in place of being run."""
        self.lines_a_connection = None
        """After which the first connection to a log breaks."""
        self.lines_rotated_away = 0
        """Those that later connections no longer get."""
        self.containers = {}
        self._plane, self._folder, self._port = plane, folder, port

    def add_node(self, name, *arguments, **options):
        node = kube.node(name, *arguments, **options)
        node["status"] |= {
            "addresses": [{"type": "InternalIP", "address": HOST}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
        }
        self._plane.create(node)

    def pods_of(self, name):
        return [pod for pod in self.pods if pod["metadata"]["annotations"]["moorage/name"] == name]

    def hear(self, news):
        if not (isinstance(news, Change) and news.raw and news.raw["spec"].get("nodeName")):
            return
        pod, name = news.raw | {"apiVersion": "v1", "kind": "Pod"}, news.raw["metadata"]["name"]
        if name not in self.containers:
            self.pods.append(pod)
            self.containers[name] = _Container(self._plane, pod, self._folder, self.verdict(pod))
        if news.gone or "deletionTimestamp" in pod["metadata"]:
            self.containers[name].deleted.set()

    def close(self):
        for container in self.containers.values():
            container.kill(signal.SIGKILL)
            container.deleted.set()
            container.thread.join()


class _Container:
    def __init__(self, plane, pod, folder, verdict):
        self.lines, self.deleted, self.silent = [], threading.Event(), threading.Event()
        self._plane, self._process = plane, None
        self._path = f"{collection_of(pod)}/{pod['metadata']['name']}"
        (self._spec,) = pod["spec"]["containers"]
        env = {each["name"]: _expanded(each.get("value", ""), {}) for each in self._spec["env"]}
        self._env = {"PATH": os.defpath, **env}
        self._folder = self._spec.get("workingDir", folder)
        self.thread = threading.Thread(target=self._live, args=[verdict])
        self.thread.start()

    def kill(self, number):
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def _live(self, verdict):
        if verdict:
            self.silent.set()
            self._report(verdict)
        else:
            self._run()
        self.deleted.wait()
        self._ask("DELETE", self._path, {"gracePeriodSeconds": 0})

    def _run(self):
        command = self._spec.get("command") or ["echo", "the entry point of", self._spec["image"]]
        with self._spawn(command, stdout=subprocess.PIPE) as self._process:
            (reader := threading.Thread(target=self._read)).start()
            self._supervise()
            reader.join()
        code = self._process.returncode
        ended = {"terminated": {"exitCode": code if code >= 0 else 128 - code}}
        self._report(container_is(ended))
        threading.Event().wait(_TEARDOWN)
        self._report(container_is(ended, "Failed" if code else "Succeeded"))

    def _supervise(self):
        probe = self._spec.get("readinessProbe")
        self._report(container_is({"running": {}}, ready=not probe))
        while not self.silent.wait(_STEP):
            if self.deleted.is_set():
                self.kill(signal.SIGTERM)
            elif probe and self._spawn(probe["exec"]["command"]).wait() == 0:
                probe = None
                self._report(container_is({"running": {}}, ready=True))

    def _spawn(self, command, stdout=subprocess.DEVNULL):
        return subprocess.Popen(
            [_expanded(word, self._env) for word in command],
            env=self._env,
            cwd=self._folder,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def _read(self):
        for line in self._process.stdout:
            self.lines.append((datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z"), line))
        self.silent.set()

    def _report(self, status):
        self._ask("PATCH", f"{self._path}/status", {"status": status})

    def _ask(self, *request):
        def is_settled():
            try:
                return self._plane.request(*request)
            except (OSError, HTTPException):
                return False
            except ApiError as error:
                return error.status == 404

        eventually(is_settled, request)


def _expanded(text, env):
    """Kubernetes' own syntax for variables."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)


class _Logs(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, kubelet = urlsplit(self.path), self.server.kubelet
        container = kubelet.containers[url.path.split("/")[3]]
        (since,) = parse_qs(url.query).get("sinceTime", [""])
        most, kubelet.lines_a_connection = kubelet.lines_a_connection, None
        first = kubelet.lines_rotated_away if most is None else 0
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(OSError):
            for number, (stamp, text) in enumerate(_following(container)):
                if number == most:
                    return
                # The API server passes on whole seconds.
                if number >= first and stamp[:19] >= since[:19]:
                    line = f"{stamp} ".encode() + text
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


def _following(container):
    sent, over = 0, False
    while not over:
        over = container.silent.wait(_STEP)
        yield from (new := container.lines[sent:])
        sent += len(new)


@contextmanager
def kubelet_of(plane, folder):
    """Containers work in the folder. KUBECONFIG must be the administrator's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.authority, plane.authority.with_suffix(".key"))
    with ExitStack() as stack:
        server = stack.enter_context(ThreadingHTTPServer((HOST, 0), _Logs))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.kubelet = stack.enter_context(closing(Kubelet(plane, folder, server.server_port)))
        threading.Thread(target=server.serve_forever, args=[_STEP]).start()
        stack.callback(server.shutdown)
        api = stack.enter_context(closing(Api(find_credentials())))
        ours = {"labelSelector": "moorage/run"}
        stack.enter_context(Watch(api, "/api/v1/pods", server.kubelet.hear, ours))
        yield server.kubelet
