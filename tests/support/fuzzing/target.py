"""What is fuzzed: any bytes are read, and if they can be, they are planned, played and drawn."""

import json
import re
from contextlib import suppress

import moorage
from moorage.report.html.pages import outcome_page, plan_page
from samples import SAMPLES

_SMALL, _STEPS = 300, 2000
_TOKEN = re.compile(rb"[0-9]+(?:\.[0-9]+)?|[\w\x80-\xff]+|\s+|.", re.DOTALL)
_NUMBERS = b"0 -1 1 7 0.001 1e-9 1e99 nan inf 4294967296 99999999999 999999999999999999999".split()
_WORDS = [*b'null [] {} "" - , : | ; = * \\ <script> \x1b[2J \xff \xc2\xb2'.split(), b"", b"\n"]
_NODES = b'nodes: [{name: "n[01-03]", cpu: 8, memory: 8Gi}]\nnetwork: {bandwidth: 1MB/s}'


def mutated(data, chance):
    """With one word or number changed, or one line left out or repeated."""
    by_line = chance.random() < 0.2
    pieces = data.splitlines(keepends=True) if by_line else _TOKEN.findall(data)
    places = [at for at, piece in enumerate(pieces) if by_line or piece[:1].isalnum()]
    if not places:
        return data
    at, other = chance.choice(places), pieces[chance.choice(places)]
    if by_line:
        pieces[at] = chance.choice([b"", other, pieces[at] * 2])
    elif pieces[at][:1].isdigit() and chance.random() < 0.8:
        pieces[at] = chance.choice(_NUMBERS)
    else:
        pieces[at] = chance.choice([other, chance.choice(_WORDS)])
    return b"".join(pieces)


def exercise(data, folder):
    """How many results it gave. Anything that it raises is a fault of ours."""
    (given := folder / "given").write_bytes(data)
    try:
        alone = moorage.load(given)
    except moorage.InputError as error:
        _check_message(error)
        return 0
    # Settings are of no effect without a log, nor is work without nodes.
    more = SAMPLES["sacct"].encode() if not (alone.work or alone.log) else _NODES
    (other := folder / "other").write_bytes(more)
    workloads = [alone] if alone.cluster or alone.log else []
    with suppress(moorage.InputError):
        workloads.append(moorage.load(given, other))
    return sum(_results(workload) for workload in workloads if _is_small(workload))


def _results(workload):
    uses = [
        (lambda: moorage.plan(workload, steps=_STEPS, max_moves=2), plan_page),
        (lambda: moorage.simulate(workload, steps=_STEPS), _page),
        (lambda: moorage.score(workload), _page),
    ]
    count = 0
    for use, page in uses:
        try:
            result = use()
        except moorage.InputError as error:
            _check_message(error)
            continue
        json.dumps(result.to_dict(), allow_nan=False)
        page(result)
        count += 1
    return count


def _page(outcome):
    return outcome_page(outcome, title="")


def _check_message(error):
    assert str(error).replace("\n", "").isprintable(), ascii(str(error))
    assert str(error)


def _is_small(workload):
    """A million jobs are a matter for the benchmarks."""
    sizes = [len(workload.cluster.nodes) if workload.cluster else 0]
    sizes += [container.count for service in workload.services for container in service.containers]
    sizes += [max(job.step.count, len(job.array or ())) for job in workload.jobs]
    return max(sizes) < _SMALL
