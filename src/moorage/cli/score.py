"""`moorage score`."""

from moorage.cli import options
from moorage.cli.status import Status


def score(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    nodes: options.Nodes = None,
) -> Status:
    """Score a job log or a history as it was recorded."""
    from moorage.api import scoring
    from moorage.cli import io

    outputs = io.Outputs(json, report)
    outcome = scoring.score(io.read(files, outputs, nodes))
    outputs.deliver(outcome, io.title("Score", files), details=True)
    return Status.DONE
