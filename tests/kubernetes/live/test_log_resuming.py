"""A pod's log is read again when its container has ended."""

from contextlib import contextmanager
from types import SimpleNamespace

from control_plane import eventually
from moorage.kubernetes.engine.logs import Follower, GapDetector


class Readings:
    """Has more lines at each connection, and selects by whole seconds, as the API server does."""

    def __init__(self, *readings):
        self.left, self.lines = list(readings), []

    @contextmanager
    def stream(self, _path, query):
        self.lines += self.left.pop(0) if self.left else []
        since = query.get("sinceTime", "")[:19]
        lines = [f"2027-01-02T10:50:{line}\n" for line in self.lines]
        chunks = [line.encode() for line in lines if line >= since]
        yield SimpleNamespace(chunks=lambda: chunks, interrupt=lambda: None)


def test_lines_whose_stamps_are_out_of_order_are_copied_once(tmp_path):
    api = Readings(["15.1Z a", "15.3Z b", "15.2Z c", "14.9Z d"], ["15.2Z e", "15.4Z f"])
    follower = Follower(api, "pod", tmp_path / "log", 2**20, GapDetector(None, created=0.0))
    eventually(lambda: len(api.left) < 2)
    eventually(follower.finish)
    assert (tmp_path / "log").read_text().split() == list("abcdef")
    assert not follower.lost_output


def test_an_ended_containers_log_is_read_until_nothing_new_comes(tmp_path):
    api = Readings(["15.1Z a"], ["15.2Z b"], ["16.3Z c"], ["16.4Z d"])
    follower = Follower(api, "pod", tmp_path / "log", 2**20, GapDetector(None, created=0.0))
    eventually(follower.finish)
    assert (tmp_path / "log").read_text().split() == list("abcd")
    assert not follower.lost_output
