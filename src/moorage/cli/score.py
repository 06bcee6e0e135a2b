"""The command `moorage score`."""

from moorage.cli import options
from moorage.cli.exit_status import Status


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
    until: options.Until = None,
) -> Status:
    """Score a job log or a history as it was recorded. With no file, score the server's."""
    from moorage.api import score as scoring
    from moorage.cli import inputs
    from moorage.cli.history_source import HistorySource
    from moorage.cli.outputs import Outputs, title_of

    outputs = Outputs(json, report)
    length, half = inputs.seconds("--window", window), inputs.seconds("--patience", patience)
    source = HistorySource(files, home, on, since, until)
    with source.paths() as paths:
        workload = source.dated(inputs.read(paths, outputs, nodes, columns=columns))
    first = source.since_for(workload)
    outcome = scoring.score(workload, window=length, patience=half, since=first, until=until)
    outputs.deliver(outcome, title_of("Score", ["the cluster"] if on else files), details=True)
    return Status.DONE
