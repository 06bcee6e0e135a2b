"""Tells when events are so far from the plan that another is worth making."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from moorage.model.cluster import Cluster
from moorage.model.work import Task
from moorage.scheduler.planned.flows import Flow, Leg
from moorage.workflow.problem import seconds_on

_OF_THE_WHOLE = 0.05
_OF_A_TASK = 0.25
_LEAST_SECONDS = 0.1


class Drift:
    """A difference counts if it is large both for the task and for the workflows as a whole.

    What has taken longer than its horizon is measured by its age, so replanning grows rare.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._fastest = max(cluster.nodes, key=lambda node: node.speed)
        self._horizon = self._since = 0.0
        self._by_node: dict[str, float] = defaultdict(float)
        self._alarms: dict[Leg, float] = {}

    @property
    def next_alarm(self) -> float | None:
        return min(self._alarms.values(), default=None)

    def rescale(self, flows: Collection[Flow]) -> None:
        """Their horizon is their longest chain, or their work spread over all cores."""
        chains = []
        for flow in flows:
            lengths = {task.name: self._length(task) for task in flow.workflow.tasks}
            chains.append(max(flow.workflow.remaining_paths(lengths).values()))
        self._horizon = max(*chains, self._spread(t for f in flows for t in f.workflow.tasks))
        self._since = min(flow.arrival for flow in flows)

    def leisure(self, legs: Iterable[Leg]) -> float:
        """A wait that is short beside the time for which these keep all cores busy."""
        return _OF_THE_WHOLE * self._spread(leg.task for leg in legs if not leg.begun)

    def forgive(self) -> None:
        """A new plan allows for all that has happened."""
        self._by_node.clear()

    def span(self, now: float) -> float:
        return max(self._horizon, now - self._since)

    def patience(self, now: float) -> float:
        return max(_OF_THE_WHOLE * self.span(now), _LEAST_SECONDS)

    def watch(self, leg: Leg, now: float) -> None:
        """Raise an alarm if it takes far too long to start or, once it has begun, to end."""
        if leg.begun:
            self._alarms[leg] = leg.begun.end + self._slack(leg, now)
        elif leg.planned:
            self._alarms[leg] = max(leg.planned.start, now) + self.patience(now)

    def ignore(self, leg: Leg) -> None:
        self._alarms.pop(leg, None)

    def overdue(self, now: float) -> list[Leg]:
        return [leg for leg, alarm in self._alarms.items() if alarm <= now]

    def surprises(self, leg: Leg, now: float) -> Iterator[str]:
        """Of a task that has just succeeded. Small errors count once they add up on a node."""
        assert leg.begun
        node, error = leg.begun.node, now - leg.begun.end
        cores = self._cluster.nodes[self._cluster.index[node]].capacity.cpu
        self._by_node[node] += error * leg.task.step.request.cpu / max(cores, 1)
        if abs(error) > (slack := self._slack(leg, now)):
            yield f"{leg.run.name} ended far {'later' if error > 0 else 'sooner'} than expected"
        if abs(self._by_node[node]) > slack:
            yield f"{node} is far {'behind' if self._by_node[node] > 0 else 'ahead of'} the plan"

    def _slack(self, leg: Leg, now: float) -> float:
        assert leg.begun
        return max(self.patience(now), _OF_A_TASK * (leg.begun.end - leg.begun.start))

    def _length(self, task: Task) -> float:
        return min([seconds_on(task, self._fastest), *task.runtime_on.values()])

    def _spread(self, tasks: Iterable[Task]) -> float:
        work = sum(self._length(task) * task.step.request.cpu for task in tasks)
        pace = sum(node.capacity.cpu * node.speed for node in self._cluster.nodes)
        return work * self._fastest.speed / pace if pace else 0.0


class StrictDrift(Drift):
    """For a plan that is of use only while its times are true."""

    def patience(self, now: float) -> float:
        return 0.0

    def _slack(self, leg: Leg, now: float) -> float:
        assert leg.begun
        return _OF_THE_WHOLE * (leg.begun.end - leg.begun.start) + 1e-6
