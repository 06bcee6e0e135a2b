import pytest

from needs import need
from slurm_cluster import lack, slurm_cluster


@pytest.fixture(scope="session")
def slurm_of_the_session():
    missing = lack()
    need(not missing, missing)
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_of_the_session, monkeypatch):
    """An idle cluster of four nodes with four cores each. Its commands are on the PATH."""
    for name, value in slurm_of_the_session.env.items():
        monkeypatch.setenv(name, value)
    yield slurm_of_the_session
    slurm_of_the_session.clear()
