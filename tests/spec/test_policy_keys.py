import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.model.errors import InputError
from moorage.model.policy import PRESETS, TERMS, JobClass, for_efficiency
from moorage.model.queue_policy import (
    Backfill,
    BackfillOrder,
    Limit,
    Multifactor,
    PriorityWeights,
    QueuePolicy,
    Scan,
)
from moorage.spec.writing import policy_file, queue_keys


def test_queue_keys_refine_the_preset_but_an_order_is_whole(read):
    queue = read(
        "policy: {preset: fair-share, queue: {starvation: 2d, depth: 3, backfill_order: shortest}}",
        "policy: {queue: {order: {estimate: -0.5, fair_share: 1}, half_life: never}}",
    ).policy.queue
    order = PriorityWeights(age=0, estimate=-0.5, fair_share=1)
    assert queue == QueuePolicy(Backfill.EASY, 3, BackfillOrder.SHORTEST, order, 172_800, math.inf)


def test_a_later_file_can_take_a_setting_back(read):
    first = "policy: {preset: slurm, queue: {starvation: 1h}}"
    queue = read(first, "policy: {queue: {starvation: never, backfill: none}}").policy.queue
    assert queue == QueuePolicy(Backfill.NONE, order=Multifactor())
    queue = read(first, "policy: {queue: {backfill: easy, depth: 2}}").policy.queue
    assert (queue.depth, queue.scan) == (2, None)


def test_slurms_settings_are_refined_key_by_key(read):
    queue = read(
        "policy: {preset: slurm, queue: {multifactor: {age: 5}, scan: {jobs_per_user: 3}}}",
        "policy: {queue: {multifactor: {qos: 7}, scan: {window: 2h, jobs_per_user: 0}}}",
    ).policy.queue
    assert (queue.order, queue.scan) == (Multifactor(age=5, qos=7), Scan(window=7200))


@pytest.mark.parametrize(
    ("texts", "flags"),
    [
        (["policy: {preset: efficiency}", "policy: {efficiency: %s}"], {}),
        (["policy: {efficiency: %s}", "policy: {preset: efficiency}"], {}),
        (["policy: {preset: fcfs, efficiency: %s}"], {"preset": "efficiency"}),
    ],
)
def test_the_efficiency_preset_sees_the_final_weights(read, texts, flags):
    texts = [text.replace("%s", "{utilization: 1, first_job: 9}") for text in texts]
    policy = read(*texts, **flags).policy
    assert policy.scoring.weights == {"utilization": 1, "first_job": 9}
    assert policy.queue == for_efficiency(policy.scoring)


def test_a_named_user_has_the_general_limits_but_for_their_own(read):
    policy = read(
        "policy: {limits: {user: {running: 2, resources: {gpu: 4}}}, shares: {ana: 3}}",
        "policy: {limits: {user: {cpu: 8}, users: {ana: {running: 5, resources: {gpu: 0}}}}}",
    ).policy
    assert policy.limits == (
        Limit(running=2, resources={"gpu": 4000, "cpu": 8000}, exempt=frozenset(["ana"])),
        Limit(user="ana", running=5, resources={"gpu": 0, "cpu": 8000}),
    )
    assert policy.accounts.user_shares == {("ana", ""): 3}


SCORE = """
    policy:
      score:
        window: 12h
        patience: 30m
        class: {min_cpu: 64}
        classes: {students: {accounts: edu, names: ["hw*"], max_cpu: 500m}}
        functions: {energy: terms.py:energy}
"""


def test_added_terms_weigh_as_much_as_the_others_until_weights_are_given(read):
    scoring = read(SCORE).policy.scoring
    assert (scoring.window, scoring.patience) == (43_200, 1_800)
    assert scoring.job_class == JobClass(min_cpu=64_000)
    assert scoring.classes["students"] == JobClass(max_cpu=500, accounts=("edu",), names=("hw*",))
    assert scoring.weights == dict.fromkeys([*TERMS, "students", "energy"], 1)
    weighed = read("policy: {efficiency: {utilization: 1, energy: 2}}", SCORE)
    assert weighed.policy.scoring.weights == {"utilization": 1, "energy": 2}


def test_a_function_is_imported_at_its_first_call_and_prints_to_standard_error(read, capsys):
    Path("terms.py").write_text("print('imported')\ndef energy(history): return history / 4")
    energy = read(SCORE).policy.scoring.functions["energy"]
    assert capsys.readouterr() == ("", "")
    assert [energy(1), energy(2)] == [0.25, 0.5]
    assert capsys.readouterr() == ("", "imported\n")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (None, "in a file that does not exist"),
        ("energy = 3", "Write def energy(history)"),
        ("def energy(:", "SyntaxError"),
        ("import sys\nsys.exit(3)", "failed on line 2 with SystemExit"),
        ("def energy(history):\n    return 1 / 0", "failed on line 2 with ZeroDivisionError"),
    ],
)
def test_a_function_that_is_missing_or_fails_is_named(read, code, words):
    if code:
        Path("terms.py").write_text(code)
    with pytest.raises(InputError, match=r"^a:7: the function .*terms\.py:energy") as refusal:
        read(SCORE).policy.scoring.functions["energy"](None)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("queue: {order: {age: 1}, multifactor: {age: 1}}", "cannot be combined with order"),
        ("queue: {order: {fairshare: 1}}", 'Did you mean "fair_share"?'),
        ("queue: {backfill: none, depth: 2}", "but backfill is none"),
        ("preset: fcfs, queue: {backfill_order: shortest}", "but backfill is none"),
        ("preset: fcfs, queue: {backfill: eazy, depth: 2}", 'Did you mean "easy"?'),
        ("queue: {scan: {jobs: 5}}", "needs backfill: conservative"),
        ("preset: slurm, queue: {depth: 2}", "scan.jobs"),
        ("queue: {starvation: 0}", "less than a second"),
        ("limits: {user: {running: 0}}", "out of range"),
        ("limits: {users: {ana: {runing: 1}}}", 'Did you mean "running"?'),
        ("efficiency: {utilisation: 1}", 'Did you mean "utilization"?'),
        ("score: {clas: {min_cpu: 1}}", 'Did you mean "class"?'),
        ("score: {class: {user: ana}}", 'Did you mean "users"?'),
        ("score: {class: {min_cpu: 2, max_cpu: 1}}", "is above max_cpu"),
        ("score: {classes: {first_job: {users: ana}}}", "name of another term"),
        ("score: {classes: {x: {users: a}}, functions: {x: 'a.py:f'}}", "name of another term"),
        ("score: {functions: {x: a.py}}, efficiency: {x: 1}", "like terms.py:energy"),
    ],
)
def test_a_mistake_is_one_error_that_explains_it(fault, keys, words):
    assert words in fault(f"policy: {{{keys}}}")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("efficiency: {first_job: 1}", "keeping the rest of the cluster empty"),
        ("efficiency: {utilization: 0, first_job: 1}", "gives utilization no weight"),
        ("limits: {users: {ana: {resources: {gpus: 1}}}}", 'no node has.\nDid you mean "gpu"?'),
        ("queue: {multifactor: {billing: {mem: 1}}}", "billing.mem is a resource that no node"),
        ("queue: {half_life: 1d}", "fair share weighs nothing"),
    ],
)
def test_a_doubtful_policy_gets_a_warning(read, keys, words):
    (warning,) = read(f"policy: {{{keys}}}", "nodes: [{name: n, resources: {gpu: 1}}]").warnings
    assert words in str(warning)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_whole_policy_is_written_and_loads_back(read, preset):
    rest = """
        policy:
          limits: {user: {memory: 3GB}, users: {"null": {cpu: 0.5}}, job: {time_limit: 90.5}}
          shares: {ana: 2}
          objectives: {nodes: 1}
          failover: 0
          cpu: {strict: true, period: 10ms}
    """
    policy = read(SCORE, rest, preset=preset).policy
    assert read("policy: {preset: fcfs}", policy_file(policy, "Why\n\nand how")).policy == policy


PULLS, POINTS = st.floats(-1e6, 1e6), st.integers(0, 2**32 - 1)
SPANS, COUNTS = st.floats(1, 1e11), st.integers(1, 10**6)
ORDERS = st.builds(PriorityWeights, *[PULLS] * 6) | st.builds(
    Multifactor,
    *[POINTS] * 5,
    resources=st.just({}) | st.just({"gpu": -5}),
    max_age=SPANS,
    favor_small=st.booleans(),
    fair_tree=st.booleans(),
    billing=st.just({}) | st.just({"memory": 0.25}),
)
BACKFILLS = (
    st.just(QueuePolicy(Backfill.NONE))
    | st.builds(
        QueuePolicy, st.just(Backfill.EASY), st.none() | COUNTS, st.sampled_from(BackfillOrder)
    )
    | st.builds(
        QueuePolicy,
        st.just(Backfill.CONSERVATIVE),
        scan=st.builds(Scan, SPANS, SPANS, COUNTS, st.none() | COUNTS),
    )
)


@settings(max_examples=50)
@given(BACKFILLS, ORDERS, st.none() | SPANS, st.just(math.inf) | SPANS)
def test_any_queue_is_written_and_loads_back(read, queue, order, starvation, half_life):
    queue = replace(queue, order=order, starvation=starvation, half_life=half_life)
    policy = read(json.dumps({"policy": {"queue": queue_keys(queue)}})).policy
    assert policy.queue == queue
    assert read(policy_file(policy)).policy == policy
