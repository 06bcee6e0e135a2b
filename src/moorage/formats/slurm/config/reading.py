"""Tells Slurm's configuration from other files, and its kinds from each other."""

import re

from moorage.formats.complaints import Complaints, quoted, suggestion
from moorage.formats.slurm.config.conf import read_conf
from moorage.formats.slurm.config.printouts import (
    read_sacctmgr,
    read_scontrol,
    refuse_other_printouts,
)
from moorage.formats.slurm.config.queue import KEYS
from moorage.formats.slurm.config.records import Config, Record
from moorage.formats.source import Source

_OPENING = 2**20
"""Bytes in which a file must show what it is."""
_GAP = rb"(?>\s++|\#[^\r\n]*+)*+"
_TITLE = rb"(?:\s*+(?:[^\r\n]*scontrol [^\r\n]*+|[^\r\n=]++(?=[\r\n]))){0,2}?"
_PRINTED = re.compile(
    _TITLE + rb"\s*+(?:Configuration data as of"
    rb"|(?:NodeName|PartitionName)=.*?\s(?:CPUTot|TotalCPUs)=)",
    re.DOTALL | re.IGNORECASE,
)
_BEGINS_AS_CONF = re.compile(_GAP + rb"(?:\w++[ \t]*+=|include[ \t]++[^\s:]++\s)", re.IGNORECASE)
_KEY_OF_CONF = re.compile(
    rb"(?<![^\r\n])[ \t]*+(?:include[ \t]|(?:ClusterName|NodeName|PartitionName|Slurmctld\w*+"
    rb"|(?:Priority|Scheduler|Select|AccountingStorage|Preempt|FairShare|DefMem)\w++)[ \t]*+=)",
    re.IGNORECASE,
)
_COMPANIONS = {
    "gres.conf": rb"Name|AutoDetect|File",
    "topology.conf": rb"SwitchName|BlockName",
    "cgroup.conf": rb"Cgroup(?:Plugin|Automount|Mountpoint)|Constrain\w++",
    "slurmdbd.conf": rb"DbdHost|StorageType",
    "acct_gather.conf": rb"Profile(?:HDF5|InfluxDB)\w++|EnergyIPMI\w++",
    "job_container.conf": rb"(?:Auto)?BasePath",
    "helpers.conf": rb"Helper",
    "mpi.conf": rb"PMIx\w++",
    "oci.conf": rb"RunTime(?:Query|Run|Kill)",
}
"""The other files in slurm.conf's folder, each with keys that slurm.conf does not have."""
_PLUGSTACK = re.compile(_GAP + rb"(?:(?:required|optional)[ \t]++\S+\.so\s|include \S*plugstack)")
_ONLY_SLURM_CONF = re.compile(rb"(?im)^[ \t]*+(?:ClusterName|PartitionName|Slurmctld\w*+)[ \t]*+=")
_OTHER_KEYS = """PriorityWeightAssoc PriorityParameters SchedulerTimeSlice
    PrioritySiteFactorPlugin PrioritySiteFactorParameters SchedulerPort SchedulerRootFilter
    SchedulerAuth SelectType SelectTypeParameters DefMemPerCPU DefMemPerNode DefMemPerGPU"""


def read_config(source: Source, errors: Complaints, warnings: Complaints) -> Config | None:
    """None if this is no such file."""
    opening = source.data[:_OPENING] + b"\n"
    if _PRINTED.match(opening):
        return read_scontrol(source)
    if name := _companion(opening):
        warnings.add(source.at(), f"is passed over: moorage needs nothing from Slurm's {name}.")
        return Config(source)
    if _BEGINS_AS_CONF.match(opening) and _KEY_OF_CONF.search(opening):
        config = read_conf(source, errors)
        _check_spelling(config.settings or Record(), warnings)
        return config
    refuse_other_printouts(source)
    return read_sacctmgr(source, errors)


def _companion(opening: bytes) -> str | None:
    """The usual name of the file, if it is one of those beside slurm.conf."""
    if _PLUGSTACK.match(opening):
        return "plugstack.conf"
    if not _BEGINS_AS_CONF.match(opening) or _ONLY_SLURM_CONF.search(opening):
        return None
    bare = re.sub(rb'#.*|"[^"\n]*"', b"", opening)
    if bare.lstrip().startswith(b"JobId="):  # A line of a jobcomp log has a Name too.
        return None
    patterns = ((name, rb"(?i)(?<!\S)(?:%b)=" % keys) for name, keys in _COMPANIONS.items())
    return next((name for name, pattern in patterns if re.search(pattern, bare)), None)


def _check_spelling(settings: Record, warnings: Complaints) -> None:
    """Slurm has hundreds of keys, so only those that look like the queue's can be judged."""
    known = (*KEYS, *_OTHER_KEYS.split())
    for key in settings.keys() - map(str.lower, known):
        if key.startswith(("prio", "sched", "select", "fair", "defmem")):
            cause = f"{quoted(settings[key].key)} is no setting that moorage knows."
            warnings.add(settings[key].origin, cause, suggestion(key, known))
