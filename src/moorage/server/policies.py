"""The policy in force, and all before it. A version is the keys of a workload file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from moorage.formats.source import Source
from moorage.formats.workload.host import POLICY, Host
from moorage.formats.workload.sent import read_sent
from moorage.formats.workload.writing import default_keys, policy_keys
from moorage.model.cluster import Cluster
from moorage.model.errors import Complaint, InputError
from moorage.model.policy import Policy
from moorage.model.presets import PRESETS
from moorage.model.workload import Workload
from moorage.server.store import Store
from moorage.server.view import Json, PolicyVersion

FILES = "files"


class Policies:
    def __init__(self, store: Store, cluster: Cluster, files: Workload, now: float) -> None:
        """The files' policy takes over only if it has changed since it last did."""
        self._store = store
        self._host = Host(cluster, POLICY)
        self._site = _beyond_keys(files.policy)
        self.versions = store.policies()
        self.policy, self.defaults = files.policy, files.defaults
        keys = stored_keys(files.policy, files.defaults)
        started_with = [version.keys for version in self.versions if version.by == FILES]
        if not (started_with and self._means(started_with[-1], keys)):
            self.adopt(files, FILES, "", now)
        elif self.current.keys != keys:
            stored = self._stored()
            self.policy, self.defaults = stored.policy, stored.defaults

    @property
    def current(self) -> PolicyVersion:
        return self.versions[-1]

    def laid_over(self, sources: Sequence[Source], preset: str | None) -> Workload:
        changed = self._read(self.current.keys, sources, preset)
        known = self.policy.scoring.functions.values()
        if any(function not in known for function in changed.policy.scoring.functions.values()):
            raise InputError.of(
                "policy.score.functions names code, and the server runs none that a request names.",
                "Put it in the files of `moorage serve`.",
            )
        return changed

    def earlier(self, version: int | None) -> tuple[int, Workload]:
        """Without a number, the one before the current. Going back twice goes two back."""
        current = self.current
        if version is None:
            version = (current.restores or current.version) - 1
            if not version:
                raise InputError.of("There is no earlier policy to go back to.")
        if not 1 <= version <= current.version:
            remedy = f"The versions are 1 to {current.version}."
            raise InputError.of(f"There is no version {version} of the policy.", remedy)
        return version, self._read(self.versions[version - 1].keys)

    def adopt(
        self, new: Workload, by: str, reason: str, now: float, restores: int | None = None
    ) -> PolicyVersion:
        keys = stored_keys(new.policy, new.defaults)
        version = PolicyVersion(len(self.versions) + 1, now, by, reason, keys, restores)
        self._store.add_policy(version)
        self.versions.append(version)
        self.policy, self.defaults = new.policy, new.defaults
        return version

    def _means(self, stored: Json, keys: Json) -> bool:
        """An earlier release may have spelled the same policy in another way."""
        if stored == keys:
            return True
        try:
            read = self._read(stored)
        except InputError:
            return False
        return stored_keys(read.policy, read.defaults) == keys

    def _stored(self) -> Workload:
        try:
            return self._read(self.current.keys)
        except InputError as error:
            cause = f"Version {self.current.version} of the policy does not suit these nodes."
            remedy = "Start with the former nodes and change it, or give another policy here."
            raise InputError([Complaint(None, cause, remedy), *error.complaints]) from None

    def _read(
        self, keys: Json, sources: Sequence[Source] = (), preset: str | None = None
    ) -> Workload:
        below = Source("the policy in force", Path("/"), json.dumps({"policy": keys}).encode())
        return read_sent([below, *sources], self._host, self._site, preset=preset)


def stored_keys(policy: Policy, defaults: Mapping[str, float]) -> Json:
    """A queue that has a name goes by it."""
    keys = policy_keys(policy)
    if preset := next((name for name, of in PRESETS.items() if of(policy) == policy.queue), None):
        keys = {key: value for key, value in keys.items() if key != "queue"} | {"preset": preset}
    if defaults:
        keys["defaults"] = default_keys(defaults)
    as_stored: Json = json.loads(json.dumps(keys))
    return as_stored


def _beyond_keys(policy: Policy) -> Policy:
    """What only Slurm's files can say. It stays, whatever version is in force."""
    limits = (n for n in policy.limits if n.account or n.qos or n.partition or not n.each_user)
    shares = {key: n for key, n in policy.accounts.user_shares.items() if key[1]}
    accounts = replace(policy.accounts, user_shares=shares)
    return Policy(limits=tuple(limits), accounts=accounts, slurm=policy.slurm)
