"""The plan for a submission, beside the services that run, and its forecast."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from moorage.model.schedule import Objective
from moorage.model.work import Job, Service, Workflow
from moorage.model.workload import Workload
from moorage.scheduler.naming import owned
from moorage.server.admission import drafted
from moorage.server.allowances import check_limits
from moorage.server.core import Core
from moorage.server.forecast import Moment, forecast
from moorage.server.items import Item
from moorage.server.solving import Searches
from moorage.server.submission import Submission
from moorage.server.view import Json

_WIDTH = 100


def rehearsal(core: Core, submission: Submission, searches: Searches) -> Callable[[], Json]:
    """Refuses what a submission would. The errand that it gives does the search."""
    items = drafted(core, submission)
    check_limits(core, submission.caller, items)
    names = {work.name for work in submission.work}
    own = {item.name for item in core.roster.services.values() if item.uid == submission.caller.uid}
    own |= {work.name for work in submission.work if isinstance(work, Service)}
    work = [
        replace(owned(each, own), after=tuple(name for name in each.after if name in names))
        for each in submission.work
    ]
    policy = core.policies.policy
    workload = Workload(
        cluster=core.site.cluster,
        constraints=core.site.files.constraints,
        policy=replace(policy, scoring=type(policy.scoring)()),  # The site's code stays here.
        services=(
            *_standing(core, {item.id for item in items}),
            *(each for each in work if isinstance(each, Service)),
        ),
        jobs=tuple(each for each in work if isinstance(each, Job)),
        workflows=tuple(each for each in work if isinstance(each, Workflow)),
    )
    moment = Moment(core.store.path, core.store.next_id("work"), core.drained, core.engine.now())
    return partial(_rehearse, workload, items, moment, searches, core.site.objective)


def _rehearse(
    workload: Workload, items: list[Item], moment: Moment, searches: Searches, objective: Objective
) -> Json:
    planned = _plan(workload, ",".join(sorted(moment.drained)) or None, searches, objective)
    if all(item.kind == "job" for item in items):
        planned["text"] = ""  # It would only say what fits, and the forecast says more.
    return planned | {"forecast": forecast(items, moment, workload, objective)}


def _standing(core: Core, replaced: set[int]) -> Iterator[Service]:
    """With just the replicas that run."""
    for item in core.roster.services.values():
        nodes: dict[str, list[str]] = defaultdict(list)
        for record in core.roster.running_of(item.id):
            nodes[record.attempt.name.split("/")[-2]] += record.attempt.member_nodes
        assert isinstance(item.work, Service)
        known = {c: [n for n in each if n in core.site.cluster.index] for c, each in nodes.items()}
        containers = tuple(
            replace(each, count=len(here), running_on=tuple(here), process=None)
            for each in item.work.containers
            if (here := known.get(each.name))
        )
        if containers and item.id not in replaced:
            yield replace(item.work, containers=containers, after=())


def _plan(workload: Workload, drained: str | None, searches: Searches, objective: str) -> Json:
    from rich.console import Console

    from moorage.api.planning import plan
    from moorage.report.plan.terminal import show_plan

    planned = plan(
        workload,
        placer=searches.placer,
        planner=searches.planner,
        goal=objective,
        drain=drained,
        max_moves=0,
        search_time=searches.budget.seconds,
        steps=searches.budget.steps,
        seed=searches.budget.seed,
    )
    planned = replace(planned, removable=(), drained=(), undrained={})  # Nobody has asked that.
    text = io.StringIO()
    show_plan(planned, Console(file=text, width=_WIDTH, color_system=None))
    return {"plan": planned.to_dict(), "text": text.getvalue()}
