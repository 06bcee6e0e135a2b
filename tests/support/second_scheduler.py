"""moorage as a second scheduler of a `ControlPlane`, under the account that deploy/ ships."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from control_plane import ApiError, eventually
from moorage.kubernetes.scheduler.leader_election import LEASES

DEPLOY = Path(__file__).parents[2] / "deploy" / "kubernetes"
LEASE = f"{LEASES}/moorage"


def install(plane):
    """Gives the account's kubeconfig."""
    for thing in yaml.safe_load_all((DEPLOY / "rbac.yaml").read_text()):
        plane.create(thing)
    user = {"user": "system:serviceaccount:kube-system:moorage"}
    lease = {"group": "coordination.k8s.io", "resource": "leases", "name": "moorage"}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    for wish in (lease | {"namespace": "kube-system", "verb": "get"}, {"resource": "nodes"}):
        review = {"spec": user | {"resourceAttributes": {"verb": "list"} | wish}}
        eventually(lambda r=review: plane.request("POST", reviews, r)["status"]["allowed"])
    return plane.kubeconfig_for("moorage", plane.token_of("kube-system", "moorage"))


def drop_lease(plane):
    with suppress(ApiError):
        plane.request("DELETE", LEASE)


@contextmanager
def serving(kubeconfig, log, *flags):
    """The command itself."""
    command = [sys.executable, "-m", "moorage", "serve", "--on", "kubernetes", *flags]
    with log.open("w") as out:
        environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
        process = subprocess.Popen(command, stderr=out, env=environment)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
