"""What a plan comes to, in words. The terminal and the page show the same summary."""

from collections.abc import Iterator
from itertools import islice

from moorage.model.plan import Plan
from moorage.model.schedule import WorkflowPlan
from moorage.model.wording import duration, number, plural
from moorage.report.summary import Figure, Problem, Summary, Tone, broken_rules, cluster_size
from moorage.report.text import node_list, percent

_MOST_GROUPS = 3


def of_plan(plan: Plan) -> Summary:
    services = {service.name for service in plan.services}
    problems = tuple(
        Problem(name, "left out" if name in services else "cannot fit", reason)
        for name, reason in plan.unplaced.items()
    )
    problems += tuple(Problem(node, "not drained", why) for node, why in plan.undrained.items())
    problems += broken_rules(plan.faults)
    tone: Tone = "bad" if problems else "good"
    figures = tuple(_plan_figures(plan))
    return Summary(
        _plan_verdict(plan), tone, cluster_size(plan.cluster), figures, problems, plan.notes
    )


def against_bound(workflow: WorkflowPlan) -> str:
    if workflow.makespan <= workflow.bound * (1 + 1e-9):
        return "the shortest possible"
    return f"no schedule is shorter than {duration(workflow.bound)}"


def _plan_verdict(plan: Plan) -> str:
    placed, asked = len(plan.placement.keys() - plan.unplaced.keys()), len(plan.services)
    never = len(plan.unplaced.keys() - {service.name for service in plan.services})
    sentences = []
    if plan.undrained:
        sentences.append(f"Found no way to empty {node_list(plan.undrained.keys())}.")
    elif plan.drained:
        sentences.append(f"{node_list(plan.drained)} can be taken out.")
    if placed < asked:
        sentences.append(f"Placed {number(placed)} of {plural(asked, 'service')}.")
    elif asked:
        every = ("all " if asked > 2 else "") + plural(asked, "service")
        sentences.append(f"Placed {every} on {plural(plan.nodes_used, 'node')}.")
    if never:
        work = "job or task" if never == 1 else "jobs or tasks"
        sentences.append(f"{number(never)} {work} can never run.")
    elif plan.workflows:
        sentences.append(f"Planned {plural(len(plan.workflows), 'workflow')}.")
    return " ".join(sentences) or "All work fits on the cluster."


def _plan_figures(plan: Plan) -> Iterator[Figure]:
    if not plan.placement:
        return
    containers = sum(len(nodes) for entry in plan.placement.values() for nodes in entry.values())
    fewest = plan.nodes_used <= plan.nodes_bound
    yield Figure(
        "Nodes used",
        f"{number(plan.nodes_used)} of {number(len(plan.cluster.nodes))}",
        "the fewest possible" if fewest else f"at least {number(plan.nodes_bound)} are needed",
    )
    yield Figure("Containers", number(containers), f"of {plural(len(plan.placement), 'service')}")
    broken = "of soft constraints" if plan.violations or plan.faults else "every constraint holds"
    yield Figure("Violations", number(plan.violations), broken)
    if any(service.runs_today for service in plan.services):
        yield Figure("Moves", number(len(plan.moves)))
        yield Figure("Removable nodes", number(len(plan.removable)), node_list(plan.removable))
    yield from _exposure(plan)
    yield Figure("Search time", duration(plan.timings.solve), optimality(plan))


def optimality(plan: Plan) -> str:
    if plan.proved:
        return "proved optimal"
    return "" if plan.gap is None else f"within {percent(plan.gap)} of the best"


def _exposure(plan: Plan) -> Iterator[Figure]:
    """For each group, the service that would lose most with one set. A lone container loses all."""
    several = [s.name for s in plan.services if sum(c.count for c in s.containers) > 1]
    shares = [(name, plan.worst_share[name]) for name in several if name in plan.worst_share]
    for group in islice(plan.cluster.groups, _MOST_GROUPS) if shares else ():
        name, worst = max(shares, key=lambda each: each[1][group])
        yield Figure(f"Most in one {group}", percent(worst[group]), f"of {name}")
