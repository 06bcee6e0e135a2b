"""Which objects of kinds that moorage cannot read may still make pods, through an operator."""

from collections.abc import Iterator

from moorage.formats.kubernetes.shape import Raw, api_group, is_builtin

_SIGNS = frozenset(
    """affinity containers image instances nodeSelector podSpec podTemplate replicaCount replicas
    tolerations""".split()  # noqa: SIM905 - a list would take ten lines
)
"""Keys that a spec has only if it describes pods."""

_SETTINGS = (
    *("Policy", "Policies", "Rule", "Rules", "Filter", "Route", "Middleware", "Class", "Template"),
    *("Config", "Configuration", "Options", "Option", "Profile", "Constraints", "Definition"),
    *("Monitor", "Probe", "Certificate", "Issuer", "Secret", "SecretStore", "Authentication"),
    *("Role", "Binding", "User", "Topic", "Queue", "Flavor", "Repository", "Project", "Dashboard"),
    *("Datasource", "Snapshot", "Ingress", "Mapping", "AddressPool", "Advertisement"),
)
"""Endings by which kinds are named that only configure something, as in `ServiceMonitor`."""

_SETTINGS_GROUPS = frozenset(
    """acme.cert-manager.io cilium.io crd.projectcalico.org karpenter.sh kueue.x-k8s.io kyverno.io
    longhorn.io networking.gke.io networking.istio.io route.openshift.io security.istio.io
    telemetry.istio.io traefik.io""".split()  # noqa: SIM905
)
"""Groups none of whose kinds stand for pods, even where they select nodes or count replicas."""


def may_make_pods(raw: Raw, kind: str) -> bool:
    """False only for what is known, or plainly named, not to: a false "it fits" is the worse."""
    group = api_group(raw)
    if (
        group in _SETTINGS_GROUPS
        or group.endswith(".gatekeeper.sh")
        or not (spec := raw.get("spec"))
    ):
        return False
    if kind.endswith(("Policy", "Class", "Template", "Definition")) and kind != "ClusterPolicy":
        return False  # They speak of the pods that others make. NVIDIA's ClusterPolicy does not.
    if is_builtin(raw):  # As when its kind is misspelled.
        return "containers" in _keys(spec)
    return not kind.endswith(_SETTINGS) or not _SIGNS.isdisjoint(_keys(spec))


def _keys(tree: object) -> Iterator[str]:
    pending = [tree]
    while pending:
        if isinstance(value := pending.pop(), dict):
            yield from value
            pending += value.values()
        elif isinstance(value, list):
            pending += value
