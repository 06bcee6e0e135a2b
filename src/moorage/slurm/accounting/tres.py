"""What each job held: cores, memory, generic resources and nodes."""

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
from moorage.slurm.accounting.columns import Records

NO_NODES = ("None assigned", "(null)", "None")


@dataclass(frozen=True)
class Holdings:
    """Totals, in the units of a history."""

    cpu: Ints
    memory: Ints
    resources: Mapping[str, Ints]
    count: Ints


def holdings_of(records: Records) -> Holdings:
    """What was allocated, or where that is not recorded, what was asked for."""
    given, asked = (
        _by_name(records, *records.parsed(cells.tres, name)) for name in ("AllocTRES", "ReqTRES")
    )
    cores = _first(
        given.pop(CPU, 0),
        _counts(records, "NCPUS", "AllocCPUS"),
        asked.pop(CPU, 0),
        _counts(records, "ReqCPUS"),
    )
    nodes = _first(
        given.pop(cells.NODES, 0),
        _counts(records, "NNodes", "AllocNodes"),
        asked.pop(cells.NODES, 0),
        _counts(records, "ReqNodes"),
    )
    nodes = _first(nodes, _listed_nodes(records, nodes))
    memory = _first(given.pop(MEMORY, 0), asked.pop(MEMORY, 0), _memory(records, cores, nodes))
    old = _gres(records, nodes)
    resources = {
        name: _first(given.get(name, 0), old.get(name, 0), asked.get(name, 0)) * MILLI
        for name in sorted({*given, *old, *asked})
    }
    return Holdings(cores * MILLI, memory, resources, np.minimum(_first(nodes, cores), cores))


def nodes_of(lists: Labels) -> Labels:
    return Labels(lists.codes, _Spelled(lists.values))


class _Spelled(Sequence[str]):
    """Host lists, spelled out only if asked: a year of wide jobs would come to gigabytes."""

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
            return _Spelled(self._lists[index])
        return " ".join(_hosts(self._lists[index]))


def _hosts(text: str) -> HostList:
    """Empty if the list was cut short, or is none."""
    if text and text not in NO_NODES and not text.endswith("+"):
        with suppress(ValueError):
            if (hosts := HostList.parse([text])).size <= limits.NODES:
                return hosts
    return HostList(())


def _first(*choices: Ints | int) -> Ints:
    """In each row, the first that is not 0."""
    chosen = np.asarray(choices[0])
    for choice in choices[1:]:
        chosen = np.where(chosen > 0, chosen, choice)
    return chosen


def _counts(records: Records, *names: str) -> Ints:
    return records.numbers(cells.count, *names).astype(np.int64)


def _listed_nodes(records: Records, known: Ints) -> Ints:
    lists = records.text("NodeList")
    sizes = np.zeros(len(lists.values), dtype=np.int64)
    for code in np.unique(lists.codes[known == 0]).tolist():
        sizes[code] = _hosts(lists.values[code]).size
    return sizes[lists.codes]


def _by_name(
    records: Records, amounts: Sequence[Mapping[str, int]], codes: Ints
) -> dict[str, Ints]:
    names = {name for each in amounts for name in each}
    if len(names) > limits.RESOURCES:
        cause = f"this export names more than {limits.RESOURCES} resources."
        raise InputError.of(cause, "Export NCPUS in place of the TRES.", records.source.at())
    return {
        name: np.array([each.get(name, 0) for each in amounts], dtype=np.int64)[codes]
        for name in names
    }


def _memory(records: Records, cores: Ints, nodes: Ints) -> Ints:
    requests, codes = records.parsed(cells.requested_memory, "ReqMem")
    sizes = np.array([size for size, _ in requests], dtype=np.float64)[codes]
    per = np.array([per for _, per in requests], dtype=np.str_)[codes]
    total = sizes * np.select([per == "c", per == "n"], [cores, np.maximum(nodes, 1)], 1)
    within: Ints = np.minimum(total, limits.GANG_BYTES).astype(np.int64)
    return within


def _gres(records: Records, nodes: Ints) -> dict[str, Ints]:
    entries, codes = records.parsed(cells.gres, "AllocGRES", "ReqGRES")
    per_node = np.array([per_node for _, per_node in entries], dtype=np.bool_)[codes]
    times = np.where(per_node, np.maximum(nodes, 1), 1)
    named = _by_name(records, [amounts for amounts, _ in entries], codes)
    return {name: np.minimum(amounts * times, limits.UNITS) for name, amounts in named.items()}
