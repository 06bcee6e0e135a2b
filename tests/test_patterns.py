"""Before 3.11.5, as in Debian 12, `(?:...)*+` keeps what its last, failed round had matched.

`(?>...)*+` means the same, and is right in every release (CPython's gh-106052).
"""

import re
from pathlib import Path

SOURCE = Path(__file__).parent.parent / "src"


def possessive_groups(line):
    """Where each begins."""
    opened = []
    for token in re.finditer(r"\\.|\(|\)(?P<possessive>[*+?]\+)?", line):
        if token[0] == "(":
            opened.append(token.start())
        elif token[0][0] == ")" and opened:
            start = opened.pop()
            if token["possessive"]:
                yield start


def test_a_group_that_repeats_possessively_is_atomic():
    lines = [line for file in SOURCE.rglob("*.py") for line in file.read_text().splitlines()]
    groups = [line[start:] for line in lines for start in possessive_groups(line)]
    assert groups
    assert [group for group in groups if not group.startswith("(?>")] == []
