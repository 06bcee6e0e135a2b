"""Parses the placement spec of YARN's distributed shell, such as `zk(3),NOTIN,NODE,zk:hbase(5)`."""

import re
from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate
from pathlib import PurePath
from typing import NoReturn, TypeVar

from moorage.files import limits, quantities
from moorage.files.diagnostics import BadValueError, quoted
from moorage.files.source import STDIN, Source, name_of
from moorage.importers.yarn import schema as values
from moorage.importers.yarn.application import (
    ALL,
    APP_ID,
    APP_TAG,
    NOT_SELF,
    SELF,
    AllOf,
    AnyOf,
    Application,
    Condition,
    Count,
    Rule,
    attribute,
)
from moorage.model.errors import InputError
from moorage.model.resources import MIB, MILLI, Resources
from moorage.model.work import Container, Service
from moorage.spec import fields, schema
from moorage.spec.document import Document, Names, Place, ReadContext

_Value = TypeVar("_Value")

_WORD = r"""[^\s,:()=!#"']++"""
_OPENING = re.compile(
    rf"""(?>\s|\#[^\r\n]*+)*+["']?\s*+(?![{{\[]){_WORD}\s*+"""
    r"""(?:\(\s*+[-+.\w]*+\s*+\)|=\s*+-?\d++\s*+(?:[,:"'#]|\Z))"""
)
# Quotes are skipped like comments, because a spec is often copied from a command line.
_TOKEN = re.compile(rf"""\#[^\r\n]*+|({_WORD}|!=|[^\s"'])""")
_SHELL_MEMORY = 10 * MIB
"""The memory that the distributed shell requests by default."""
_FORMS = (
    "Write IN,NODE,zk or NOTIN,RACK,zk or CARDINALITY,NODE,zk,0,2 or java=1.8, "
    "or AND(...:...) or OR(...:...) of those."
)


def is_spec(source: Source) -> bool:
    return bool(_OPENING.match(source.text))


def read_spec(source: Source, reading: ReadContext, defaults: schema.Defaults) -> Application:
    """Read one service, named after the file, with a container for each source tag."""
    cpu = MILLI if defaults.cpu is None else defaults.cpu
    request = Resources(cpu, _SHELL_MEMORY if defaults.memory is None else defaults.memory)
    parser, names = _Parser(source), Names()
    containers, rules = [], []
    while parser.skip_colons():
        line = parser.line
        tag, count = parser.source_tag()
        key = f"the constraint of {tag}"
        place = Place(Document(source, reading, lines={(): line}), (key,))
        names.claim(tag, Place(place.document))
        if count:
            containers.append(
                Container(name=tag, count=count, request=request, origin=place.origin)
            )
        if parser.take(","):
            rule = Rule(place, tag, parser.condition(depth=0))
            rules += [rule] if count else []
        parser.end_item()
    if not containers:
        raise InputError.of("asks for no containers.", "Write a count above 0.", source.at())
    service = Service(name=_name(source), containers=tuple(containers), origin=source.at())
    return Application(Place(Document(source, reading)), service, tuple(rules))


def _name(source: Source) -> str:
    stem = "" if source.name == name_of(STDIN) else PurePath(source.name.removesuffix(".gz")).stem
    stem = re.sub(r"[\s,]+", "-", stem)[: limits.NAME_LENGTH]
    return stem if stem and not stem.isdecimal() else f"app{stem}"


class _Parser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._tokens = (token for token in _TOKEN.finditer(source.text) if token[1])
        self._line_ends = list(accumulate(map(len, source.lines())))
        self._next, self._position = "", 0
        self._advance()

    @property
    def line(self) -> int:
        return bisect_right(self._line_ends, self._position) + 1

    def take(self, token: str) -> bool:
        found = self._next == token
        if found:
            self._advance()
        return found

    def skip_colons(self) -> bool:
        """Skip colons, and return True if there is more to read."""
        while self.take(":"):
            pass
        return bool(self._next)

    def end_item(self) -> None:
        if self._next not in ("", ":"):
            self._expected('":"', "Write a colon between two source tags, as in zk(3):hbase(5).")

    def source_tag(self) -> tuple[str, int]:
        tag = self._parsed("the source tag", self._word("a source tag"), fields.name)
        bracket = self.take("(")
        if not bracket and not self.take("="):
            self._expected("a number of containers", "Write a source tag like zk(3) or zk=3.")
        count = self._parsed(
            f"the count of {quoted(tag)}",
            self._word("a number of containers"),
            lambda text: quantities.whole(text, 0, limits.COUNT),
        )
        if bracket:
            self._close()
        return tag, count

    def condition(self, depth: int) -> Condition:
        if depth > limits.NESTING:
            self._refuse(f"AND and OR are nested more than {limits.NESTING} deep.", "Flatten them.")
        word = self._word("a constraint")
        if word.lower() in ("and", "or") and self.take("("):
            parts = [self.condition(depth + 1)]
            while self.take(":"):
                parts.append(self.condition(depth + 1))
            self._close()
            return AllOf(tuple(parts)) if word.lower() == "and" else AnyOf(tuple(parts))
        if (equal := self.take("=")) or self.take("!="):
            return attribute(word, self._words("a value"), equal=equal)
        if word.lower() not in ("in", "notin", "cardinality") or not self.take(","):
            self._refuse(f"{quoted(word)} does not begin a constraint.", _FORMS)
        return self._counts(word.lower(), *self._words("a scope or a target"))

    def _counts(self, operator: str, scope: str, *targets: str) -> Condition:
        scope = self._parsed("the scope", scope, values.parse_scope)
        if len(targets) < (3 if operator == "cardinality" else 1):
            needs = "a target, a minimum and a maximum" if operator == "cardinality" else "a target"
            self._refuse(f"{operator.upper()} needs {needs} after its scope.", _FORMS)
        least, most = (1, None) if operator == "in" else (0, 0)
        if operator == "cardinality":
            least = self._parsed("the minimum", targets[-2], values.minimum)
            most = self._parsed("the maximum", targets[-1], values.maximum)
            if most is not None and least > most:
                self._refuse(f"the minimum, {least}, is above the maximum, {most}.", "Swap them.")
            targets = targets[:-2]
        found = (self._parsed("the target", target, _target) for target in targets)
        return AllOf(tuple(Count(tag, scope, least, most, *space) for tag, space in found))

    def _words(self, what: str) -> list[str]:
        words = [self._word(what)]
        while self.take(","):
            words.append(self._word(what))
        return words

    def _word(self, what: str) -> str:
        word = self._next
        if not re.fullmatch(_WORD, word):
            self._expected(what, _FORMS)
        self._advance()
        return self._parsed(what, word, fields.word)

    def _parsed(self, what: str, text: str, parse: Callable[[str], _Value]) -> _Value:
        try:
            return parse(text)
        except BadValueError as error:
            self._refuse(f"{what} {error.predicate}.", error.remedy)

    def _close(self) -> None:
        if not self.take(")"):
            self._expected('")"', "Close each bracket, and write a colon between constraints.")

    def _advance(self) -> None:
        token = next(self._tokens, None)
        self._next, self._position = (token[1], token.start()) if token else ("", self._position)

    def _expected(self, what: str, remedy: str) -> NoReturn:
        found = f"has {quoted(self._next)}" if self._next else "ends"
        self._refuse(f"the placement spec {found} where {what} belongs.", remedy)

    def _refuse(self, cause: str, remedy: str) -> NoReturn:
        raise InputError.of(cause, remedy, self._source.at(self.line))


def _target(text: str) -> tuple[str, tuple[str, str]]:
    """Parse a target into its tag, its namespace and the namespace's owner."""
    *prefix, tag = text.split("/")
    namespace, *owner = prefix or [SELF]
    owners = {SELF: 0, NOT_SELF: 0, ALL: 0, APP_ID: 1, APP_TAG: 1}
    if owners.get(namespace) != len(owner) or not all([tag, *owner]):
        remedy = "Begin it with self/, not-self/, all/, app-id/ID/ or app-tag/NAME/, in lower case."
        raise BadValueError.of(text, "is not a tag in a namespace", remedy)
    return tag, (namespace, "".join(owner))
