import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.model.wording import listed
from moorage.report.text import clipped, plain


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b[2Jgone", r"\x1b[2Jgone"),
        ("\x9b2J", r"\x9b2J"),
        ("two\r\nlines", r"two\r\nlines"),
        ("\u202egnp.exe", r"\u202egnp.exe"),
        (b"caf\xe9".decode(errors="surrogateescape"), r"caf\udce9"),
        ("żółć 日本 [red]", "żółć 日本 [red]"),
    ],
)
def test_what_could_steer_a_terminal_is_spelled_out(text, shown):
    assert plain(text) == shown


@given(st.text(st.characters()))
def test_no_control_character_is_left(text):
    assert not {unicodedata.category(c) for c in plain(text)} & {"Cc", "Cs", "Zl", "Zp"}
    assert plain(plain(text)) == plain(text)


def test_a_long_name_keeps_both_its_ends():
    assert clipped("pipeline/align-sample-0042", 18) == "pipeline/a...-0042"
    assert clipped("short", 18) == "short"


def test_lists_read_as_in_a_sentence():
    assert [listed("abc"[:n]) for n in range(4)] == ["", "a", "a and b", "a, b and c"]
