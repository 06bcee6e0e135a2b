"""A call of sbatch. What users wrote travels in arguments and variables, never in the script.

The variables are sbatch's own environment, which every release hands to the job and no other user
can read. `--export-file` is missing from Slurm 23.11, and 26.05 ignores it without `--export`.
"""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from moorage.engines.slurm.commands import SlurmError, call
from moorage.engines.slurm.run.job import Job
from moorage.engines.variables import DEFAULT_VARIABLES, inheritable, variables_of
from moorage.model.attempt import Attempt
from moorage.model.policy import DEFAULT_LOG_LIMIT
from moorage.model.resources import GPU, MIB, MILLI, Resources, in_bytes

_SCRIPT = Path(__file__).with_name("job.sh")
# If moorage itself runs in a job, these describe that one, and would mislead srun.
_OF_ANOTHER_JOB = ("SLURM_", "SLURMD_", "SRUN_", "SBATCH_")
_OF_THE_SITE = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_JWKS", "SLURM_SACK_KEY")
"""sbatch needs these to find the controller, and to say who the user is."""
_SET_BY_THE_SCRIPT = re.compile(
    r"(?!(E?UID|PPID|BASHOPTS|SHELLOPTS|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK)$)"
    r"[A-Za-z_][A-Za-z0-9_]*"
)
"""The work's own variables are kept from sbatch, on which PATH or SBATCH_QOS would act.

The exceptions are those that bash cannot set, and those in which Slurm names the job's GPUs.
"""


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a request needs besides its attempts. The mappings go by the name in Slurm."""

    partition: str = ""
    """For services."""
    array_size: int = 0
    counts_memory: bool = True
    log_limit: int = DEFAULT_LOG_LIMIT
    nice: Mapping[str, int] = field(default_factory=dict)
    excluded: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    parts: Mapping[int | None, Job]
    """By their index in Slurm's array, or one without."""
    token: str
    """The job's comment, by which it is found if sbatch's answer is lost."""

    @property
    def first(self) -> Job:
        return next(iter(self.parts.values()))

    def submit(self, terms: Terms, give_up: Callable[[str], bool]) -> str:
        """Return Slurm's id. sbatch is ended once `give_up` is true of what it has said."""
        options = ["--parsable", "--no-requeue", "--output=/dev/null", "--export=ALL"]
        options += self._options(terms)
        env = self._variables(terms)
        printed = call("sbatch", *options, str(_SCRIPT), env=env, give_up=give_up)
        # A site's wrapper may print first, and the cluster's name may follow.
        job = printed.strip().rpartition("\n")[2].partition(";")[0]
        if not job.isdecimal():
            raise SlurmError(f"Slurm's sbatch gave no id: {printed}", printed.strip())
        return job

    def _options(self, terms: Terms) -> Iterator[str]:
        job, attempt = self.first, self.first.attempt
        assert attempt.process
        options = {
            "job-name": job.name,
            "comment": self.token,
            "chdir": attempt.process.workdir.absolute(),
            "array": ",".join(str(index) for index in self.parts if index is not None),
            "partition": attempt.partition or terms.partition,
            "account": attempt.account,
            "qos": attempt.qos,
            "reservation": os.environ.get("SBATCH_RESERVATION"),
            "wckey": os.environ.get("SBATCH_WCKEY"),
            "time": math.ceil((attempt.time_limit or 0) / 60),
            "nice": terms.nice.get(job.name),
            "nodelist": ",".join(node for node, _ in attempt.shares),
            "exclude": ",".join(terms.excluded.get(job.name, ())),
            **_resources(attempt, terms),
        }
        return (f"--{name}={value}" for name, value in options.items() if value)

    def _variables(self, terms: Terms) -> dict[str, str]:
        job, attempt = self.first, self.first.attempt
        process = attempt.process
        assert process
        inherited = {
            name: value
            for name, value in inheritable(os.environ).items()
            if name in _OF_THE_SITE or not name.startswith(_OF_ANOTHER_JOB)
        }
        own = inheritable(dict(process.env))
        later = [f"{name}={own.pop(name)}" for name in filter(_SET_BY_THE_SCRIPT.fullmatch, [*own])]
        ours = {
            "NAME": job.name,
            "LOGS": job.files.logs.parent,
            "JOB_NOTES": job.files.notes.parent,
            "JOB_FOLDER": process.workdir.absolute(),
            "JOB_PATH": os.environ.get("PATH", os.defpath),
            "JOB_LOG_LIMIT": terms.log_limit,
            "JOB_GATE": gate_of(job) if job.is_replica else "",
            "JOB_ARRAY": "yes" if job.name != attempt.name else "",
            **({"COUNT": attempt.count} if attempt.count > 1 else {}),
            **{f"WORD_{place}": word for place, word in enumerate(process.command)},
            **{f"READY_{place}": word for place, word in enumerate(process.ready or ())},
            **{f"SET_{place}": setting for place, setting in enumerate(later)},
            **{f"PART_{index or 0}": _part(each) for index, each in self.parts.items()},
        }
        own |= variables_of(replace(attempt, index=None), ())
        own |= {f"MOORAGE_{name}": str(value) for name, value in ours.items()}
        return DEFAULT_VARIABLES | inherited | own


def gate_of(replica: Job) -> Path:
    """No replica of a service runs its command before this file is there."""
    return replica.files.notes.with_name(f"service-{replica.attempt.work_id}.go")


def _part(job: Job) -> str:
    index = "" if job.attempt.index is None else job.attempt.index
    return f"{job.attempt.work_id} {job.files.logs.name} {index}"


def rounded(request: Resources, threads: int = 1) -> Resources:
    """Up to what Slurm gives out: whole megabytes and GRES, and cores of so many threads."""

    def up(amount: int, unit: int) -> int:
        return -(-amount // unit) * unit

    others = ((name, n if in_bytes(name) else up(n, MILLI)) for name, n in request.others)
    return Resources(up(request.cpu or 1, threads * MILLI), up(request.memory, MIB), tuple(others))


def _resources(attempt: Attempt, terms: Terms) -> dict[str, object]:
    """Slurm counts memory and GRES by the node, unless told otherwise."""
    request = rounded(attempt.request)
    cores = request.cpu // MILLI
    megabytes = request.memory // MIB if terms.counts_memory else 0
    gres = {name: math.ceil(amount / MILLI) for name, amount in request.others}
    options: dict[str, object] = {"ntasks": attempt.count, "cpus-per-task": cores}
    if attempt.count == 1:
        options |= {"nodes": 1, "mem": megabytes}
    elif gres.keys() <= {GPU}:
        options |= {"mem-per-cpu": math.ceil(megabytes / cores), "gpus-per-task": gres.pop(GPU, 0)}
    else:
        options |= {"nodes": attempt.count, "ntasks-per-node": 1, "mem": megabytes}
    return options | {"gres": ",".join(f"{name}:{count}" for name, count in gres.items())}
