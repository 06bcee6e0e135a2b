"""JSON, read by the standard parser. Lines are looked for only when there is something to say."""

import json
import re
from collections.abc import Iterator, Mapping

from moorage.formats import limits
from moorage.formats.source import Source
from moorage.formats.workload.document import Document, Keys, Reading
from moorage.model.errors import InputError

_TOKEN = re.compile(r'"(?>[^"\\]++|\\.)*+"|\r\n?|[\n{}\[\],]|[^\s{}\[\],:"]+')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _JsonDocument(Document):
    _found: Mapping[Keys, int] | None = None

    def find_lines(self) -> Mapping[Keys, int]:
        if self._found is None:
            text = self.source.text.rstrip()
            one_line = "\n" not in text and "\r" not in text
            self._found = {(): 1} if one_line else dict(_places(text))
        return self._found


def parse_json(source: Source, reading: Reading) -> Document:
    """Raises `json.JSONDecodeError` for what may yet be YAML."""
    repeats = False

    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        nonlocal repeats
        result = dict(pairs)
        repeats |= len(result) < len(pairs)
        return result

    try:
        tree = json.loads(
            source.text,
            object_pairs_hook=mapping,
            parse_int=str,
            parse_float=str,
            parse_constant=str,
        )
    except RecursionError:
        cause = f"is nested more than {limits.NESTING} deep."
        raise InputError.of(cause, "Check its brackets.", source.at()) from None
    _refuse_half_characters(source)
    document = _JsonDocument(source, reading, tree)
    if repeats:
        _complain_of_repeats(document)
    return document


def _refuse_half_characters(source: Source) -> None:
    """JSON can spell half of a surrogate pair, which no file or process could be given."""
    if not _ESCAPED_SURROGATE.search(source.text):
        return
    for token in _TOKEN.finditer(source.text):
        if "\\u" in token[0] and _SURROGATE.search(json.loads(token[0])):
            origin = source.at(source.line_of(token.start()))
            cause = "a \\u escape here stands for half of a character."
            raise InputError.of(cause, "Write the character itself.", origin)


def _complain_of_repeats(document: Document) -> None:
    first: dict[Keys, int] = {}
    repeated: Keys | None = None
    for keys, line in _places(document.source.text):
        if repeated and len(keys) > len(repeated) and keys[: len(repeated)] == repeated:
            continue  # What a repeated key holds would seem to be repeated too.
        if keys in first:
            document.complain_of_repeat(keys, first[keys], line)
            repeated = keys
        first.setdefault(keys, line)
    if repeated is None:
        origin = document.source.at()
        document.reading.errors.add(origin, "a key is given twice.", "Keep one of them.")


def _places(text: str) -> Iterator[tuple[Keys, int]]:
    """Every key and list entry of well-formed JSON, with its line."""
    yield (), 1
    keys: list[str | int] = []
    line, expects_entry = 1, False
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token[0] in "\r\n":
            line += 1
            continue
        if token in "]}":
            keys.pop()
        elif expects_entry:
            last = keys[-1]
            keys[-1] = last + 1 if isinstance(last, int) else json.loads(token)
            if len(keys) <= limits.NESTING:
                yield tuple(keys), line
        if token in "[{":
            keys.append(-1 if token == "[" else "")
        expects_entry = token in ("[", "{", ",")
