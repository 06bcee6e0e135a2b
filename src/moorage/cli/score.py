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
    on: options.HistoryOn = None,
    since: options.Since = None,
) -> Status:
    """Score a job log or a history as it was recorded; with no file, the server's."""
    from moorage.api import scoring
    from moorage.cli import io
    from moorage.cli.outputs import Outputs, title_of
    from moorage.cli.recorded import Recorded

    outputs = Outputs(json, report)
    length, half = io.seconds("--window", window), io.seconds("--patience", patience)
    with Recorded(files, home, on, since).sources() as sources:
        workload = io.read(sources, outputs, nodes, columns=columns)
    outcome = scoring.score(workload, window=length, patience=half)
    outputs.deliver(outcome, title_of("Score", ["the cluster"] if on else files), details=True)
    return Status.DONE
