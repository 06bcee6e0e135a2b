"""An attempt as the keeper needs it: its environment, limits, user and logs."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from moorage.engines.local import gpus
from moorage.engines.local.keeper.messages import Account, Order
from moorage.engines.local.shares import Shares
from moorage.engines.variables import variables_of
from moorage.model.attempt import Attempt
from moorage.model.ring import RingProcess
from moorage.model.wording import duration, size


class Setting(NamedTuple):
    """What an attempt gets from whoever it is run for."""

    account: Account | None
    """None for the keeper's own."""
    env: Mapping[str, str | None]
    """What the work's `env` is laid over."""
    workdir: str
    shared_folder: Path
    log_stem: str
    umask: int | None = None


def order_for(
    attempt: Attempt,
    nodes: list[str],
    setting: Setting,
    shares: Shares,
    devices: gpus.Gpus,
    log_limit: int,
) -> Order:
    """It takes its GPUs. `nodes` has the node of each rank."""
    process, limit = attempt.process, attempt.time_limit
    assert process
    ours = {
        # POSIX wants no `..` in it.
        "PWD": None if ".." in setting.workdir.split("/") else setting.workdir,
        "MOORAGE_LOGS": str(setting.shared_folder),
    }
    members = _member_variables(nodes, devices.take(attempt, nodes))
    if isinstance(process, RingProcess):
        members = [own | _ring_variables(process, nodes, rank) for rank, own in enumerate(members)]
    return Order(
        id=attempt.id,
        command=list(process.command),
        workdir=setting.workdir,
        env={**setting.env, **dict(process.env), **ours, **variables_of(attempt, nodes)},
        members=members,
        log_stem=setting.log_stem,
        ready=list(process.ready) if process.ready else None,
        time_limit=limit,
        overtime="" if limit is None else f"reached its time limit of {duration(limit)}",
        overweight=f"needed more than its {size(attempt.request.memory)} of memory",
        limits=shares.of_member(attempt.request, process.most_processes),
        account=setting.account,
        umask=setting.umask,
        devices=devices.held_by(attempt.id),
        log_limit=log_limit,
    )


def _ring_variables(process: RingProcess, nodes: list[str], rank: int) -> dict[str, str]:
    return {
        "MOORAGE_RANK": str(rank),
        "MOORAGE_SHARE": str(process.shares[nodes[rank]]),
        "MOORAGE_SHARES": " ".join(map(str, process.shares.values())),
        "MOORAGE_PREVIOUS": nodes[rank - 1],
        "MOORAGE_NEXT": nodes[(rank + 1) % len(nodes)],
    }


def _member_variables(nodes: list[str], devices: list[str]) -> list[dict[str, str]]:
    members = [
        {"MOORAGE_NODE": node, gpus.VARIABLE: own} for node, own in zip(nodes, devices, strict=True)
    ]
    if len(members) > 1:
        for rank, member in enumerate(members):
            member["MOORAGE_RANK"] = str(rank)
    return members
