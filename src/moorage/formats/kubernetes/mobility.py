"""Whether a running pod may be moved, and what to know before it is."""

from collections import Counter
from collections.abc import Iterable

from moorage.formats.kubernetes.eviction import DO_NOT_DISRUPT, is_marked
from moorage.formats.kubernetes.objects import Objects
from moorage.formats.kubernetes.pods import Pod
from moorage.formats.kubernetes.selections import Selection, Selections
from moorage.formats.kubernetes.volumes import Needs


class Mobility:
    def __init__(self, objects: Objects, running: Iterable[Pod]) -> None:
        budgets, nodes = objects.budgets, objects.nodes.items()
        self._undisturbed = {name for name, node in nodes if is_marked(node.marks, DO_NOT_DISRUPT)}
        self._covering = Selections({}, set())
        self._budgets: dict[str, list[str]] = {}
        for name, budget in budgets.items():
            if budget.spec.selector:
                own = Selection(budget.spec.selector, frozenset([name.partition("/")[0]]), False)
                self._budgets.setdefault(min(self._covering.add(own)), []).append(name)
        covered = Counter(name for pod in (running if budgets else ()) for name in self._of(pod))
        self._spent = {n for n, pods in covered.items() if not budgets[n].allows_one_of(pods)}

    def why_stays(self, pod: Pod, needs: Needs) -> str:
        if pod.ambient or pod.leaving:
            return "it is part of its node" if pod.ambient else "it is being deleted"
        if needs.unknown:
            return f"its {needs.unknown} is not in the files"
        if needs.shared:
            return f"it shares the claim {needs.shared}, which one node at a time can mount"
        budgets = self._of(pod)
        if spent := self._spent.intersection(budgets):
            return f"the disruption budget {min(spent)} allows no eviction"
        if len(budgets) > 1:
            return f"Kubernetes evicts no pod that has several budgets ({', '.join(budgets)})"
        return pod.eviction.forbidden or needs.obstacle

    def why_only_if_drained(self, pod: Pod) -> str:
        if pod.node in self._undisturbed:
            return f"its node is annotated {DO_NOT_DISRUPT}"
        return pod.eviction.discouraged

    def caution(self, pod: Pod) -> str:
        """Sentences, with `{}` for the pods that they are true of."""
        said = list(pod.eviction.losses)
        if pod.controller is None:
            said.append("No controller would make these pods again, so do that yourself: {}.")
        elif self._of(pod):
            said.append(
                "Let each of these be ready again before the next move, for its budget: {}."
            )
        return " ".join(said)

    def _of(self, pod: Pod) -> list[str]:
        tags = self._covering.tags_of(pod) if self._budgets else ()
        return sorted(name for tag in tags for name in self._budgets[tag])
