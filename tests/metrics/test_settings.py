"""Every setting of the score has its effect."""

import numpy as np
import pytest

from histories import history, row
from moorage.metrics.scorecard import scorecard
from moorage.model.errors import InputError
from moorage.model.policy import JobClass, Scoring

HOUR = 3_600
JOBS = (
    row(0, HOUR, 4 * HOUR, cpu=4, user="ana", account="physics", name="gromacs-1"),
    row(0, 3 * HOUR, 4 * HOUR, cpu=1, user="bo", account="biology", name="blast"),
)


def score(*rows, **settings):
    return scorecard(history(*rows), {"cpu": 8000}, Scoring(**settings))


@pytest.mark.parametrize(
    ("conditions", "wait"),
    [
        ({}, HOUR),
        ({"max_cpu": 1000}, 3 * HOUR),
        ({"min_cpu": 1000}, 2 * HOUR),
        ({"users": ("bo",)}, 3 * HOUR),
        ({"accounts": ("physics",)}, HOUR),
        ({"names": ("x", "b?ast")}, 3 * HOUR),
        ({"names": ("gromacs",)}, None),
        ({"names": ("gromacs*",), "users": ("bo",)}, None),
    ],
)
def test_a_class_is_chosen_by_size_user_account_or_name(conditions, wait):
    card = score(*JOBS, job_class=JobClass(**conditions))
    assert card.metrics.mean_class_wait == wait
    assert card.efficiency.terms["class_wait"] == (wait and pytest.approx(HOUR / (HOUR + wait)))


def test_further_classes_and_functions_are_terms_with_weights():
    efficiency = score(
        *JOBS,
        classes={"small": JobClass(max_cpu=1000)},
        functions={"narrow": lambda past: np.mean(past.cpu <= 1000), "void": lambda _: np.nan},
        weights={"small": 1, "narrow": 3, "void": 5},
    ).efficiency
    assert list(efficiency.terms.items())[5:] == [
        ("small", pytest.approx(0.25)),
        ("narrow", 0.5),
        ("void", None),
    ]
    assert efficiency.score == pytest.approx((0.25 + 3 * 0.5) / 4)


@pytest.mark.parametrize("value", [1.5, -0.1, np.inf, "0.5", [0.5], np.zeros(2), 10**400, 1j])
def test_a_function_must_return_a_share(value):
    with pytest.raises(InputError, match=r'(?s)"own" returned .*from 0 to 1'):
        score(*JOBS, functions={"own": lambda _: value})


def test_a_function_that_fails_is_named_with_its_line():
    with pytest.raises(InputError, match=r'test_settings.py:\d+: .*"own" failed with ZeroDiv'):
        score(*JOBS, functions={"own": lambda _: 1 / 0})


def test_a_function_cannot_change_the_history():
    past = history(*JOBS)
    scorecard(past, {}, Scoring(functions={"own": lambda seen: seen.start.fill(0)}))
    assert past.start.tolist() == [HOUR, 3 * HOUR]
