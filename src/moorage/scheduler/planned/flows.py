"""What is known of a planned workflow and its tasks while they run."""

from dataclasses import dataclass, field

from moorage.model.promise import Promise
from moorage.model.schedule import Slot, Transfer, WorkflowPlan
from moorage.model.work import Task, Workflow
from moorage.scheduler.runs import Run, Unit


@dataclass(slots=True, eq=False)
class Flow:
    workflow: Workflow
    unit: Unit
    legs: dict[str, "Leg"] = field(default_factory=dict)
    """By task, parents first, without those that can no longer succeed."""
    transfers: dict[tuple[str, str], Transfer] = field(default_factory=dict)
    """Those of the plan, by parent and child."""
    arrival: float = 0.0
    """When all that it comes after had succeeded."""
    plans: int = 0
    promised: float | None = None

    @property
    def over(self) -> bool:
        return all(leg.succeeded for leg in self.legs.values())

    @property
    def promise(self) -> Promise:
        end = self.unit.success
        reached = None if end is None else end - self.unit.submit
        return Promise(self.promised, reached, self.plans - 1)

    def adopt(self, plan: WorkflowPlan | None, origin: float) -> dict["Leg", Slot | None]:
        """The new slot of each task that has not begun. The plan's times count from `origin`."""
        slots = {leg: None for leg in self.legs.values() if not leg.begun}
        if plan is None or not slots:
            return dict(slots)
        self.plans += 1
        if self.promised is None and all(t.name in plan.tasks for t in self.workflow.tasks):
            self.promised = plan.makespan
        self.transfers = {
            (each.parent, each.child): each._replace(end=each.end + origin)
            for each in plan.transfers
        }
        found = ((leg, plan.tasks.get(leg.task.name)) for leg in slots)
        return {leg: slot and shifted(slot, origin) for leg, slot in found}


@dataclass(slots=True, eq=False)
class Leg:
    """A task on its way through a plan. Times are on the scheduler's clock."""

    flow: Flow
    run: Run
    task: Task
    children: list["Leg"] = field(default_factory=list)
    planned: Slot | None = None
    """None until a plan has a node for it."""
    begun: Slot | None = None
    """Of the attempt that runs or has succeeded. Its end is at first a guess."""
    succeeded: bool = False
    inbound: set[int] = field(default_factory=set)
    """The transfers to its planned node that have not arrived."""
    data_due: float = 0.0
    """When they should have."""


def shifted(slot: Slot, seconds: float) -> Slot:
    return slot._replace(start=slot.start + seconds, end=slot.end + seconds)


def flow_of(workflow: Workflow, runs: list[Run]) -> Flow:
    flow = Flow(workflow, runs[0].unit)
    legs = {run.task.name: Leg(flow, run, run.task) for run in runs if run.task}
    for name in workflow.parents_first():
        leg = flow.legs[name] = legs[name]
        for parent in leg.task.parents:
            legs[parent].children.append(leg)
    return flow
