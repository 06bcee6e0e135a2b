"""`moorage.plan`.

A long stream of one workflow: what a simulation reaches, and what nothing can beat.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter

from moorage.api import options
from moorage.cluster.ledger import Ledger
from moorage.loading.runtimes import with_earlier_runtimes
from moorage.local import users
from moorage.model.cluster import NODE, Cluster, Node
from moorage.model.errors import InputError
from moorage.model.explanation import Explanation
from moorage.model.outcome import Timings
from moorage.model.plan import Plan, Stream
from moorage.model.resources import Resources
from moorage.model.work import Workflow
from moorage.model.workload import PodRemarks, Workload
from moorage.placement.placers import PLACERS
from moorage.placement.problem import Layout, PlacementProblem, Solution
from moorage.planning.feasibility import FeasibilityCheck, rehearse, with_rings
from moorage.planning.moves import Answer, cautions_for, named_moves, solve
from moorage.planning.rolling_updates import with_rollouts
from moorage.scheduler.limits import within_limits
from moorage.search.budget import DEFAULT_STEPS, Budget
from moorage.spec import validation
from moorage.spec.flags import nodes_of_flag
from moorage.workflow.planners import plan_workflows
from moorage.workflow.problem import WorkflowProblem

_MOST_TASKS = 1_000_000
"""Over all copies."""


def check(workload: Workload, count: int) -> None:
    if len(workload.workflows) != 1:
        cause = f"A stream is of one workflow, and the files have {len(workload.workflows):,}."
        raise InputError.of(cause, "Give just the one that is repeated.")
    most = _MOST_TASKS // len(workload.workflows[0].tasks)
    if not 1 <= count <= most:
        remedy = f"Give from 1 to {most:,}: a stream has at most {_MOST_TASKS:,} tasks."
        raise InputError.of(f"The number of copies is {count:,}.", remedy)


def measure(problem: WorkflowProblem, count: int, planner: str, budget: Budget) -> Stream:
    """Both in the room that the services leave, with no other work."""
    from moorage.api.simulate import simulate
    from moorage.workflow.throughput import throughput_bound

    (workflow,) = problem.workflows
    cluster, alone = _what_is_left(problem, replace(workflow, submit=0.0, after=()))
    copies = tuple(replace(alone, name=f"{workflow.name}-{n}") for n in range(1, count + 1))
    steps = DEFAULT_STEPS if budget.steps is None else budget.steps
    stream = Workload(cluster=cluster, workflows=copies)
    took = float(simulate(stream, planner=planner, steps=steps, seed=budget.seed).history.end.max())
    bound = throughput_bound(workflow, problem.cluster, problem.free, budget, problem.closed)
    return Stream(count, count / took if took else None, bound if bound < math.inf else None)


def _what_is_left(problem: WorkflowProblem, workflow: Workflow) -> tuple[Cluster, Workflow]:
    """A closed node stays in the cluster, as routes may lead through it, but is barred to tasks."""
    cluster = problem.cluster
    assert problem.free is not None
    rooms = list(zip(cluster.nodes, problem.free.tolist(), strict=True))
    nodes = tuple(_shrunk(node, free, cluster) for node, free in rooms)
    closed = {cluster.nodes[node].name for node in problem.closed}
    usable = frozenset(node.name for node, free in rooms if free[0] >= 0) - closed
    if len(usable) < len(nodes):
        tasks = (
            replace(task, step=replace(task.step, nodes=usable & (task.step.nodes or usable)))
            for task in workflow.tasks
        )
        workflow = replace(workflow, tasks=tuple(tasks))
    return replace(cluster, nodes=nodes), workflow


def _shrunk(node: Node, free: list[int], cluster: Cluster) -> Node:
    cpu, memory, *further = (max(0, amount) for amount in free)
    others = tuple(each for each in zip(cluster.resources[2:], further, strict=True) if each[1])
    return replace(node, capacity=Resources(cpu, memory, others))


_EXPLAINING = 0.3
"""The part of the search's budget that explanations get on top of it."""
_FIRST_PART = 0.5
"""The part of the time that a search may take while one of another kind of work is to follow."""


def plan(
    workload: Workload,
    *,
    placer: str = "search",
    planner: str = "search",
    goal: str = "makespan",
    stream: int | None = None,
    max_moves: int | None = None,
    drain: str | None = None,
    shrink: bool = False,
    search_time: float = 10.0,
    steps: int | None = None,
    seed: int = 0,
) -> Plan:
    """Say where services would go, which jobs could never fit, and plan workflows and rings.

    Up to `max_moves` running containers may move: by default none, or any number if nodes are to
    be emptied, which `drain` (a host list or a set) and `shrink` (as many as can be) ask for.
    All workflows are planned together, to keep `goal` low. With `stream`, that many copies of
    the one workflow are simulated too, beside the bound on their throughput.
    The searches share `search_time` seconds or, if they are given, take `steps` each.
    """
    workload = users.with_own_name(with_earlier_runtimes(workload))
    validation.refuse_log(workload, "plan")
    if workload.pods is None:
        validation.refuse_empty(workload, "plan")
    options.check_placer(placer)
    planner, ring_planner = options.planners_of(planner)
    objective = options.objective_of(goal)
    if stream is not None:
        check(workload, stream)
    budget = replace(options.budget_of(search_time, steps, seed), prove=True)
    cluster = validation.cluster_of(workload)
    allowed, over_limits = within_limits(workload.services, cluster, workload.policy)
    problem = _problem(replace(workload, services=allowed), cluster, max_moves, drain, shrink)
    share = _part(budget, followed=bool(workload.workflows or workload.rings))
    began = perf_counter()
    pods = workload.pods or PodRemarks({}, {}, ())
    unknown = (*pods.unsupported, *pods.uncounted)
    answer = solve(problem, PLACERS[placer], share, held=pods.refused, unknown=unknown)
    seconds = perf_counter() - began if workload.services else 0.0
    reasons = _reasons(answer.problem, answer.partial, budget, thorough=placer in ("search", "ilp"))
    reasons = _with_preemptions(reasons, problem, answer.solution)
    rehearsal = rehearse(workload, cluster, answer.solution.placement, problem.closed, objective)
    placed = _placed(problem, answer, reasons, rehearsal, Timings(workload.read_seconds, seconds))
    if over_limits:
        unplaced = {**over_limits, **placed.unplaced}
        placed = replace(placed, services=workload.services, unplaced=unplaced)
    misfits = tuple(ring.name for ring in workload.rings if ring.name in rehearsal.misfits)
    placed = replace(placed, misfit_rings=misfits)
    if workload.pods:
        remarked = _with_remarks(placed, pods)
        placed = with_rollouts(remarked, workload)
        placed = placed if placed.unplaced == remarked.unplaced else replace(placed, removable=())
    rest = replace(budget, seconds=search_time - min(seconds, share.seconds))
    if flows := rehearsal.problem:
        share = _part(rest, followed=bool(rehearsal.rings))
        placed = _with_workflows(placed, flows, planner, share)
        spent = min(placed.timings.solve - seconds, share.seconds)
        rest = replace(rest, seconds=rest.seconds - spent)
        if stream is not None:
            placed = replace(placed, stream=measure(flows, stream, planner, budget))
    return with_rings(placed, rehearsal.rings, ring_planner, rest) if rehearsal.rings else placed


def _part(budget: Budget, *, followed: bool) -> Budget:
    return replace(budget, seconds=budget.seconds * _FIRST_PART) if followed else budget


def _with_remarks(placed: Plan, pods: PodRemarks) -> Plan:
    notes = (*placed.notes, *pods.notes, *cautions_for(placed.moves, pods.cautions))
    unplaced = {**placed.unplaced, **pods.refused}
    return replace(placed, unplaced=unplaced, uncounted=pods.uncounted, notes=notes, of_pods=True)


def _with_workflows(placed: Plan, problem: WorkflowProblem, planner: str, budget: Budget) -> Plan:
    schedule = plan_workflows(problem, planner, budget)
    return replace(
        placed,
        schedule=schedule,
        graphs={workflow.name: workflow for workflow in problem.workflows},
        timings=replace(placed.timings, solve=placed.timings.solve + schedule.seconds),
    )


def _placed(
    problem: PlacementProblem,
    answer: Answer,
    reasons: Mapping[str, Explanation],
    rehearsal: FeasibilityCheck,
    timings: Timings,
) -> Plan:
    cluster, solution = problem.ledger.cluster, answer.solution
    names = [node.name for node in cluster.nodes]
    return Plan(
        cluster=cluster,
        services=tuple(problem.services),
        placement={name: cluster.named(layout) for name, layout in solution.placement.items()},
        unplaced={**{name: str(reason) for name, reason in reasons.items()}, **rehearsal.misfits},
        nodes_used=solution.nodes_used,
        nodes_bound=solution.nodes_bound,
        violations=solution.violations,
        reasons=reasons,
        objectives=solution.objectives,
        proved=solution.proved,
        gap=solution.gap,
        faults=solution.faults,
        moves=tuple(named_moves(problem, solution.moves)),
        removable=tuple(names[node] for node in solution.removable),
        drained=tuple(names[node] for node in sorted(answer.drained)),
        undrained={names[node]: why for node, why in solution.undrained.items()},
        worst_share={n: _worst_shares(layout, cluster) for n, layout in solution.placement.items()},
        notes=(*answer.notes, *rehearsal.notes),
        timings=timings,
    )


def _problem(
    workload: Workload, cluster: Cluster, max_moves: int | None, drain: str | None, shrink: bool
) -> PlacementProblem:
    if max_moves is not None and max_moves < 0:
        raise InputError.of(f"The number of moves is {max_moves}.", "Give 0 or more.")
    if max_moves is None and drain is None and not shrink:
        max_moves = 0
    closed = frozenset(() if drain is None else nodes_of_flag("--drain", drain, cluster))
    return PlacementProblem(
        Ledger(cluster),
        tuple(s.draining(closed) for s in workload.services) if closed else workload.services,
        workload.constraints,
        workload.policy.objectives,
        max_moves=max_moves,
        closed=frozenset(cluster.index[name] for name in closed),
        shrink=shrink,
        # A live cluster nearly always has some skewed spread, and a drain is not meant to evict
        # pods elsewhere for that.
        repairs=not (closed and workload.pods),
    )


def _reasons(
    problem: PlacementProblem, solution: Solution, budget: Budget, *, thorough: bool
) -> Mapping[str, Explanation]:
    brief = {name: Explanation(why, examined=False) for name, why in solution.unplaced.items()}
    if not (thorough and brief):
        return brief
    from moorage.placement.explain.explain import explain

    # No change to a service helps it while one that it comes after is left out.
    absent = brief.keys() - solution.placement.keys()
    own = tuple(s for s in problem.services if s.name not in absent or absent.isdisjoint(s.after))
    unplaced = {s.name: solution.unplaced[s.name] for s in own if s.name in brief}
    steps = budget.steps and round(budget.steps * _EXPLAINING)
    part = replace(budget, seconds=budget.seconds * _EXPLAINING, steps=steps)
    return {
        **brief,
        **explain(replace(problem, services=own), replace(solution, unplaced=unplaced), part),
    }


def _with_preemptions(
    reasons: Mapping[str, Explanation], problem: PlacementProblem, solution: Solution
) -> Mapping[str, Explanation]:
    """Says where kube-scheduler would make room. Like pods are asked about once."""
    if not (preempting := [s for s in problem.services if s.preempts and s.name in reasons]):
        return reasons
    from moorage.placement.explain.explain import Preemptions, alike

    preemptions, told = Preemptions(problem, solution.placement), dict(reasons)
    for group in alike(preempting):
        nodes = preemptions.nodes_for(group[0])
        told |= {s.name: replace(reasons[s.name], preempts_on=nodes) for s in group}
    return told


def _worst_shares(layout: Layout, cluster: Cluster) -> dict[str, float]:
    nodes = [node for each in layout.values() for node in each]
    shares = {}
    for group in (NODE, *cluster.domains):
        sets_of = cluster.scopes[group].sets_of
        held = Counter(index for node in nodes for index in sets_of[node])
        shares[group] = max(held.values(), default=0) / len(nodes)
    return shares
