"""Parses the flags that stand for parts of a workload file."""

from itertools import islice

from moorage.files import diagnostics, limits, quantities
from moorage.files.diagnostics import BadValueError, in_flag, quoted
from moorage.files.ranges import HostList, nodes_or_sets
from moorage.model.cluster import Cluster, Node
from moorage.model.errors import InputError
from moorage.model.resources import UNLIMITED, Resources


def equal_nodes(text: str) -> tuple[Node, ...]:
    """Return the nodes of `--nodes COUNT[xCORES]`: n1, n2 and so on."""
    count, times, cores = text.lower().partition("x")
    try:
        nodes = quantities.whole(count, 1, limits.NODES)
        cpu = quantities.thousandths(cores if times else "1")
    except BadValueError:
        nodes = cpu = 0
    if not cpu:
        raise InputError.of(
            f"--nodes is {quoted(text)}, which is not COUNT or COUNTxCORES.",
            f"Write 40, or 40x32 for nodes of 32 cores. "
            f"The most is {limits.NODES:,} nodes of {limits.UNITS:,} cores.",
        )
    capacity = Resources(cpu, UNLIMITED)
    return tuple(Node(f"n{number}", capacity) for number in range(1, nodes + 1))


def preset_of_flag(text: str) -> str:
    """Parse the name in `--policy NAME`."""
    with in_flag("--policy"):
        return diagnostics.preset(text)


def seconds_of_flag(flag: str, text: str) -> float:
    with in_flag(flag):
        return quantities.duration(text)


def nodes_of_flag(flag: str, text: str, cluster: Cluster) -> tuple[str, ...]:
    """Parse a host list, in which a name may also be that of a set."""
    with in_flag(flag):
        return nodes_or_sets(islice(HostList.parse([text]), limits.NODES), cluster)
