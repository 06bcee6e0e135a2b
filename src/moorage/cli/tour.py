"""`moorage tour`."""

from pathlib import Path

from moorage.cli import options
from moorage.cli.run import run
from moorage.cli.status import Status, tell

_TOUR = Path(__file__).parent.parent / "examples" / "tour.yaml"


def tour(*, json: options.Json = False, report: options.Report = Path("tour.html")) -> Status:
    """Run a small workload of services, jobs and a workflow, and write its report."""
    tell(f"Running {_TOUR}, which is worth a read.")
    return run(str(_TOUR), json=json, report=report)
