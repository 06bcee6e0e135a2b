"""Parses YAML and JSON into documents that know the line of each value.

YAML is built from the parser's events, which keeps `no`, `010` and `1:30:00` as they were typed.
PyYAML's own composer recurses in C, so a deep file would crash it before any limit was checked.

JSON is read by the standard parser, and its lines are found only when there is an error to report.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NoReturn

import yaml

from moorage.files import limits
from moorage.files.diagnostics import printable, quoted, shown
from moorage.files.source import Source
from moorage.model.errors import InputError
from moorage.spec.document import Document, Keys, ReadContext

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset(["", "null", "Null", "NULL"])
_MERGE = "<<"
_NEXT = {"entry": "entry", "key": "value", "value": "key"}
_CURLY = ("\N{LEFT DOUBLE QUOTATION MARK}", "\N{LEFT SINGLE QUOTATION MARK}", "\u201e")
"""The quotes that a word processor or a chat puts in, which YAML takes as part of the text."""
_STRAIGHTEN = 'Type the quotes again, as ". To keep curly ones, put " around them.'
_TITLE = re.compile(r"\s*+((?:\w|//)[^\r\n:=]*+)[\r\n]")
_CHARACTERS_PER_VALUE = 100
"""A long text counts as several values towards the limit on aliases."""

_TOKEN = re.compile(r'"(?>[^"\\]++|\\.)*+"|\r\n?|[\n{}\[\],]|[^\s{}\[\],:"]+')
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_yaml(
    source: Source, reading: ReadContext, nesting: int = limits.NESTING
) -> list[Document]:
    """Parse each document of a file, which `---` divides. None may be deeper than `nesting`."""
    builder = _YamlBuilder(source, reading, nesting)
    try:
        return list(builder.documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(source, error, nesting) from None
    except yaml.reader.ReaderError as error:
        character = chr(error.character)
        origin = source.at(source.line_of(source.text.find(character)))
        cause = f"the control character {printable(character)} is not allowed in YAML."
        raise InputError.of(cause, "Remove it.", origin) from None


def top_level_keys(opening: str) -> set[str]:
    """Return the top-level keys in the first part of a YAML or JSON file, as far as it parses.

    For a document that is a list, these are the keys of its entries.
    """
    keys: set[str] = set()
    within: list[str] = []  # For each open collection, what comes next: entry, key or value.
    with suppress(yaml.YAMLError):
        for event in yaml.parse(opening, Loader=_LOADER):
            if isinstance(event, yaml.CollectionEndEvent):
                within.pop()
            elif isinstance(event, yaml.NodeEvent):
                if isinstance(event, yaml.ScalarEvent) and within in (["key"], ["entry", "key"]):
                    keys.add(event.value)
                if within:
                    within[-1] = _NEXT[within[-1]]
                if isinstance(event, yaml.CollectionStartEvent):
                    within.append("key" if isinstance(event, yaml.MappingStartEvent) else "entry")
    return keys


def _too_deep(nesting: int) -> tuple[str, str]:
    return f"this is nested more than {nesting} deep.", "Flatten it."


class _YamlBuilder:
    def __init__(self, source: Source, reading: ReadContext, nesting: int) -> None:
        self._nesting = nesting
        self._events: Iterator[yaml.Event] = yaml.parse(source.text, Loader=_LOADER)
        self._document = Document(source, reading)
        self._lines: dict[Keys, int] = {}
        self._anchors: dict[str, tuple[object, int]] = {}
        """Each anchor's value, and the number of values that it expands to."""
        self._values = self._aliased = 0

    def documents(self) -> Iterator[Document]:
        source, reading = self._document.source, self._document.reading
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                top = next(self._events)
                self._lines = {(): _line(top)}
                self._document = Document(source, reading, lines=self._lines)
                self._document.tree = self._value_or_none(top, ())
                yield self._document

    def _value_or_none(self, event: yaml.Event, keys: Keys) -> object:
        value = self._value(event, keys)
        bare = isinstance(event, yaml.ScalarEvent) and not event.style and not event.tag
        return None if bare and value in _NULLS else value

    def _value(self, event: yaml.Event, keys: Keys) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        assert isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            cause = f"{quoted(event.tag)} is a YAML tag, which means nothing here."
            self._fail(event, cause, "Put a value that begins with ! in quotes.")
        if len(keys) > self._nesting:
            self._fail(event, *_too_deep(self._nesting))
        before = self._values
        self._values += 1
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = event.value
            if event.value.startswith(_CURLY) and not event.style:
                self._fail(event, f"{shown(event.value)} begins with a curly quote.", _STRAIGHTEN)
            self._values += len(event.value) // _CHARACTERS_PER_VALUE
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(keys)
        else:
            value = self._mapping(keys)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before
        return value

    def _list(self, keys: Keys) -> list[object]:
        entries: list[object] = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            own = (*keys, len(entries))
            self._lines[own] = _line(event)
            entries.append(self._value(event, own))
        return entries

    def _mapping(self, keys: Keys) -> dict[str, object]:
        entries: dict[str, object] = {}
        merged: dict[str, object] = {}
        last: yaml.Event | None = None
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._value(event, (*keys, ""))
            if not isinstance(key, str):
                remedy = "Put text that holds { or [ in quotes."
                self._fail(event, "a list or a mapping stands where a key belongs.", remedy)
            own = (*keys, key)
            if key in entries:
                self._document.report_repeat(own, self._lines[own], _line(event))
            self._lines[own] = _line(event)
            before, last = last, next(self._events)
            value = self._value_or_none(last, own)
            if value is None and (whole := _cut_by_comma(before, event, last)):
                remedy = f"Write {quoted(whole)} in its quotes, or decimals with a point."
                self._fail(event, f"within braces, the comma cuts {shown(whole)} in two.", remedy)
            if key == _MERGE:
                merged = self._merged(event, value) | merged
            else:
                entries[key] = value
        return merged | entries if merged else entries

    def _merged(self, event: yaml.Event, value: object) -> dict[str, object]:
        """Return what `<<` merges in. Among several mappings, the first takes precedence."""
        merged: dict[str, object] = {}
        for mapping in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(mapping, dict):
                self._fail(event, "<< merges only mappings.", "Write <<: *name.")
            merged |= mapping
        return merged

    def _alias(self, event: yaml.AliasEvent) -> object:
        if event.anchor not in self._anchors:
            cause = f"the YAML anchor &{event.anchor} is not defined above."
            self._fail(event, cause, "Define it, or put a value that begins with * in quotes.")
        value, size = self._anchors[event.anchor]
        self._values += size
        self._aliased += size
        if self._aliased > limits.ALIASED_VALUES:
            cause = f"the aliases up to here stand for more than {limits.ALIASED_VALUES:,} values."
            self._fail(event, cause, "Use count, array or policy.defaults in their place.")
        return value

    def _fail(self, event: yaml.Event, cause: str, remedy: str) -> NoReturn:
        raise InputError.of(cause, remedy, self._document.source.at(_line(event)))


def _cut_by_comma(before: yaml.Event | None, key: yaml.Event, value: yaml.Event) -> str | None:
    """Detect `{cpu: 0,5}`, which YAML reads as a `cpu` of 0 and a key `5` without a value."""
    if not (isinstance(before, yaml.ScalarEvent) and isinstance(key, yaml.ScalarEvent)):
        return None
    is_cut = before.value and not before.style and _gap(before, key) == 1 and _gap(key, value) == 0
    return f"{before.value},{key.value}" if is_cut else None


def _gap(first: yaml.Event, second: yaml.Event) -> int | None:
    """Return the number of characters between two events, if they are on one line."""
    end, start = first.end_mark, second.start_mark
    return start.column - end.column if end and start and start.line == end.line else None


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _syntax_error(source: Source, error: yaml.MarkedYAMLError, nesting: int) -> InputError:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in (error.problem or ""):  # libyaml looks ahead, and may notice first.
        return InputError.of(*_too_deep(nesting), source.at(line))
    cause = f"this is not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        cause += f", {error.context} that begins on line {error.context_mark.line + 1}"
    # The parser may notice an error only on the line after it.
    nearby = list(islice(source.lines(), max(line - 2, 0), line))
    remedy = _remedy("".join(nearby), source)
    return InputError.of(printable(cause) + ".", remedy, source.at(line))


def _remedy(text: str, source: Source) -> str:
    """Suggest a fix, given the text around a syntax error."""
    if re.search(r"^ *\t", text, re.MULTILINE):
        return "Indent with spaces: YAML does not allow tabs there."
    if "```" in text:
        return "Remove the ``` lines that were pasted with it, and all that is outside them."
    if "\N{NO-BREAK SPACE}" in text:
        return "A space here or in the line above is a no-break space: type it again."
    if any(quote in text for quote in _CURLY):
        return _STRAIGHTEN
    if title := _TITLE.match(source.text):
        return f"If {quoted(title[1].strip())} is a title or a comment, remove it."
    return 'Check the indentation, and put a value that holds ": ", "[" or "{" in quotes.'


class _JsonDocument(Document):
    _found: Mapping[Keys, int] | None = None

    def find_lines(self) -> Mapping[Keys, int]:
        if self._found is None:
            text = self.source.text.rstrip()
            one_line = "\n" not in text and "\r" not in text
            self._found = {(): 1} if one_line else dict(_json_lines(text))
        return self._found


def parse_json(source: Source, reading: ReadContext) -> Document:
    """Parse JSON. Raises `json.JSONDecodeError` for text that may still be YAML."""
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
    _refuse_surrogates(source)
    document = _JsonDocument(source, reading, tree)
    if repeats:
        _report_repeats(document)
    return document


def _refuse_surrogates(source: Source) -> None:
    """Refuse unpaired surrogates, which JSON can spell but no file or process can be given."""
    if not _ESCAPED_SURROGATE.search(source.text):
        return
    for token in _TOKEN.finditer(source.text):
        if "\\u" in token[0] and _SURROGATE.search(json.loads(token[0])):
            origin = source.at(source.line_of(token.start()))
            cause = "a \\u escape here is an unpaired Unicode surrogate."
            raise InputError.of(cause, "Write the character itself.", origin)


def _report_repeats(document: Document) -> None:
    first: dict[Keys, int] = {}
    repeated: Keys | None = None
    for keys, line in _json_lines(document.source.text):
        if repeated and len(keys) > len(repeated) and keys[: len(repeated)] == repeated:
            continue  # What a repeated key holds would seem to be repeated too.
        if keys in first:
            document.report_repeat(keys, first[keys], line)
            repeated = keys
        first.setdefault(keys, line)
    if repeated is None:
        origin = document.source.at()
        document.reading.errors.add(origin, "a key is given twice.", "Keep one of them.")


def _json_lines(text: str) -> Iterator[tuple[Keys, int]]:
    """Yield every key and list entry of well-formed JSON, with its line."""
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
