"""Bytes in whatever encoding they were saved, as UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import suppress

from moorage.model.errors import InputError, Origin

LINE_ENCODINGS = ("utf-8", "cp1252", "latin-1")
"""Tried in turn. Windows-1252 is Latin-1 with letters in place of most control codes."""

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_RUN = 2**16


def as_utf8(raw: bytes, origin: Origin) -> bytes:
    if declared := _declared_encoding(raw):
        try:
            raw = raw.decode(declared).lstrip("\ufeff").encode()
        except UnicodeDecodeError:
            cause = f"begins as {declared.upper()} text, but is damaged or not text."
            raise InputError.of(cause, "Save it again, as UTF-8.", origin) from None
    if b"\0" in raw:
        remedy = "Give a workload file, a job log or a history."
        raise InputError.of("is not text: it holds a NUL byte.", remedy, origin)
    raw = raw.removesuffix(b"\x1a")  # DOS tools end a file with Ctrl-Z.
    if raw.isascii():
        return raw
    raw = raw.replace(b"\n" + codecs.BOM_UTF8, b"\n")  # Where files were joined.
    if all(map(_is_utf8, runs_of_lines(raw))):
        return raw
    return b"".join(map(_recoded, runs_of_lines(raw)))


def runs_of_lines(data: bytes) -> Iterator[bytes]:
    """A large file is decoded in these, so that it is never held twice."""
    start = 0
    while start < len(data):
        end = data.find(b"\n", start + _RUN) + 1 or len(data)
        yield data[start:end]
        start = end


def _declared_encoding(raw: bytes) -> str | None:
    """By the byte-order mark; or by the zero bytes that ASCII has in UTF-16."""
    for mark, encoding in _MARKS.items():
        if raw.startswith(mark):
            return encoding
    even, odd = raw[0:200:2].count(0), raw[1:200:2].count(0)
    if abs(even - odd) > len(raw[:200]) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _is_utf8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True


def _recoded(run: bytes) -> bytes:
    """Line by line: a log holds names from many terminals, and one must not garble the others."""
    if _is_utf8(run):
        return run
    return "".join(map(_decoded, run.splitlines(keepends=True))).encode()


def _decoded(line: bytes) -> str:
    *strict, any_bytes = LINE_ENCODINGS
    for encoding in strict:
        with suppress(UnicodeDecodeError):
            return line.decode(encoding)
    return line.decode(any_bytes)
