"""What comes along when a file is copied from a terminal or a chat: prompts, and code fences."""

import re

_USER = rb"[\w.-]{1,64}@[\w.-]{1,253}"
_FOLDER = rb"[^\s$#%|,;]{1,500}"
_PROMPT = (
    rb"(?:\([\w.-]+\) )?(?:"
    + rb"(?:\[%s %s\]|%s[: ]%s ?|-?\w*sh-[0-9.]+)[$#%%]" % (_USER, _FOLDER, _USER, _FOLDER)
    + rb"|(?:PS )?[A-Z]:\\[^>\r\n]*>|[$%]|\xe2\x9d\xaf)"
)
_COMMAND = rb"(?:[ \t](?>\\\r?\n|[^\r\n])*+)?"
_FENCE = rb"```[\w-]*[ \t]*"
_ABOVE = re.compile(rb"(?:\s*+(?:%s%s|%s)(?=[\r\n]))+" % (_PROMPT, _COMMAND, _FENCE))
_BELOW = re.compile(rb"(?<=[\r\n])(?:(?:%s|```)\s*+)+\Z" % _PROMPT)
_NEAR = 2**12
"""Bytes from either end within which they are looked for."""


def unpasted(text: bytes) -> bytes:
    """Blank lines take their place, so that messages give the lines of the file as it is."""
    above = _ABOVE.match(text, 0, _NEAR)
    below = _BELOW.search(text, max(len(text) - _NEAR, above.end() if above else 0))
    if not (above or below):
        return text
    blanks = re.sub(rb"[^\r\n]+", b"", above[0]) if above else b""
    return blanks + memoryview(text)[above.end() if above else 0 : below.start() if below else None]
