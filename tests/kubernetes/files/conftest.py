from functools import partial

import pytest

import kube


@pytest.fixture
def plan(tmp_path):
    return partial(kube.planned, tmp_path)
