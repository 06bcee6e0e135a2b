"""Takes a submission in: its ids, what it comes after, the limits, and one commit.

A request to submit, read into work. It touches nothing shared, so any thread may do it.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import count
from pathlib import PurePath

from moorage.files import limits
from moorage.files.diagnostics import quoted
from moorage.files.source import Source
from moorage.loading.assembly import read_sent
from moorage.local import users
from moorage.model.attempt import State
from moorage.model.errors import Diagnostic, EngineError, InputError
from moorage.model.policy import Policy
from moorage.model.reason_types import DependencyFailed
from moorage.model.resources import MEMORY
from moorage.model.work import Service, TaskSpec, Work
from moorage.model.workload import Workload, stray_images
from moorage.scheduler.actions import WorkFinished
from moorage.scheduler.events import Event, Reprioritized, Revised
from moorage.scheduler.user_tags import owned
from moorage.server.commands import check_limits, prioritized
from moorage.server.core import Core, arrival
from moorage.server.errors import StoreError, UnknownWorkError
from moorage.server.http.transport import Body, for_a_process
from moorage.server.identity import Caller
from moorage.server.references import by_id, find_whole
from moorage.server.store.codec import encode
from moorage.server.work import Environment, Item, id_in, label, members_of
from moorage.spec import validation
from moorage.spec.server_context import WORK, ServerContext
from moorage.spec.validation import missing_commands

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


def read_submission(body: Body, caller: Caller, host: ServerContext, policy: Policy) -> Submission:
    environment = _environment(body)
    if body.get("command", list) is None:
        if body.get("job", dict) is not None:
            raise InputError.of("job has the keys of a command, and the request has no command.")
        workload = read_sent(body.sources(with_folders=True), host, policy, home=caller.home)
    else:
        workload = _of_command(body, caller, host, policy)
    validation.refuse_empty(workload, "submit")
    if not body.get("dry_run", bool):
        validation.refuse([*missing_commands(workload), *stray_images(workload)])
    validation.refuse(_only_for_a_run(workload))
    if not caller.operator:
        validation.refuse(_unbounded(workload, host))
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


def _of_command(body: Body, caller: Caller, host: ServerContext, policy: Policy) -> Workload:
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


def _only_for_a_run(workload: Workload) -> Iterator[Diagnostic]:
    for work in workload.work:
        if work.submit:
            cause = (
                f"{quoted(work.name)} has a submit time, which only a run or a simulation keeps."
            )
            yield Diagnostic(work.origin, cause, "Leave it out, and submit when the time has come.")
        if isinstance(work, Service) and work.runs_today:
            cause = f"{quoted(work.name)} has running_on, but the server knows what runs where."
            yield Diagnostic(work.origin, cause, "Leave it out.")


def _unbounded(workload: Workload, host: ServerContext) -> Iterator[Diagnostic]:
    """What would harm the work of others, however little it reserves."""
    for work in workload.work:
        members = members_of(work)
        if host.defaults.get(MEMORY) and not all(each.request.memory for each in members):
            cause = f"{quoted(work.name)} asks for no memory, and would have no limit on it."
            yield Diagnostic(work.origin, cause, "Give an amount, or leave it out for the default.")
        if any(isinstance(each, TaskSpec) and each.count > _MOST_MEMBERS for each in members):
            cause = f"{quoted(work.name)} would start over {_MOST_MEMBERS:,} members together."
            yield Diagnostic(work.origin, cause, "Lower count, or use an array.")


def _with_user(work: Work, caller: Caller) -> Work:
    if work.user not in ("", caller.name):
        caller.must_operate("submit work as another user")
        users.look_up(work.user)
    return replace(work, user=work.user or caller.name)


def host_of(core: Core) -> ServerContext:
    services = (item.work for item in core.roster.services.values())
    tags = (t for s in services if isinstance(s, Service) for c in s.containers for t in c.tags)
    return ServerContext(core.site.cluster, WORK, core.policies.defaults, frozenset(tags))


def admit(core: Core, submission: Submission) -> list[int]:
    """The ids, once the work is on disk. A key that was seen before gets the same again."""
    caller, store, now = submission.caller, core.store, core.engine.now()
    if submission.key and (ids := store.request(caller.uid, submission.key)) is not None:
        return ids
    core.catch_up()
    if trouble := core.trouble:
        raise StoreError(f"{trouble} No new work is taken until there is room.")
    items = drafted(core, submission)
    specs = [encode(item.work) for item in items]
    for item, spec in zip(items, specs, strict=True):
        item.stored_bytes = len(spec)
    check_limits(core, caller, items)
    ids = [item.id for item in items]
    with store.transaction():
        environment = store.add_environment(submission.environment)
        for item, spec in zip(items, specs, strict=True):
            item.environment = environment
            _write(core, item, spec)
        if submission.key:
            store.put_request(caller.uid, submission.key, ids, now)
    _enter(core, [item for item in items if not item.outcome])
    return ids


def drafted(core: Core, submission: Submission) -> list[Item]:
    """The items that it would make or change."""
    caller, now = submission.caller, core.engine.now()
    live = {
        (item.work.user, item.name): item
        for item in core.roster.services.values()
        if item.uid == caller.uid and not (item.cancelled or item.outcome)
    }
    services = [work for work in submission.work if isinstance(work, Service)]
    replaced = {s.name: live[s.user, s.name] for s in services if (s.user, s.name) in live}
    own: dict[str, set[str]] = {work.user: set() for work in submission.work}
    for user, name in [*live, *((service.user, service.name) for service in services)]:
        own.setdefault(user, set()).add(name)
    fresh = count(core.store.next_id("work"))
    labels = {
        work.name: label(
            replaced[work.name].id if work.name in replaced else next(fresh), work.name
        )
        for work in submission.work
    }
    items = []
    for plain in submission.work:
        after = tuple(dict.fromkeys(_awaited(core, caller, plain, labels)))
        work = replace(owned(plain, own[plain.user]), name=labels[plain.name], after=after)
        before = replaced.get(plain.name)
        priority, work = work.priority, replace(work, priority=0) if work.priority else work
        item = _successor(before, work) if before else Item(id_in(work.name), caller.uid, work, now)
        items.append(prioritized(caller, item, priority) if priority else item)
    _skip_the_doomed(core, items)
    return items


def _awaited(core: Core, caller: Caller, work: Work, labels: Mapping[str, str]) -> Iterator[str]:
    for name in work.after:
        try:
            yield labels.get(name) or find_whole(core, caller, name).work.name
        except UnknownWorkError:
            cause = (
                f"{quoted(work.name)} comes after {quoted(name)}, which the server does not know."
            )
            remedy = "Name work of the same files, earlier work of yours, or an id."
            raise InputError.of(cause, remedy, work.origin) from None


def _successor(before: Item, service: Work) -> Item:
    """It has been let in already, so it keeps its `after` and its priority."""
    assert isinstance(service, Service)
    assert isinstance(before.work, Service)
    old = before.work
    updated = replace(service.updating(old), after=old.after, priority=old.priority)
    return replace(before, work=updated)


def _skip_the_doomed(core: Core, items: Sequence[Item]) -> None:
    """The scheduler has forgotten what has ended, so it cannot skip what comes after a failure."""
    new = {item.work.name: item for item in items if item.id not in core.roster.items}
    graph = {name: item.work.after for name, item in new.items()}
    failed: dict[str, State] = {}
    for name in TopologicalSorter(graph).static_order():
        if not (item := new.get(name)):
            earlier = by_id(core, id_in(name))
            if earlier and earlier.outcome and earlier.outcome.state is not State.SUCCEEDED:
                failed[name] = earlier.outcome.state
        elif cause := next((each for each in item.work.after if each in failed), None):
            failed[name] = State.SKIPPED
            verdict = WorkFinished(name, State.SKIPPED, DependencyFailed(cause, failed[cause]))
            item.outcome = core.roster.outcome(item, verdict, item.submit)


def _write(core: Core, item: Item, spec: str) -> None:
    core.store.put_change(core.roster.items.get(item.id, item), item, spec)
    if item.outcome:
        core.store.put_outcome(item.outcome)


def _enter(core: Core, items: Sequence[Item]) -> None:
    new = [item for item in items if item.id not in core.roster.items]
    events = [event for item in items for event in _changes(core.roster.items.get(item.id), item)]
    for item in items:
        core.roster.put(item)
    try:
        core.turn([*(arrival(item, core.roster, core.store) for item in new), *events])
    except Exception as fault:
        if not isinstance(fault, EngineError):
            _give_up(core, new)
        raise


def _changes(before: Item | None, item: Item) -> Iterator[Event]:
    if before and isinstance(item.work, Service):
        yield Revised(item.work)
        if item.work.priority != before.work.priority:
            yield Reprioritized(item.work.name, item.work.priority)


def _give_up(core: Core, items: Sequence[Item]) -> None:
    """Work that trips the scheduler must not stay in the store, to trip it at every start."""
    with core.store.transaction():
        for item in items:
            verdict = WorkFinished(item.work.name, State.FAILED, "met a fault in the server")
            core.store.put_outcome(core.roster.outcome(item, verdict, core.engine.now()))
    core.restore()
