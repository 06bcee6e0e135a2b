"""A Slurm site's configuration: slurm.conf, and what `scontrol show` and `sacctmgr show` print."""

from moorage.formats.slurm.config.edits import lines_to_change
from moorage.formats.slurm.config.reading import read_config
from moorage.formats.slurm.config.records import Config, laid_over
from moorage.formats.slurm.config.site import Site, site_of

__all__ = ["Config", "Site", "laid_over", "lines_to_change", "read_config", "site_of"]
