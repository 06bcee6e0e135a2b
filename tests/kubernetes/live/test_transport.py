"""Answers that a real API server gives only in trouble come here from a scripted one."""

import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from command import install_command
from control_plane import eventually
from kube import node
from moorage.kubernetes import client
from moorage.kubernetes.client import Api, ApiError, find_credentials
from moorage.kubernetes.watch import Change, Contact, Watch, path_of
from moorage.model.errors import InputError


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        query = {key: value for key, (value,) in parse_qs(urlsplit(self.path).query).items()}
        self.server.asked.append(query)
        status, *lines = self.server.script.pop(0) if self.server.script else (503, "down")
        self.send_response(status)
        self.end_headers()
        self.wfile.write("".join(json.dumps(line) + "\n" for line in lines).encode())

    def log_message(self, *_):
        pass


def write_kubeconfig(path, server):
    contexts = {"first": {}, "second": {"namespace": "shop"}}
    config = {
        "clusters": [{"name": "c", "cluster": {"server": server}}],
        "users": [{"name": "u", "user": {"token": "t"}}],
        "contexts": [
            {"name": name, "context": {"cluster": "c", "user": "u", **more}}
            for name, more in contexts.items()
        ],
        "current-context": "first",
    }
    path.write_text(json.dumps(config))


@pytest.fixture
def scripted(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.script, server.asked = [], []
        write_kubeconfig(tmp_path / "config", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        with closing(Api(find_credentials())) as server.api:
            yield server
        server.shutdown()


def named(name, version="1"):
    return {"metadata": {"name": name, "resourceVersion": version}}


def page(version, *names, **more):
    return 200, {"metadata": {"resourceVersion": version, **more}, "items": [*map(named, names)]}


def changes(told):
    return [("-" if each.gone else "+") + each.key for each in told if isinstance(each, Change)]


def test_a_watch_resumes_after_trouble_and_lists_again_when_its_version_is_gone(scripted):
    scripted.script += [
        page("5", "a", **{"continue": "more"}),
        page("5", "b"),
        (200, {"type": "ADDED", "object": named("c", "6")}),
        (429, {"message": "slow down"}),
        (502, "<html>"),
        (200, {"type": "BOOKMARK", "object": named("", "9")}),
        (200, {"type": "ERROR", "object": {"code": 410}}),
        page("20", "b"),
        (200, {"not": "an event"}),
        page("21", "b"),
        (200, {"type": "DELETED", "object": named("b", "22")}),
    ]
    told = []
    with Watch(scripted.api, "/things", told.append):
        eventually(lambda: "-b" in changes(told))
    assert changes(told) == ["+a", "+b", "+c", "+b", "-a", "-c", "+b", "-b"]
    versions = [query.get("resourceVersion") for query in scripted.asked[:9]]
    assert versions == [None, None, "5", "6", "6", "6", "9", None, "20"]
    lapses = [each.error for each in told if isinstance(each, Contact) and not each.current]
    assert [error and error.status for error in lapses[:3]] == [429, 502, None]


def test_only_passing_errors_are_tried_again(scripted):
    scripted.script += [(429, {}), (500, {}), (200, {"done": True}), (403, {"message": "no"})]
    assert scripted.api.request_with_retry("GET", "/thing") == {"done": True}
    with pytest.raises(ApiError, match="answers 403: no"):
        scripted.api.request_with_retry("GET", "/thing")
    assert len(scripted.asked) == 4


def test_contexts_are_chosen_as_by_kubectl(scripted):
    assert find_credentials().namespace == "default"
    assert find_credentials("second").namespace == "shop"
    with pytest.raises(InputError, match="the context third"):
        find_credentials("third")


@pytest.mark.parametrize("text", ["", "[1, 2", "- a list", "clusters: 3"])
def test_a_broken_kubeconfig_is_named(tmp_path, monkeypatch, text):
    (path := tmp_path / "broken").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(path))
    with pytest.raises(InputError, match="broken"):
        find_credentials()


def test_without_the_client_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(client, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="not installed") as raised:
        find_credentials()
    assert f"`{install_command('kubernetes')}`" in str(raised.value)


def test_in_a_pod_its_account_is_used(plane, tmp_path, monkeypatch):
    (token := tmp_path / "token").write_text(plane.token + "\n")
    mounted = "kubernetes.config.incluster_config"
    monkeypatch.setattr(f"{mounted}.SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(f"{mounted}.SERVICE_CERT_FILENAME", str(plane.authority))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    with closing(Api(find_credentials())) as api:
        assert api.request("GET", "/api/v1/nodes")["items"] == []


def api_as(plane, folder, monkeypatch, user):
    """The administrator's kubeconfig, with another entry for its user."""
    config = json.loads(plane.kubeconfig.read_text())
    config["users"][0]["user"] = user
    (folder / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(folder / "config"))
    return closing(Api(find_credentials()))


def who_is(api):
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
    return api.request("POST", path, review)["status"]["userInfo"]


def test_impersonation_gives_no_more_rights_than_kubectl_has(plane, tmp_path, monkeypatch):
    user = {"token": plane.token, "as": "viewer", "as-uid": "7", "as-groups": ["a", "b"]}
    user["as-user-extra"] = {"example.com/scope": ["x", "y"]}
    with api_as(plane, tmp_path, monkeypatch, user) as api:
        assert who_is(api) == {
            "username": "viewer",
            "uid": "7",
            "groups": ["a", "b", "system:authenticated"],
            "extra": {"example.com/scope": ["x", "y"]},
        }
        with pytest.raises(ApiError, match='"viewer" cannot list'):
            api.request("GET", "/api/v1/nodes")


@pytest.mark.parametrize("source", ["tokenFile", "exec"])
def test_a_token_that_is_refused_is_fetched_again(plane, tmp_path, monkeypatch, source):
    (token := tmp_path / "token").write_text("revoked")
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}}
    arguments = ["-c", 'printf "$0" "$(cat "$1")"', json.dumps(answer), str(token)]
    plugin = {"apiVersion": version, "command": "sh", "args": arguments}
    user = {source: plugin if source == "exec" else str(token)}
    with api_as(plane, tmp_path, monkeypatch, user) as api:
        with pytest.raises(ApiError, match="401"):
            who_is(api)
        token.write_text(plane.token)
        assert "system:masters" in who_is(api)["groups"]


def test_reloaded_credentials_keep_their_context(scripted, tmp_path):
    first = find_credentials()
    config = tmp_path / "config"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"current-context": "second"}))
    assert first.reloaded().namespace == "default"


def test_a_real_collection_is_followed(plane):
    plane.create(node("before"))
    told = []
    with closing(Api(find_credentials())) as api, Watch(api, "/api/v1/nodes", told.append):
        eventually(lambda: Contact(True) in told)
        plane.create(node("after"))
        plane.request("DELETE", "/api/v1/nodes/before")
        eventually(lambda: "-before" in changes(told))
        assert path_of(api, "apps", "statefulsets") == "/apis/apps/v1/statefulsets"
        assert path_of(api, "apps", "podgroups") is None
    assert changes(told) == ["+before", "+after", "-before"]
