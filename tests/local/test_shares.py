import pytest

from builders import cluster
from moorage.local.enforcement import Shares
from moorage.model.policy import CpuPolicy


@pytest.mark.parametrize(
    ("vcores", "policy", "real"),
    [
        (8, CpuPolicy(strict=True), True),
        (8, CpuPolicy(percent=33.3), True),
        (4, CpuPolicy(percent=50, strict=True), True),
        (8, CpuPolicy(percent=50, strict=True), False),
        (32, CpuPolicy(strict=True), False),
        (32, CpuPolicy(), False),
    ],
)
def test_whether_a_virtual_core_is_one_of_eight_real_ones(vcores, policy, real):
    assert Shares.of(cluster(1, cpu=vcores), policy, 8).vcores_are_real == real
