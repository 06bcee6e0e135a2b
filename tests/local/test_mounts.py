import pytest

from moorage.local.shim.cgroups.hierarchy import locate


def mounted(root, mount, kind="cgroup2", options="rw"):
    return f"36 27 0:32 {root} {mount} rw,relatime shared:4 - {kind} none {options}\n"


@pytest.mark.parametrize(
    ("own", "mountinfo", "folder"),
    [
        ("/", mounted("/", "/sys/fs/cgroup"), "/sys/fs/cgroup"),
        ("/a:b/c d", mounted("/", r"/my\040groups"), "/my groups/a:b/c d"),
        ("/docker/1/x", mounted("/docker/1", "/cg"), "/cg/x"),
        ("/docker/12", mounted("/docker/1", "/cg"), None),
        ("/../outside", mounted("/", "/cg"), None),
        ("/", mounted("/..", "/cg"), None),
        ("/", mounted("/", "/cg", kind="tmpfs"), None),
    ],
)
def test_our_cgroup_is_found_only_where_the_mount_shows_it(own, mountinfo, folder):
    place = locate(f"0::{own}\n", mountinfo).get("")
    assert (place and place.folder) == folder


def test_controllers_that_are_mounted_together_share_a_folder():
    mountinfo = mounted("/", "/cg/both", "cgroup", "rw,cpu,cpuacct")
    places = locate("3:cpu,cpuacct:/a\n2:memory:/b\n", mountinfo)
    assert {name: place.folder for name, place in places.items()} == {
        "cpu": "/cg/both/a",
        "cpuacct": "/cg/both/a",
    }
