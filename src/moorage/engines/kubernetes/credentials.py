"""Finds a cluster as kubectl does. The official client reads the credentials and sets up TLS."""

import os
import shlex
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from moorage.model.errors import InputError

if TYPE_CHECKING:
    from kubernetes.client import Configuration
    from urllib3 import PoolManager

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_CONNECTIONS = 64
_EXTRA = ("kubernetes>=33", "urllib3>=2.3")
"""Its packages are named, since no index has moorage itself."""


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    """The context's, or in a pod its own."""
    pool: "PoolManager"
    authorization: Callable[[], str | None]
    """The header's value. Tokens expire, so it is asked for at each request."""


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

    settings, lock = Configuration(), threading.Lock()
    namespace = _load(settings, context)
    settings.connection_pool_maxsize = _CONNECTIONS

    def authorization() -> str | None:
        with lock:  # Or every thread would run the credential plug-in.
            header = settings.auth_settings().get("BearerToken", {}).get("value")
        return header.strip() if header else None

    pool = RESTClientObject(settings).pool_manager
    return Credentials(settings.host.rstrip("/"), namespace, pool, authorization)


def _load(settings: "Configuration", context: str | None) -> str:
    """Gives the namespace."""
    files = os.environ.get("KUBECONFIG") or "~/.kube/config"
    if any(Path(file).expanduser().is_file() for file in files.split(os.pathsep)):
        return _load_kubeconfig(settings, files, context)
    if context is None and os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _load_account(settings)
    raise InputError.of(
        f"There is no kubeconfig at {files}.", "Set KUBECONFIG to the file that kubectl uses."
    )


def _load_kubeconfig(settings: "Configuration", files: str, context: str | None) -> str:
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    try:
        loader = KubeConfigLoader(KubeConfigMerger(files).config, context, config_base_path=None)
        loader.load_and_set(settings)
        return str(loader.current_context["context"].get("namespace") or "default")
    except Exception as error:  # The client lets through whatever its parsers raise.
        which = f"the context {context}" if context else "the current context"
        raise InputError.of(
            f"Cannot use {which} of {files}: {error}",
            "`kubectl config get-contexts` lists those that --context can name.",
        ) from None


def _load_account(settings: "Configuration") -> str:
    from kubernetes.config import ConfigException, load_incluster_config

    try:
        load_incluster_config(settings)
    except (ConfigException, OSError) as error:
        raise InputError.of(
            f"Cannot use this pod's service account: {error}",
            "Let the pod mount its token, or set KUBECONFIG.",
        ) from None
    return _OWN_NAMESPACE.read_text().strip() if _OWN_NAMESPACE.exists() else "default"
