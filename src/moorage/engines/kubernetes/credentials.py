"""Finds a cluster as kubectl does. The official client reads the credentials and sets up TLS."""

import os
import shlex
import sys
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from moorage.model.errors import InputError

if TYPE_CHECKING:
    from kubernetes.client import Configuration
    from urllib3 import PoolManager

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECTIONS = 64
_EXTRA = ("kubernetes>=37", "urllib3>=2.3")
"""Its packages are named, since no index has moorage itself."""


Header = tuple[str, str]


@dataclass(frozen=True)
class _Context:
    """What the chosen context says beyond the client's own settings."""

    name: str | None
    """None for a pod's service account."""
    namespace: str
    impersonation: tuple[Header, ...] = ()


@dataclass(frozen=True)
class Credentials:
    """A cluster's address, and what proves to it who is asking."""

    server: str
    pool: "PoolManager"
    _context: _Context
    _settings: "Configuration"
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def namespace(self) -> str:
        """The context's namespace, or in a pod its own."""
        return self._context.namespace

    def headers(self) -> list[Header]:
        """The headers of the next request. A token that has expired is renewed first."""
        with self._lock:  # Or every thread would run the credential plug-in.
            token = self._settings.auth_settings().get("BearerToken", {}).get("value")
        authorization = [("Authorization", token.strip())] if token else []
        return [*authorization, *self._context.impersonation]

    def reloaded(self) -> "Credentials":
        """Read the token file or run the plug-in again, as kubectl does after a 401.

        The context stays the same, even if the kubeconfig's current one has changed since.
        """
        try:
            fresh = find_credentials(self._context.name)
        except InputError:
            return self
        return fresh if fresh.server == self.server else self


def find_credentials(context: str | None = None) -> Credentials:
    """From KUBECONFIG or ~/.kube/config and, if there is no such file, from the pod's account."""
    if find_spec("kubernetes") is None:
        install = shlex.join([sys.executable, "-m", "pip", "install", *_EXTRA])
        raise InputError.of(
            "--on kubernetes needs the extra moorage[kubernetes], which is not installed.",
            f"Install it with `{install}`.",
        )
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject

    settings = Configuration()
    chosen = _load(settings, context)
    settings.connection_pool_maxsize = _CONNECTIONS
    pool = RESTClientObject(settings).pool_manager
    return Credentials(settings.host.rstrip("/"), pool, chosen, settings)


def _load(settings: "Configuration", context: str | None) -> _Context:
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        return _load_kubeconfig(settings, files, context)
    if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _load_account(settings)
    raise InputError.of(
        f"There is no kubeconfig at {files}.", "Set KUBECONFIG to the file that kubectl uses."
    )


def _load_kubeconfig(settings: "Configuration", files: str, context: str | None) -> _Context:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    try:
        config = KubeConfigMerger(files).config
        loader = KubeConfigLoader(config, context, config_base_path=None)
        loader.load_and_set(settings)
        name, chosen = loader.current_context["name"], loader.current_context["context"]
        users = config.safe_get("users") and config["users"]
        user = users and users.get_with_name(chosen.get("user"), safe=True)
        impersonation = tuple(_impersonation(user.value["user"] or {})) if user else ()
        return _Context(name, str(chosen.get("namespace") or "default"), impersonation)
    except Exception as error:  # The client lets through whatever its parsers raise.
        which = f"the context {context}" if context else "the current context"
        raise InputError.of(
            f"Cannot use {which} of {files}: {error}",
            "`kubectl config get-contexts` lists those that --context can name.",
        ) from None


def _impersonation(user: Mapping[str, Any]) -> Iterator[Header]:
    """Yield the headers for `as` and its kin, which the Python client passes over."""
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        if user.get(key):
            yield header, str(user[key])
    for group in user.get("as-groups") or ():
        yield "Impersonate-Group", str(group)
    for key, values in (user.get("as-user-extra") or {}).items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", str(value)) for value in values)


def _load_account(settings: "Configuration") -> _Context:
    from kubernetes.config import ConfigException, load_incluster_config

    try:
        load_incluster_config(settings)
    except (ConfigException, OSError) as error:
        raise InputError.of(
            f"Cannot use this pod's service account: {error}",
            "Let the pod mount its token, or set KUBECONFIG.",
        ) from None
    namespace = _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
    return _Context(None, namespace)
