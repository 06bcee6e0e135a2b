"""`moorage score`."""

from moorage.cli import options
from moorage.cli.status import Status


def score(
    *files: options.HistoryFile,
    json: options.Json = False,
    report: options.Report = None,
    nodes: options.Nodes = None,
    columns: options.Columns = None,
    window: options.Window = None,
    patience: options.Patience = None,
    home: options.Home = None,
) -> Status:
    """Score a job log or a history as it was recorded; with no file, the server's."""
    from moorage.api import scoring
    from moorage.cli import io
    from moorage.cli.recorded import files_or_history

    outputs = io.Outputs(json, report)
    length, half = io.seconds("--window", window), io.seconds("--patience", patience)
    with files_or_history(files, home) as sources:
        workload = io.read(sources, outputs, nodes, columns=columns)
    outcome = scoring.score(workload, window=length, patience=half)
    outputs.deliver(outcome, io.title("Score", files), details=True)
    return Status.DONE
