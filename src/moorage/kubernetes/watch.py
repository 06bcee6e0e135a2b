"""Follows a collection: lists it, watches it, resumes, and lists again if too much was missed."""

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Self

from moorage.kubernetes.client import Api, ApiError, Backoff, Query, Stream, decoded
from moorage.kubernetes.objects.schema import Raw

_PAGE = 500
_SECONDS = 120, 240
"""How long one connection is asked to last. One that outlasts it in silence is dead."""
_SLACK = 15
_BETWEEN = 0.05
_LOOK_AGAIN = 15.0
"""For a kind that the cluster does not have."""


@dataclass(frozen=True, slots=True)
class Change:
    key: str
    """`NAMESPACE/NAME`, or the name alone."""
    raw: Raw
    """As it is now, or was last. Empty if it went while nobody was watching."""
    gone: bool = False


@dataclass(frozen=True, slots=True)
class Contact:
    """Whether the changes so far are the whole collection, and more will follow as they happen."""

    current: bool
    error: ApiError | None = None


class Watch:
    """Within `with`, a thread of its own calls `tell`, which should only queue what it gets.

    It never gives up. A `path` that is a function may give None, for a kind that is not installed.
    """

    def __init__(
        self,
        api: Api,
        path: str | Callable[[], str | None],
        tell: Callable[[Change | Contact], None],
        query: Query | None = None,
    ) -> None:
        self._api, self._tell, self._query = api, tell, query or {}
        self._locate = path if callable(path) else lambda: path
        self._path = self._version = ""
        self._keys: set[str] = set()
        self._stream: Stream | None = None
        self._stop, self._backoff = threading.Event(), Backoff()

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, name="watch", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if stream := self._stream:
            stream.interrupt()

    def _run(self) -> None:
        pause = 0.0
        while not self._stop.wait(pause):
            try:
                pause = self._follow()
            except Exception as failure:  # An answer of another shape must not end the thread.
                pause = self._backoff.after(self._recover(failure))

    def _recover(self, failure: Exception) -> ApiError:
        known = isinstance(failure, ApiError)
        error = failure if isinstance(failure, ApiError) else ApiError(0, repr(failure))
        # A 504 says that our version is newer than the server's, as after a restore of etcd.
        if not (known and error.passing) or error.status == HTTPStatus.GATEWAY_TIMEOUT:
            self._version = ""
        if not self._stop.is_set():
            self._tell(Contact(False, None if error.status == HTTPStatus.GONE else error))
        return error

    def _follow(self) -> float:
        """For as long as one connection lasts. Gives the pause before the next."""
        if not self._version:
            if (path := self._locate()) is None:
                self._keep_only(set())
                self._tell(Contact(True))
                return _LOOK_AGAIN
            self._path = path
            self._list()
        seconds = random.randint(*_SECONDS)
        query = {**self._query, "watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": seconds}
        query["resourceVersion"] = self._version
        with self._api.stream(self._path, query, silence=seconds + _SLACK) as self._stream:
            self._tell(Contact(True))
            for lines in () if self._stop.is_set() else self._stream.lines():
                for line in filter(None, lines):
                    self._take(decoded(line))
        self._backoff = Backoff()
        return _BETWEEN

    def _list(self) -> None:
        query: Query = {**self._query, "limit": _PAGE}
        found: set[str] = set()
        while not self._stop.is_set():
            page = self._api.request("GET", self._path, query=query)
            found.update(self._put(raw) for raw in page.get("items") or ())
            if not (more := page["metadata"].get("continue")):
                self._keep_only(found)
                self._version = page["metadata"]["resourceVersion"]
                return
            query = {**query, "continue": more}

    def _take(self, event: Raw) -> None:
        kind, raw = event["type"], event["object"]
        if kind == "ERROR":
            code = int(raw.get("code", 0))
            raise ApiError(code, f"The API server answers {code}: {raw.get('message')}")
        if kind == "DELETED":
            self._keys.discard(key := _key(raw))
            self._tell(Change(key, raw, gone=True))
        elif kind != "BOOKMARK":
            self._put(raw)
        self._version, self._backoff = raw["metadata"]["resourceVersion"], Backoff()

    def _put(self, raw: Raw) -> str:
        self._keys.add(key := _key(raw))
        self._tell(Change(key, raw))
        return key

    def _keep_only(self, keys: set[str]) -> None:
        for key in sorted(self._keys - keys):
            self._tell(Change(key, {}, gone=True))
        self._keys = keys


def path_of(api: Api, group: str, plural: str) -> str | None:
    """Of a kind that a cluster may lack, in the version that it prefers."""
    groups = api.request("GET", "/apis")["groups"]
    for version in (v["groupVersion"] for g in groups if g["name"] == group for v in g["versions"]):
        if any(r["name"] == plural for r in api.request("GET", f"/apis/{version}")["resources"]):
            return f"/apis/{version}/{plural}"
    return None


def _key(raw: Raw) -> str:
    metadata = raw["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
