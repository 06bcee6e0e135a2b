"""A quick, seeded round of what `make fuzz` does at length."""

import os
import random

import pytest

from fuzzing.target import exercise, mutated
from samples import SAMPLES

ROUNDS = int(os.environ.get("MOORAGE_TEST_CASES", "12"))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_gives_a_result_or_a_message(tmp_path, name):
    sample, chance = SAMPLES[name].encode(), random.Random(name)
    assert exercise(sample, tmp_path)
    for _ in range(ROUNDS):
        exercise(mutated(mutated(sample, chance), chance), tmp_path)
