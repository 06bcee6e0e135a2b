"""A request to submit, read into work. It touches nothing shared, so any thread may do it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath

from moorage.api import inputs
from moorage.api.runnables import missing_commands, stray_images
from moorage.engines.local import accounts
from moorage.formats import limits
from moorage.formats.complaints import quoted
from moorage.formats.source import Source
from moorage.formats.workload.host import Host
from moorage.formats.workload.sent import read_sent
from moorage.model.errors import Complaint, InputError
from moorage.model.policy import Policy
from moorage.model.resources import MEMORY
from moorage.model.work import Service, Step, Work
from moorage.model.workload import Workload
from moorage.server.bodies import Body, for_a_process
from moorage.server.identity import Caller
from moorage.server.items import Environment, members_of

KEYS = ("files", "command", "folder", "job", "env", "umask", "key", "dry_run")
_MOST_INHERITED = 2**20
"""Characters of an environment. Linux gives a process about twice that, with its arguments."""
_MOST_MEMBERS = 4096
"""Of a gang. Nothing else starts while they do."""


@dataclass(frozen=True)
class Submission:
    caller: Caller
    work: tuple[Work, ...]
    """Each has its user."""
    environment: Environment
    key: str = ""
    warnings: tuple[str, ...] = ()


def key_of(body: Body) -> str:
    return body.line("key", 200)


def read_submission(body: Body, caller: Caller, host: Host, policy: Policy) -> Submission:
    environment = _environment(body)
    if body.get("command", list) is None:
        if body.get("job", dict) is not None:
            raise InputError.of("job has the keys of a command, and the request has no command.")
        workload = read_sent(body.sources(with_folders=True), host, policy, home=caller.home)
    else:
        workload = _of_command(body, caller, host, policy)
    inputs.refuse_empty(workload, "submit")
    if not body.get("dry_run", bool):
        inputs.refuse([*missing_commands(workload), *stray_images(workload)])
    inputs.refuse(_only_for_a_run(workload))
    if not caller.operator:
        inputs.refuse(_unbounded(workload, host))
    work = tuple(_with_user(each, caller) for each in workload.work)
    return Submission(caller, work, environment, key_of(body), tuple(map(str, workload.warnings)))


def _environment(body: Body) -> Environment:
    variables = body.get("env", dict) or {}
    for name, value in variables.items():
        if not name or "=" in for_a_process("A name in env", name):
            raise InputError.of(f"env has {quoted(name)}, which is not the name of a variable.")
        for_a_process(f"{quoted(name)} in env", value)
    if sum(len(name) + len(value) for name, value in variables.items()) > _MOST_INHERITED:
        raise InputError.of("The environment is larger than 1Mi.", "Unset its largest variables.")
    return Environment(variables, body.whole("umask", 0, 0o777, default=0o022))


def _of_command(body: Body, caller: Caller, host: Host, policy: Policy) -> Workload:
    """The keys go through the reader of files. The arguments go round it, to stay as they are."""
    command = tuple(for_a_process("An argument", word) for word in body.require("command", list))
    keys = body.get("job", dict) or {}
    if not command or not command[0]:
        raise InputError.of("The command is empty.", "Give a program and its arguments.")
    if body.get("files", list) or "command" in keys:
        raise InputError.of("The request has a command twice, or beside files.", "Give just one.")
    entry = {"name": _name_for(command[0]), **keys, "command": "true"}
    source = Source("the job", body.folder(), json.dumps({"jobs": [entry]}).encode())
    try:
        workload = read_sent([source], host, policy, home=caller.home)
    except InputError as error:
        raise InputError(replace(each, origin=None) for each in error.complaints) from None
    (job,) = workload.jobs
    assert job.step.process
    step = replace(job.step, process=replace(job.step.process, command=command))
    warnings = tuple(replace(each, origin=None) for each in workload.warnings)
    return replace(workload, jobs=(replace(job, step=step, origin=None),), warnings=warnings)


def _name_for(program: str) -> str:
    """Everyone sees the name, so none is made of what may be a whole command line in one word."""
    if re.search(r"[\s=]|://", program):
        return "job"
    name = re.sub(r"[^\w.+-]+", "-", PurePath(program).name)[: limits.NAME_LENGTH]
    return name if name.strip("-") and not name.isdecimal() else "job"


def _only_for_a_run(workload: Workload) -> Iterator[Complaint]:
    for work in workload.work:
        if work.submit:
            cause = (
                f"{quoted(work.name)} has a submit time, which only a run or a simulation keeps."
            )
            yield Complaint(work.origin, cause, "Leave it out, and submit when the time has come.")
        if isinstance(work, Service) and work.runs_today:
            cause = f"{quoted(work.name)} has running_on, but the server knows what runs where."
            yield Complaint(work.origin, cause, "Leave it out.")


def _unbounded(workload: Workload, host: Host) -> Iterator[Complaint]:
    """What would harm the work of others, however little it reserves."""
    for work in workload.work:
        members = members_of(work)
        if host.defaults.get(MEMORY) and not all(each.request.memory for each in members):
            cause = f"{quoted(work.name)} asks for no memory, and would have no limit on it."
            yield Complaint(work.origin, cause, "Give an amount, or leave it out for the default.")
        if any(isinstance(each, Step) and each.count > _MOST_MEMBERS for each in members):
            cause = f"{quoted(work.name)} would start over {_MOST_MEMBERS:,} members together."
            yield Complaint(work.origin, cause, "Lower count, or use an array.")


def _with_user(work: Work, caller: Caller) -> Work:
    if work.user not in ("", caller.name):
        caller.must_operate("submit work as another user")
        accounts.look_up(work.user)
    return replace(work, user=work.user or caller.name)
