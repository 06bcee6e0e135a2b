"""What a plan comes to, in words. The terminal and the page show the same summary."""

from collections.abc import Iterable, Iterator
from itertools import islice

from moorage.model.plan import Plan, Stream
from moorage.model.schedule import Schedule
from moorage.model.wording import data_size, duration, number, plural
from moorage.report.plan import phrases, rings
from moorage.report.summary import Figure, Problem, Summary, Tone, broken_rules, cluster_size
from moorage.report.text import node_list, percent

_MOST_GROUPS = 3


def of_plan(plan: Plan) -> Summary:
    services = {service.name for service in plan.services}
    fates = ("Pending", "Pending") if plan.of_pods else ("cannot fit", "left out")
    problems = tuple(Problem(node, "not drained", why) for node, why in plan.undrained.items())
    problems += tuple(Problem(n, fates[n in services], why) for n, why in plan.unplaced.items())
    problems += tuple(Problem(name, "not counted", why) for name, why in plan.uncounted.items())
    problems += broken_rules(plan.faults)
    tone: Tone = "bad" if problems else "good"
    figures = (
        *_placement_figures(plan),
        *_workflow_figures(plan),
        *_ring_figures(plan),
        *_search_time(plan),
    )
    return Summary(
        _plan_verdict(plan), tone, cluster_size(plan.cluster), figures, problems, plan.notes
    )


def _plan_verdict(plan: Plan) -> str:
    placed, asked = len(plan.placement.keys() - plan.unplaced.keys()), len(plan.services)
    never = len(
        plan.unplaced.keys() - {service.name for service in plan.services} - {*plan.misfit_rings}
    )
    sentences = []
    if plan.undrained:
        sentences.append(f"Found no way to empty {node_list(plan.undrained.keys())}.")
    elif plan.drained:
        sentences.append(f"{node_list(plan.drained)} can be taken out.")
    if plan.of_pods:
        return " ".join([*sentences, _pod_verdict(plan)])
    if placed < asked:
        sentences.append(f"Placed {number(placed)} of {plural(asked, 'service')}.")
    elif asked:
        every = ("all " if asked > 2 else "") + plural(asked, "service")
        sentences.append(f"Placed {every} on {plural(plan.nodes_used, 'node')}.")
    if never:
        work = "job or task" if never == 1 else "jobs or tasks"
        sentences.append(f"{number(never)} {work} can never run.")
    elif plan.workflows:
        end = duration(max(each.release + each.makespan for each in plan.workflows.values()))
        sentences.append(f"Planned {plural(len(plan.workflows), 'workflow')}, to end at {end}.")
    if plan.misfit_rings:
        sentences.append(f"{plural(len(plan.misfit_rings), 'ring')} can never run.")
    elif plan.rings:
        sentences.append(rings.verdict(plan.rings))
    return " ".join(sentences) or "All work fits on the cluster."


def _pod_verdict(plan: Plan) -> str:
    new = (s for s in plan.services if s.name in plan.placement and not s.runs_today)
    count = sum(service.size for service in new)
    placed = plural(count, "waiting pod")
    preempting = {name: None for name, reason in plan.reasons.items() if reason.preempts_on}
    fates = (
        ([name for name in plan.unplaced if name not in preempting], "would stay Pending"),
        (list(preempting), "would have to preempt"),
        (list(plan.uncounted), "may make pods that are not counted"),
    )
    if sentences := [f"{_first_of(names)} {fate}." for names, fate in fates if names]:
        return f"Placed {placed}. " * bool(count) + " ".join(sentences)
    return f"Placed {placed}, and none is left." if count else "No pod waits."


def _first_of(names: Iterable[str]) -> str:
    first, *others = names
    return f"{first} and {number(len(others))} more" if others else first


def _placement_figures(plan: Plan) -> Iterator[Figure]:
    if not plan.placement:
        return
    containers = sum(len(nodes) for entry in plan.placement.values() for nodes in entry.values())
    fewest = plan.nodes_used <= plan.nodes_bound
    yield Figure(
        "Nodes used",
        f"{number(plan.nodes_used)} of {number(len(plan.cluster.nodes))}",
        "the fewest possible" if fewest else f"at least {number(plan.nodes_bound)} are needed",
    )
    if plan.of_pods:
        yield Figure("Pods", number(containers))
    else:
        yield Figure(
            "Containers", number(containers), f"of {plural(len(plan.placement), 'service')}"
        )
    broken = "of soft constraints" if plan.violations or plan.faults else "every constraint holds"
    yield Figure("Violations", number(plan.violations), broken)
    if any(service.runs_today for service in plan.services):
        yield Figure("Moves", number(len(plan.moves)))
        yield Figure("Removable nodes", number(len(plan.removable)), node_list(plan.removable))
    yield from _exposure(plan)


def _workflow_figures(plan: Plan) -> Iterator[Figure]:
    if plan.schedule:
        yield _value(plan.schedule)
    transfers = [transfer for each in plan.workflows.values() for transfer in each.transfers]
    if transfers:
        sent = data_size(sum(transfer.size for transfer in transfers))
        yield Figure("Data sent", sent, f"in {plural(len(transfers), 'transfer')}")
    if len(plan.workflows) == 1:
        (only,) = plan.workflows.values()
        if only.uncontended is not None and phrases.gap(only.makespan, only.uncontended):
            lost = duration(only.makespan - only.uncontended)
            yield Figure("Lost to contention", lost, "against an ideal network")
    if plan.stream:
        yield _throughput(plan.stream)


def _value(schedule: Schedule) -> Figure:
    worded = phrases.wording_of(schedule.objective)
    note = phrases.above_bound(schedule.value, schedule.bound, worded)
    return Figure(phrases.OBJECTIVES[schedule.objective], worded(schedule.value), note)


def _ring_figures(plan: Plan) -> Iterator[Figure]:
    if len(plan.rings) == 1:
        (only,) = plan.rings.values()
        yield from rings.figures(only, len(plan.cluster.nodes))


def _throughput(stream: Stream) -> Figure:
    label = f"Stream of {number(stream.count)}"
    if stream.reached is None:
        return Figure(label, "no limit", "the workflow takes no time")
    if stream.bound is None:
        return Figure(label, phrases.rate(stream.reached), "no resource limits a longer one")
    bound = phrases.rate(stream.bound, by=stream.reached)
    note = f"{percent(stream.reached / stream.bound)} of the bound of {bound}"
    return Figure(label, phrases.rate(stream.reached), note)


def _search_time(plan: Plan) -> Iterator[Figure]:
    if plan.placement or plan.schedule or plan.rings:
        verdict = optimality(plan) if plan.placement else ""
        note = f"placement {verdict}" if verdict and (plan.schedule or plan.rings) else verdict
        yield Figure("Search time", duration(plan.timings.solve), note)


def optimality(plan: Plan) -> str:
    if plan.proved:
        return "proved optimal"
    return "" if plan.gap is None else f"within {percent(plan.gap)} of the best"


def _exposure(plan: Plan) -> Iterator[Figure]:
    """For each group, the service that would lose most with one set. A lone container loses all."""
    several = [s.name for s in plan.services if s.size > 1]
    shares = [(name, plan.worst_share[name]) for name in several if name in plan.worst_share]
    for group in islice(plan.cluster.domains, _MOST_GROUPS) if shares else ():
        name, worst = max(shares, key=lambda each: each[1][group])
        yield Figure(f"Most in one {group.rpartition('/')[2]}", percent(worst[group]), f"of {name}")
