import pytest

from moorage.files.diagnostics import BadValueError
from moorage.files.ranges import HostList


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("login", "login"),
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[9-10]", "n9 n10"),
        ("n[7,01-02]", "n7 n01 n02"),
        ("b[1-2], a", "b1 b2 a"),
        ("r[1-2]n[1-2].ib", "r1n1.ib r1n2.ib r2n1.ib r2n2.ib"),
    ],
)
def test_a_host_list_keeps_its_padding_and_order(text, names):
    hosts = HostList.parse([text])
    assert list(hosts) == names.split()
    assert hosts.size == len(names.split())


@pytest.mark.parametrize(
    "text", ["n[1-", "n1]", "n[[1]]", "n[]", "n[a-c]", "n[5-1]", "n[1-9999999]"]
)
def test_what_is_no_host_list(text):
    with pytest.raises(BadValueError):
        HostList.parse([text])


def test_a_size_is_known_without_the_names():
    assert HostList.parse(["a[1-100000]b[1-100000]"]).size == 10**10
