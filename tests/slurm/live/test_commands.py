import pytest

from moorage.slurm.commands import NoAccountingError, NoAnswerError, SlurmError, call


def test_a_missing_command_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SlurmError, match="Slurm's squeue cannot be found on the PATH"):
        call("squeue")


def test_a_command_that_hangs_is_given_up():
    with pytest.raises(NoAnswerError, match="no answer within"):
        call("sleep", "60", timeout=0.05)


def test_the_users_preferences_do_not_change_an_answer(slurm, monkeypatch):
    job = slurm.submit("--hold")
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    monkeypatch.setenv("SLURM_TIME_FORMAT", "relative")
    found, submitted = call("squeue", "--noheader", "--format=%i %V").split()
    assert found == job
    assert submitted.isdigit()


def test_a_refusal_has_slurms_words(slurm):
    with pytest.raises(SlurmError, match="Invalid partition name") as caught:
        call("sbatch", "--partition=none", stdin="#!/bin/sh\n")
    assert type(caught.value) is SlurmError


def test_a_cluster_without_accounting_is_named(slurm):
    slurm.configure(AccountingStorageType="accounting_storage/none")
    try:
        with pytest.raises(NoAccountingError, match="this cluster has none"):
            call("sacct")
    finally:
        slurm.configure()
