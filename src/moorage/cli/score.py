"""`moorage score`."""

from moorage.cli import options
from moorage.cli.status import Status


def score(
    *files: options.File,
    json: options.Json = False,
    report: options.Report = None,
    nodes: options.Nodes = None,
    columns: options.Columns = None,
    window: options.Window = None,
    patience: options.Patience = None,
) -> Status:
    """Score a job log or a history as it was recorded."""
    from moorage.api import scoring
    from moorage.cli import io

    outputs = io.Outputs(json, report)
    length, half = io.seconds("--window", window), io.seconds("--patience", patience)
    workload = io.read(files, outputs, nodes, columns=columns)
    outcome = scoring.score(workload, window=length, patience=half)
    outputs.deliver(outcome, io.title("Score", files), details=True)
    return Status.DONE
