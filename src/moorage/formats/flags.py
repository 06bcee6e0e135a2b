"""The flags that stand in for parts of a workload file."""

from itertools import islice

from moorage.formats import limits, quantities
from moorage.formats.complaints import BadValueError, closest, quoted
from moorage.formats.ranges import HostList, nodes_or_sets
from moorage.model.cluster import Cluster, Node
from moorage.model.errors import InputError
from moorage.model.presets import PRESETS
from moorage.model.resources import UNLIMITED, Resources

NOT_BUILT = "is not supported in this version of moorage"


def equal_nodes(text: str) -> tuple[Node, ...]:
    """The nodes of `--nodes COUNT[xCORES]`: n1, n2 and so on."""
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
    """The name in `--policy NAME`."""
    try:
        return preset(text)
    except BadValueError as error:
        raise InputError.of(f"--policy {error.predicate}.", error.remedy) from None


def seconds_of_flag(flag: str, text: str) -> float:
    try:
        return quantities.duration(text)
    except BadValueError as error:
        raise InputError.of(f"{flag} {error.predicate}.", error.remedy) from None


def nodes_of_flag(flag: str, text: str, cluster: Cluster) -> tuple[str, ...]:
    """A host list, in which a name may also be a set's."""
    try:
        hosts = HostList.parse([text])
        return nodes_or_sets(islice(hosts, limits.NODES), cluster)
    except BadValueError as error:
        raise InputError.of(f"{flag} {error.predicate}.", error.remedy) from None


def preset(text: str) -> str:
    return choice(text, tuple(PRESETS))


def choice(text: str, known: tuple[str, ...]) -> str:
    """One of the words, in any letter case."""
    word = text.strip().lower()
    if word in known:
        return word
    remedy = f"Write {' or '.join(known)}."
    match = closest(word, known)
    raise BadValueError.of(text, "is unknown", f'Did you mean "{match}"?' if match else remedy)
