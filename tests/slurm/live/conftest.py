import time

import pytest

from command import Shell
from moorage.cli.app import main
from moorage.slurm.engine import engine
from needs import need
from slurm_cluster import lack, slurm_cluster
from slurm_runs import RUN


@pytest.fixture(scope="session")
def slurm_of_the_session():
    missing = lack()
    need(not missing, missing)
    with slurm_cluster(MinJobAge=86400) as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_of_the_session, monkeypatch):
    """An idle cluster of four nodes with four cores each. Its commands are on the PATH."""
    for name, value in slurm_of_the_session.env.items():
        monkeypatch.setenv(name, value)
    yield slurm_of_the_session
    slurm_of_the_session.clear()


@pytest.fixture
def shell(slurm, monkeypatch):
    monkeypatch.chdir(folder := slurm.new_folder())
    return Shell(folder)


@pytest.fixture
def run(shell, monkeypatch, capsys):
    """The command in this process, where it can be made to ask Slurm more often."""
    monkeypatch.setattr(engine, "_MIN_POLL_INTERVAL", 0.2)
    monkeypatch.setattr(engine, "_TICK", 0.05)
    wait, deadline = engine.SlurmEngine.wait, time.monotonic() + 120

    def wait_not_for_ever(self, until):
        assert time.monotonic() < deadline, "the run does not end"
        return wait(self, until)

    monkeypatch.setattr(engine.SlurmEngine, "wait", wait_not_for_ever)

    def run(*options, status=0):
        code, printed = main([*RUN, "--steps", "2000", *options]), capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run
