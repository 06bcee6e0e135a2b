"""All that can be asked of a running server, for its routes and as the `View` of its own parts.

Chooses the work that a list shows.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from moorage.local.shim.logs import cut_so_far
from moorage.model.attempt import Record, State
from moorage.model.cluster import Cluster
from moorage.model.history import History
from moorage.model.policy import Policy
from moorage.model.queue_policy import DAY
from moorage.model.wording import duration, some
from moorage.model.work import Job
from moorage.model.workload import Workload
from moorage.report.reasons import describe
from moorage.server import commands
from moorage.server.core import DISK_FULL, Core
from moorage.server.http import serializers
from moorage.server.identity import Caller
from moorage.server.references import Found, by_id
from moorage.server.store.reader import stored_history
from moorage.server.view import Json, PolicyVersion, Selection, page
from moorage.server.work import Item, Summary, WorkIndex, id_in, label


def _count(roster: WorkIndex, wanted: Selection) -> int:
    counts = roster.by_state.items()
    return sum(n for (u, s), n in counts if wanted.user in (None, u) and wanted.state in (None, s))


def _running_then_newest(roster: WorkIndex) -> Iterator[Item]:
    running = {id_in(record.attempt.name) for record in roster.running.values()}
    yield from (roster.items[item] for item in sorted(running, reverse=True))
    yield from (item for item in reversed(roster.items.values()) if item.id not in running)


def _after(roster: WorkIndex, after: int) -> Iterator[Item]:
    return (item for item in roster.items.values() if item.id > after)


def _matching(roster: WorkIndex, items: Iterable[Item], wanted: Selection) -> Iterator[Item]:
    """It stops at the last one that there is, which is mostly long before the end of the queue."""
    of_user = (item for item in items if wanted.user in (None, item.work.user))
    matching = (item for item in of_user if wanted.state in (None, roster.state_of(item)))
    return islice(matching, _count(roster, wanted))


MOST_ATTEMPTS = 1000
_MOST_FAILURES = 5


class Queries:
    def __init__(self, core: Core) -> None:
        self._core = core

    @property
    def cluster(self) -> Cluster:
        return self._core.site.cluster

    @property
    def policy(self) -> Policy:
        return self._core.policies.policy

    @property
    def revision(self) -> int:
        return self._core.revision

    @property
    def trouble(self) -> str | None:
        return self._core.trouble

    def now(self) -> float:
        return self._core.engine.now()

    # Work

    def listed(self, wanted: Selection) -> Json:
        roster, store = self._core.roster, self._core.store
        live = (
            _running_then_newest(roster) if wanted.after is None else _after(roster, wanted.after)
        )
        matching = islice(_matching(roster, live, wanted), wanted.limit + 1)
        found, total = list(map(roster.summary, matching)), _count(roster, wanted)
        if wanted.state.final if wanted.state else wanted.ended:
            found += store.outcomes(wanted._replace(limit=wanted.limit + 1))
            total += store.count_outcomes(wanted)
        shown, following = page(found, wanted, lambda summary: summary.id)
        return {
            "now": self.now(),
            "total": total,
            "next": following,
            "warnings": list(filter(None, [self.trouble, self._recent_loss()])),
            "items": [_seen_by(wanted.viewer, each) for each in self._described(shown)],
        }

    def items(self, ids: Sequence[int], viewer: Caller | None = None) -> list[Json]:
        found = filter(None, (by_id(self._core, each) for each in ids))
        described = self._described([self._core.roster.summary(item) for item in found])
        return [_seen_by(viewer, each) for each in described]

    def summary_of(self, found: Found, viewer: Caller | None = None) -> Json:
        """The item or the part, without its attempts."""
        return _seen_by(viewer, self._of(found, self.attempts(found) if found.part else ()))

    def item(self, found: Found, caller: Caller, after: int | None = None) -> Json:
        """The item with its last attempts, or with the first whose ids are above `after`."""
        item, store = found.item, self._core.store
        if after is None:
            attempts = store.attempts_of(item.id, found.part, MOST_ATTEMPTS + 1, started=False)
            shown = attempts[-MOST_ATTEMPTS:]
        else:
            attempts = store.attempts_after(item.id, found.part, after, MOST_ATTEMPTS + 1)
            shown = attempts[:MOST_ATTEMPTS]
        shown = [self._with_cut_so_far(self._current(each)) for each in shown]
        answer = _with_loss(self.summary_of(found, caller), shown) | {
            "attempts": list(map(serializers.of_attempt, shown)),
            "more_attempts": len(attempts) > len(shown),
        }
        if caller.owns(item):
            process = item.work.step.process if isinstance(item.work, Job) else None
            answer["command"] = list(process.command) if process else None
            answer["workdir"] = str(process.workdir) if process else None
            answer["env"] = None
            if item.environment is not None and not _succeeded(item):
                # What root has submitted for a user is theirs, but root's environment is not.
                submitter = caller.operator or caller.uid == item.uid
                inherited = store.environment(item).variables if submitter else {}
                answer["env"] = {**inherited, **dict(process.env if process else ())}
        return _seen_by(caller, answer)

    def why(self, found: Found, viewer: Caller | None = None) -> Json:
        attempts = list(map(self._with_cut_so_far, self.attempts(found)))
        answer = _with_loss(self._of(found, attempts), attempts)
        scheduler = self._core.scheduler
        reasons = [] if found.item.outcome else scheduler.why(found.label, self.now())
        details = list(map(describe, reasons))
        if found.item.id in self._held_back() and (trouble := self.trouble):
            details = [f"{trouble} It starts once there is room."]
        if answer["state"] == State.HELD:
            details = [_hold(found)]
        if State(answer["state"]).final:
            details = [_ending(found.label, answer)]
        details = [*details, *_failures(attempts, found.label), *_losses(attempts, answer)]
        story = list(map(serializers.of_transition, scheduler.story(found.label)[-MOST_ATTEMPTS:]))
        return _seen_by(viewer, answer | {"details": details, "story": story})

    def attempts(self, found: Found, *, started: bool = False) -> list[Record]:
        store = self._core.store
        stored = store.attempts_of(found.item.id, found.part, MOST_ATTEMPTS, started=started)
        return [r for r in map(self._current, stored) if not started or r.start is not None]

    def _current(self, stored: Record) -> Record:
        """Until an attempt ends, the store has only the time at which it got its nodes."""
        if stored.state.final:
            return stored
        return self._core.roster.running.get(stored.attempt.id, stored)

    def counts(self) -> Mapping[tuple[str, State], int]:
        return +self._core.roster.parts

    def totals(self) -> Mapping[State, int]:
        return dict(self._core.totals)

    def running(self) -> Sequence[Record]:
        return [each for each in self._core.roster.running.values() if each.start is not None]

    def history(
        self, since: float = 0.0, *, running: bool = False, most: int | None = None
    ) -> History:
        store, starts = self._core.store.path, self._core.roster.starts()
        return stored_history(store, self.cluster, since, most, running=running, starts=starts)

    # The nodes and the policy

    def nodes(self) -> list[Json]:
        used: Counter[tuple[str, str]] = Counter()
        running: Counter[str] = Counter()
        for record in self._core.roster.running.values():
            for node, members in record.attempt.shares:
                running[node] += members
                used.update({(node, r): n * members for r, n in record.attempt.request.items()})
        drained, resources = self._core.drained, self.cluster.resources
        return [
            {
                "name": node.name,
                "drained": node.name in drained,
                "running": running[node.name],
                "capacity": serializers.of_amounts({r: node.capacity[r] for r in resources}),
                "used": serializers.of_amounts({r: used[node.name, r] for r in resources}),
            }
            for node in self.cluster.nodes
        ]

    def policies(self) -> Sequence[PolicyVersion]:
        return tuple(self._core.policies.versions)

    def set_policy(self, policy: Policy, by: str, reason: str) -> PolicyVersion:
        new = Workload(policy=policy, defaults=self._core.policies.defaults)
        return commands.set_policy(self._core, new, by, reason)

    def roll_back(self, version: int | None, by: str, reason: str = "") -> PolicyVersion:
        return commands.roll_back(self._core, version, by, reason)

    def recall(self, key: str) -> Json | None:
        return self._core.store.recall(key)

    def remember(self, key: str, value: Json) -> None:
        self._core.store.remember(key, value)

    def _described(self, summaries: Sequence[Summary]) -> list[Json]:
        scheduler, held_back = self._core.scheduler, self._held_back()
        waiting = [label(each.id, each.name) for each in summaries if State.WAITING in each.parts]
        starts = scheduler.estimated_starts(waiting, self.now()) if waiting else {}
        described = []
        for summary in summaries:
            name = label(summary.id, summary.name)
            standing = None if summary.state.final else scheduler.status(name)
            reason = standing.reason if standing else summary.reason
            reason = DISK_FULL if summary.id in held_back else reason
            described.append(
                serializers.of_summary(replace(summary, reason=reason), starts.get(name))
            )
        return described

    def _of(self, found: Found, attempts: Sequence[Record]) -> Json:
        """The item, or what its attempts say of one part."""
        (whole,) = self._described([self._core.roster.summary(found.item)])
        if not found.part:
            return whole
        # A replica may go on running while a later attempt, its successor, has failed.
        running = (record for record in reversed(attempts) if not record.state.final)
        last = next(running, attempts[-1] if attempts else None)
        if last and (last.last or not last.state.final or found.item.outcome):
            own = serializers.of_attempt(last)
            keys = ("state", "nodes", "start", "end", "exit_code", "reason", "reason_code")
            whole |= {key: own[key] for key in keys} | {"estimated_start": None}
        elif not found.item.outcome:
            state = State.WAITING if found.item.held_by is None else State.HELD
            whole |= {"state": state.value, "nodes": [], "start": None}
        part = whole | {"name": found.part, "parts": {whole["state"]: 1}, "lost_output": ""}
        return _with_loss(part, attempts)

    def _recent_loss(self) -> str | None:
        return self._core.store.loss if self.now() < self._core.started + DAY else None

    def _with_cut_so_far(self, record: Record) -> Record:
        if record.state is not State.RUNNING:
            return record
        logs = (self._core.engine.log_of(record.attempt, r) for r in range(record.attempt.count))
        return replace(record, lost_output=next(filter(None, map(cut_so_far, logs)), ""))

    def _held_back(self) -> set[int]:
        return {id_in(attempt.name) for attempt in self._core.unstarted.values()}


def _succeeded(item: Item) -> bool:
    return item.outcome is not None and item.outcome.state is State.SUCCEEDED


def _seen_by(viewer: Caller | None, item: Json) -> Json:
    return item if viewer and viewer.may_read(item["user"]) else serializers.redacted(item)


def _hold(found: Found) -> str:
    item = found.item
    by = "root" if item.held_by == 0 else item.work.user
    return f"{by} has held it, and can let it start with `moorage release {item.id}`."


def _ending(name: str, item: Json) -> str:
    sentence = f"{name} never started"
    if item["start"] is not None and item["end"] is not None:
        sentence = (
            f"{name} ran for {duration(item['end'] - item['start'])} on {some(item['nodes'])}"
        )
    return f"{sentence}: {item['reason']}." if item["reason"] else f"{sentence}."


def _with_loss(item: Json, attempts: Sequence[Record]) -> Json:
    """The item with what one of these attempts has lost, if it names no loss yet."""
    losses = (each.lost_output for each in reversed(attempts) if each.lost_output)
    return item | {"lost_output": item["lost_output"] or next(losses, "")}


def _losses(attempts: Sequence[Record], item: Json) -> list[str]:
    """The last few attempts whose output was cut or lost."""
    losses = [
        f"Attempt {each.attempt.number} of {each.attempt.name}: {each.lost_output}."
        for each in attempts
        if each.lost_output
    ]
    earlier = [f"{item['lost_output']}."] if item["lost_output"] else []
    return losses[-_MOST_FAILURES:] or earlier


def _failures(attempts: Sequence[Record], whole: str) -> Iterator[str]:
    """The last few that ran and did not succeed, but for the one whose end is that of the whole."""
    failed = [r for r in attempts if r.start is not None and r.state.final and r.reason]
    failed = [r for r in failed if not (r.last and r.attempt.name == whole)]
    for record in failed[-_MOST_FAILURES:]:
        attempt = record.attempt
        yield f"Attempt {attempt.number} of {attempt.name}: {describe(record.reason)}."
