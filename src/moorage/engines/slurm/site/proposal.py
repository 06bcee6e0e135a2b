"""Advice as a diff of slurm.conf. A typo there can end slurmctld, so a client reads it first."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.engines.slurm.commands import SlurmError, call, plain_environment
from moorage.formats.slurm.config.patching import ConfFiles


def checked_diff(conf: Path, cluster: str, lines: Iterable[str]) -> str:
    """Raises `SlurmError` if Slurm does not take the file with these lines."""
    old = ConfFiles.read(conf, cluster)
    new = old.with_lines(lines)
    with TemporaryDirectory(prefix="moorage-") as folder:
        copy = Path(folder, "slurm.conf")
        copy.write_bytes(new.as_one().encode(errors="surrogateescape"))
        for other in conf.parent.iterdir():  # Slurm looks for its other files beside this one.
            if other.name != copy.name:
                Path(folder, other.name).symlink_to(other.absolute())
        try:
            env = plain_environment() | {"SLURM_CONF": str(copy)}
            call("sinfo", "--noheader", "--summarize", env=env)
        except SlurmError as error:
            cause = f"Slurm's sinfo fails on a copy of {conf} with the advised lines: {error.said}"
            raise SlurmError(cause, error.said) from None
    return old.diff(new)
