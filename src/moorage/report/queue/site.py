"""The nodes and the policy."""

from collections.abc import Sequence

from moorage.model.wording import number, plural, size, some
from moorage.report.queue import phrases
from moorage.report.queue.phrases import Json
from moorage.report.queue.screen import Screen, Span

_MOST_VERSIONS = 8


def show_load(screen: Screen, nodes: Sequence[Json]) -> None:
    """As in `gpu1: 6 of 8 cores, 1 of 2 GPUs in use.`"""
    shares = []
    for resource in dict.fromkeys(name for node in nodes for name in node["capacity"]):
        amounts = [node["capacity"].get(resource, 0) for node in nodes]
        if None not in amounts and any(amounts):
            used = sum(node["used"].get(resource, 0) for node in nodes)
            taken = size(used) if resource == "memory" and used else number(used)
            shares.append(f"{taken} of {phrases.quantity(resource, sum(amounts))}")
    where = nodes[0]["name"] if len(nodes) == 1 else plural(len(nodes), "node")
    screen.line(Span(where, "bold"), f": {', '.join(shares)} in use.")
    if drained := [node["name"] for node in nodes if node["drained"]]:
        screen.line(Span(f"Drained, so that nothing starts there: {some(drained, 8)}.", "yellow"))


def show_drained(screen: Screen, drained: Sequence[str], nodes: Sequence[Json]) -> None:
    if not drained:
        screen.line("No node is drained.")
        return
    screen.line("Drained: ", Span(some(drained, 8), "bold"), ".")
    running = sum(node["running"] for node in nodes if node["drained"])
    screen.line(f"Still running there: {number(running)}." if running else "Nothing runs there.")
    screen.hint(f"`moorage drain --undo {drained[0]}` opens it again.")


def show_policy(screen: Screen, policy: Json) -> None:
    """It is a workload file, with the latest versions as comments."""
    versions = policy["versions"][-_MOST_VERSIONS:]
    rows = [
        [
            Span(text, "bold" if each["version"] == policy["version"] else "dim")
            for text in (
                f"# Version {each['version']}",
                phrases.moment(each["time"]),
                f"by {each['by']}",
                " ".join(each["reason"].split()),
            )
        ]
        for each in versions
    ]
    screen.table(rows)
    if note := policy.get("autopilot"):
        screen.line(Span(f"# Autopilot: {note}", "cyan"))
    for line in policy["text"].splitlines():
        screen.line(line)
