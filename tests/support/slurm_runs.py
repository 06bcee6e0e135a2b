"""What the tests of `moorage run --on slurm` share."""

from contextlib import contextmanager

from control_plane import eventually

RUN = ("run", "work.yaml", "--on", "slurm", "--logs", "logs", "--history", "history.csv")
UNTIL_GO = "echo $SLURM_JOB_ID >>$MOORAGE_NAME.began; until [ -e go ]; do sleep 0.1; done"


@contextmanager
def running(shell, *options):
    with shell.start(*RUN, *options) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    _, said = process.communicate(timeout=120)
    assert process.returncode == status, said
    return said


def reopen(slurm):
    for node in set(slurm.run("sinfo", "-hN", "-t", "drain", "-o", "%N").split()):
        slurm.run("scontrol", "update", f"node={node}", "state=undrain")
    eventually(lambda: "*" not in slurm.run("sinfo", "-h", "-o", "%t"), "the nodes to respond")


def wrap(slurm, shell, monkeypatch, program, script):
    """The script takes the place of a command of Slurm's, which it has as `$real`."""
    (folder := shell.folder / "bin").mkdir(exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\nreal={slurm.folder}/bin/{program}\n{script}\n")
    (folder / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def history(shell):
    return {row["name"]: row for row in shell.rows("history.csv")}


def remembered(slurm, shell, form):
    """Of all jobs of this test, in the order of their ids."""
    lines = slurm.queue(f"%Z|{form}", "--states=all", "--sort=i")
    return [line.partition("|")[2] for line in lines if line.startswith(f"{shell.folder}|")]
