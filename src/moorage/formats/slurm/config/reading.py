"""Tells Slurm's configuration from other files, and its kinds from each other."""

import re

from moorage.formats.complaints import Complaints, quoted, suggestion
from moorage.formats.slurm.config.conf import read_conf
from moorage.formats.slurm.config.printouts import read_sacctmgr, read_scontrol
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
_OTHER_KEYS = """PriorityWeightAssoc PriorityParameters SchedulerTimeSlice
    PrioritySiteFactorPlugin PrioritySiteFactorParameters SchedulerPort SchedulerRootFilter
    SchedulerAuth SelectType SelectTypeParameters DefMemPerCPU DefMemPerNode DefMemPerGPU"""


def read_config(source: Source, errors: Complaints, warnings: Complaints) -> Config | None:
    """None if this is no such file."""
    opening = source.data[:_OPENING] + b"\n"
    if _PRINTED.match(opening):
        return read_scontrol(source)
    if _BEGINS_AS_CONF.match(opening) and _KEY_OF_CONF.search(opening):
        config = read_conf(source, errors)
        _check_spelling(config.settings or Record(), warnings)
        return config
    return read_sacctmgr(source, errors)


def _check_spelling(settings: Record, warnings: Complaints) -> None:
    """Slurm has hundreds of keys, so only those that look like the queue's can be judged."""
    known = (*KEYS, *_OTHER_KEYS.split())
    for key in settings.keys() - map(str.lower, known):
        if key.startswith(("prio", "sched", "select", "fair", "defmem")):
            cause = f"{quoted(settings[key].key)} is no setting that moorage knows."
            warnings.add(settings[key].origin, cause, suggestion(key, known))
