"""A machine's checkup, as lines for a terminal."""

from moorage.model.checkup import LIMITS, Checkup
from moorage.model.resources import CPU, MEMORY
from moorage.model.wording import amount, listed, plural
from moorage.report.text import plain

_PURPOSES = {
    "cpu_weights": "busy work shares the cores in proportion to its cpu",
    "cpu_quotas": "policy.cpu.percent and policy.cpu.strict",
    "memory": "work that takes more than its memory ends as out_of_memory",
    "processes": "work cannot start more than its processes",
}


def lines_of(checkup: Checkup) -> list[str]:
    node, found = checkup.node, checkup.enforcement
    has = [amount(resource, node.capacity[resource]) for resource in (CPU, MEMORY)]
    has.append(plural(len(checkup.gpus), "GPU") if checkup.gpus else "no GPU")
    rows = [(LIMITS[limit], held, _PURPOSES[limit]) for limit, held in found.enforced.items()]
    rows.append(("other users", checkup.other_users, "work runs as its user; this takes root"))
    lines = [f"{node.name} offers {listed(has)}.", ""]
    lines += [f"  {what:14}  {'yes' if held else 'no':3}  {why}" for what, held, why in rows]
    if found.cgroups:
        lines += ["", f"Work gets cgroups of version {found.cgroup_version} beneath"]
        lines += [f"  {folder}" for folder in found.cgroups]
    if found.warning:
        lines += ["", found.warning[0].upper() + found.warning[1:]]
    return list(map(plain, lines))
