import subprocess

import pytest

from moorage.model.errors import InputError
from moorage.slurm.fetch import ConfFiles

LINES = ["PriorityWeightAge=5", "#PriorityFlags=", "PriorityFavorSmall=YES"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("priorityweightage = 1 # why\n", "PriorityWeightAge=5 # why\nPriorityFavorSmall=YES\n"),
        (
            "#PriorityWeightAge=1\nPriorityFlags=A,\\\nB",
            "#PriorityWeightAge=1\n\nPriorityWeightAge=5\nPriorityFavorSmall=YES\n",
        ),
        (
            'PriorityFavorSmall="NO" PriorityWeightAge=1\r\n# caf\xe9\r\n',
            "PriorityFavorSmall=YES PriorityWeightAge=5\r\n# caf\xe9\r\n",
        ),
        ("ClusterName=x", "ClusterName=x\nPriorityWeightAge=5\nPriorityFavorSmall=YES\n"),
    ],
)
def test_patch_takes_the_diff_and_all_else_stays(tmp_path, before, after):
    (conf := tmp_path / "slurm.conf").write_bytes(before.encode("latin-1"))
    old = ConfFiles.read(conf, "lab")
    diff = old.diff(old.with_lines(LINES)).encode(errors="surrogateescape")
    subprocess.run(["patch", "--binary", "-p0"], input=diff, cwd=tmp_path, check=True)
    assert conf.read_bytes() == after.encode("latin-1")


def test_a_setting_is_changed_in_the_included_file_that_has_it(tmp_path):
    (tmp_path / "slurm.conf").write_text("ClusterName=lab\nInclude %c.conf\n")
    (tmp_path / "lab.conf").write_text("PriorityWeightAge=1\n")
    old = ConfFiles.read(tmp_path / "slurm.conf", "lab")
    new = old.with_lines(LINES[:1])
    assert old.diff(new).startswith("--- lab.conf\n+++ lab.conf\n")
    assert new.as_one().split() == ["ClusterName=lab", "PriorityWeightAge=5"]


def test_a_file_that_includes_itself_is_named(tmp_path):
    (tmp_path / "slurm.conf").write_text("include slurm.conf\n")
    with pytest.raises(InputError, match="includes itself"):
        ConfFiles.read(tmp_path / "slurm.conf", "lab").as_one()
