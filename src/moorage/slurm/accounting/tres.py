"""Works out what each job held (its TRES): cores, memory, generic resources and nodes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import overload

import numpy as np

from moorage.files import limits
from moorage.files.ranges import HostList
from moorage.model.errors import InputError
from moorage.model.history import Ints, Labels
from moorage.model.resources import CPU, MEMORY, MILLI
from moorage.slurm.accounting import cells
from moorage.slurm.accounting.columns import Columns

NO_NODES = ("None assigned", "(null)", "None")


@dataclass(frozen=True)
class Allocations:
    """Each job's totals, in the units of a history."""

    cpu: Ints
    memory: Ints
    resources: Mapping[str, Ints]
    count: Ints


def allocations_of(columns: Columns) -> Allocations:
    """Return what was allocated or, where that is not recorded, what was requested."""
    allocated, requested = (
        _by_name(columns, *columns.parsed(cells.tres, name)) for name in ("AllocTRES", "ReqTRES")
    )
    cores = _first(
        allocated.pop(CPU, 0),
        _counts(columns, "NCPUS", "AllocCPUS"),
        requested.pop(CPU, 0),
        _counts(columns, "ReqCPUS"),
    )
    nodes = _first(
        allocated.pop(cells.NODES, 0),
        _counts(columns, "NNodes", "AllocNodes"),
        requested.pop(cells.NODES, 0),
        _counts(columns, "ReqNodes"),
    )
    nodes = _first(nodes, _listed_nodes(columns, nodes))
    memory = _first(
        allocated.pop(MEMORY, 0), requested.pop(MEMORY, 0), _memory(columns, cores, nodes)
    )
    old = _gres(columns, nodes)
    resources = {
        name: _first(allocated.get(name, 0), old.get(name, 0), requested.get(name, 0)) * MILLI
        for name in sorted({*allocated, *old, *requested})
    }
    return Allocations(cores * MILLI, memory, resources, np.minimum(_first(nodes, cores), cores))


def nodes_of(lists: Labels) -> Labels:
    return Labels(lists.codes, _ExpandedHostLists(lists.values))


class _ExpandedHostLists(Sequence[str]):
    """Host lists that are expanded only on demand: a year of wide jobs would take gigabytes."""

    def __init__(self, lists: Sequence[str]) -> None:
        self._lists = lists

    def __len__(self) -> int:
        return len(self._lists)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[str]: ...
    def __getitem__(self, index: int | slice) -> str | Sequence[str]:
        if isinstance(index, slice):
            return _ExpandedHostLists(self._lists[index])
        return " ".join(_hosts(self._lists[index]))


def _hosts(text: str) -> HostList:
    """Parse a host list. The result is empty if the text was cut short, or is no list."""
    if text and text not in NO_NODES and not text.endswith("+"):
        with suppress(ValueError):
            if (hosts := HostList.parse([text])).size <= limits.NODES:
                return hosts
    return HostList(())


def _first(*choices: Ints | int) -> Ints:
    """Return, for each row, the first choice that is not 0."""
    chosen = np.asarray(choices[0])
    for choice in choices[1:]:
        chosen = np.where(chosen > 0, chosen, choice)
    return chosen


def _counts(columns: Columns, *names: str) -> Ints:
    return columns.numbers(cells.count, *names).astype(np.int64)


def _listed_nodes(columns: Columns, known: Ints) -> Ints:
    lists = columns.text("NodeList")
    sizes = np.zeros(len(lists.values), dtype=np.int64)
    for code in np.unique(lists.codes[known == 0]).tolist():
        sizes[code] = _hosts(lists.values[code]).size
    return sizes[lists.codes]


def _by_name(
    columns: Columns, amounts: Sequence[Mapping[str, int]], codes: Ints
) -> dict[str, Ints]:
    names = {name for each in amounts for name in each}
    if len(names) > limits.RESOURCES:
        cause = f"this export names more than {limits.RESOURCES} resources."
        raise InputError.of(cause, "Export NCPUS in place of the TRES.", columns.source.at())
    return {
        name: np.array([each.get(name, 0) for each in amounts], dtype=np.int64)[codes]
        for name in names
    }


def _memory(columns: Columns, cores: Ints, nodes: Ints) -> Ints:
    requests, codes = columns.parsed(cells.requested_memory, "ReqMem")
    sizes = np.array([size for size, _ in requests], dtype=np.float64)[codes]
    per = np.array([per for _, per in requests], dtype=np.str_)[codes]
    total = sizes * np.select([per == "c", per == "n"], [cores, np.maximum(nodes, 1)], 1)
    within: Ints = np.minimum(total, limits.GANG_BYTES).astype(np.int64)
    return within


def _gres(columns: Columns, nodes: Ints) -> dict[str, Ints]:
    entries, codes = columns.parsed(cells.gres, "AllocGRES", "ReqGRES")
    per_node = np.array([per_node for _, per_node in entries], dtype=np.bool_)[codes]
    times = np.where(per_node, np.maximum(nodes, 1), 1)
    named = _by_name(columns, [amounts for amounts, _ in entries], codes)
    return {name: np.minimum(amounts * times, limits.UNITS) for name, amounts in named.items()}
