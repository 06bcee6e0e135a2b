"""`--on slurm` for the commands that look at a whole cluster: `score`, `advise` and `serve`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from moorage.cli import io
from moorage.cli.outputs import Outputs
from moorage.cli.status import tell
from moorage.engines.slurm.commands import NoAccountingError, SlurmError, require
from moorage.engines.slurm.site.proposal import checked_diff
from moorage.engines.slurm.site.survey import Survey
from moorage.formats.loading import load
from moorage.model.advice import Advice
from moorage.model.errors import InputError
from moorage.model.presets import with_preset
from moorage.model.wording import duration
from moorage.model.workload import Workload

_SLACK = 60
"""Seconds. sacct counts back from when it is called, which is after the period was fixed."""


@contextmanager
def fetched(
    files: Sequence[str], earliest: float, latest: float, *, to_replay: bool
) -> Iterator[tuple[Survey, list[str]]]:
    """Files with the cluster's history and settings, and then the user's own.

    The history is from `earliest` to `latest`, both in seconds ago.
    """
    require("scontrol", "sacct", *(["sacctmgr", "sinfo"] if to_replay else []))
    with TemporaryDirectory(prefix="moorage-") as name:
        folder = Path(name)
        with io.busy("Asking Slurm"):
            survey = Survey.take()
            if not (history := survey.history(folder, earliest + _SLACK, latest)):
                when = f"for the last {duration(earliest)}"
                when = f"from {duration(earliest)} to {duration(latest)} ago" if latest else when
                cause = f"Slurm has no job on record {when}."
                raise InputError.of(cause, "Give --since a longer time.")
            paths = [history, *survey.site(folder), *(survey.shares(folder) if to_replay else ())]
        if to_replay and survey.conf:
            # What runs overrules it. But only the file has the weights that priority/basic ignores.
            paths.insert(0, str(survey.conf))
        yield survey, [*paths, *files]


def with_diff(advice: Advice, survey: Survey) -> Advice:
    """If there can be no diff, the advice still has its lines."""
    if not (advice.changes and advice.in_slurm_conf):
        return advice
    if survey.conf is None:
        tell("warning: There is no diff, as slurm.conf cannot be read here. Set SLURM_CONF to it.")
        return advice
    lines = [edit.new for edit in advice.changes if edit.new]
    try:
        return replace(advice, diff=checked_diff(survey.conf, survey.name, lines))
    except (SlurmError, InputError, OSError) as error:
        tell(f"warning: There is no diff, and Slurm has not passed the lines. {error}")
        return advice


def to_serve(files: Sequence[str], preset: str | None) -> tuple[Survey, Workload, Workload]:
    """The site as Slurm has it, and the same with the operator's files and preset laid over it."""
    require("scontrol", "squeue", "sinfo")
    survey = Survey.take()
    with TemporaryDirectory(prefix="moorage-") as name:
        paths = survey.site(Path(name))
        try:
            paths += survey.shares(Path(name)) if survey.has_accounting else []
        except NoAccountingError as error:
            tell(f"warning: Every user has one share until the next start, since {error}")
        site = load(paths)
        wanted = io.read([*paths, *files], Outputs(), None, preset)
    if preset is None and wanted.policy.queue == site.policy.queue:
        wanted = replace(wanted, policy=with_preset(wanted.policy, "efficiency"))
    return survey, site, wanted
