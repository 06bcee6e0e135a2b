"""A Slurm site's configuration: slurm.conf, and what `scontrol show` and `sacctmgr show` print."""

from moorage.slurm.config.priority import lines_to_change
from moorage.slurm.config.records import Config, overridden
from moorage.slurm.config.site import Site, site_of
from moorage.slurm.config.syntax import read_config

__all__ = ["Config", "Site", "lines_to_change", "overridden", "read_config", "site_of"]
