"""The one layout of terminal tables."""

import io

import pytest

from moorage.report.screen import Screen

LONG = "align-" + "sample-" * 12 + "7"


def table(rows, width, **options):
    stream = io.StringIO()
    Screen(stream, width).table(rows, **options)
    return stream.getvalue().splitlines()


@pytest.mark.parametrize("width", [0, 20, 80])
def test_no_name_is_shortened_or_broken_in_any_column(width):
    words = " ".join(table([[LONG, f"waits for {LONG} to end"]], width)).split()
    assert words == [LONG, "waits", "for", LONG, "to", "end"]


def test_one_long_name_does_not_push_the_other_rows_aside():
    rows = [["a", "1", "first"], [LONG, "2", "second"], ["bc", "30", "third"]]
    assert table(rows, 0, right=[1], widest=32) == [
        "a    1  first",
        f"{LONG}   2  second",
        "bc  30  third",
    ]


def test_wide_letters_count_twice_in_wrapping():
    assert table([["id", "学習学習 " * 4]], 28) == [
        "id  学習学習 学習学習",
        "    学習学習 学習学習",
    ]
