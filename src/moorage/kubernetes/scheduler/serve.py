"""`serve --on kubernetes`: stands for election, and schedules whenever it leads."""

import signal
import threading
from contextlib import closing

from moorage.kubernetes.client import Api, find_credentials
from moorage.kubernetes.scheduler.leader_election import Election
from moorage.kubernetes.scheduler.loop import SchedulerLoop
from moorage.kubernetes.scheduler.metrics import Metrics, endpoints
from moorage.kubernetes.scheduler.settings import Settings
from moorage.kubernetes.scheduler.writes import Writes

_STANDING_BY = 0.1


def serve(context: str | None, listen: str, settings: Settings) -> None:
    """Until SIGTERM or Ctrl-C. A gang that is being bound is finished first."""
    api, stop = Api(find_credentials(context)), threading.Event()
    endings = signal.SIGTERM, signal.SIGINT
    handlers = {number: signal.signal(number, lambda *_: stop.set()) for number in endings}
    try:
        serve_until(stop, api, listen, settings)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def serve_until(stop: threading.Event, api: Api, listen: str, settings: Settings) -> None:
    """Raises if the cluster is out of reach at the start. Later, it waits for it to return."""
    metrics = Metrics(settings.budget.seconds)
    with closing(api), endpoints(listen, metrics) as url:
        api.request("GET", "/api/v1/nodes", query={"limit": 1})
        settings.say(f"Connected to {api.server}. Health and metrics are at {url}.")
        if settings.dry_run:
            settings.say("This is a dry run: nothing in the cluster is changed.")
            SchedulerLoop(api, None, metrics, settings).run(lambda: True, stop)
            return
        with Election(api, settings) as election:
            while not stop.is_set():
                if term := election.term():
                    _lead(term, election, api, metrics, settings, stop)
                metrics.stand_by()
                stop.wait(_STANDING_BY)


def _lead(
    term: int,
    election: Election,
    api: Api,
    metrics: Metrics,
    settings: Settings,
    stop: threading.Event,
) -> None:
    def leads() -> bool:
        return election.term() == term

    SchedulerLoop(api, Writes(api, election.identity, leads), metrics, settings).run(leads, stop)
