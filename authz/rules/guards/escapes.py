"""Decodes JSON escapes, form spaces, percent-escapes and lookalike characters to plain ASCII.

A text's escapes are split out and decoded together, which is far cheaper than a callback for each.
"""

import re
from collections.abc import Callable, Iterable, Iterator

# A JSON escape has two backslashes when it is inside another JSON string.
_JSON_SPACE = re.compile(r"\\\\?+[bfnrt]")
_JSON_CHARACTERS = re.compile(r"\\\\?+(u[0-9a-fA-F]{4}(?:\\\\?+u[0-9a-fA-F]{4})*+)")
# A "+" after a word is a form-encoded space. Any other "+" may start a phone number, and is kept.
_FORM_SPACE = re.compile(r"\+(?<=[\w.-]\+)", re.ASCII)
# Matches percent-escapes, but not the SQL wildcard before a card number in LIKE '%4242…'.
_PERCENT = re.compile(r"%(?![345][0-9]{14})([0-9a-fA-F]{2}(?:%[0-9a-fA-F][0-9a-fA-F])*+)")

# NFKC normalisation would do much of this, but takes quadratic time over a run of combining marks.
_TO_ASCII = {
    **{chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)},  # full-width
    # Arabic, Persian and Devanagari digits
    **{chr(zero + n): str(n) for zero in (0x660, 0x6F0, 0x966) for n in range(10)},
    **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\u30fc", "-"),
    **dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", ""),  # invisible
}
_LOOKALIKES = re.compile("([{0}][{0}]*+)".format("".join(_TO_ASCII)))
_TRANSLATION = str.maketrans({"\0": "\0", **_TO_ASCII})


def decode(text: str) -> bytes:
    """Returns the text as ASCII, without its escapes."""
    for mark, step, _ in _STEPS:
        if mark in text:
            text = step(text)
    return _to_ascii(text)


def decode_pieces(pieces: Iterable[str]) -> Iterator[bytes]:
    """Yields what `decode` returns for the joined pieces, wherever the text was cut."""
    for mark, step, unfinished in _STEPS:
        pieces = _apply(mark, step, _recut(pieces, unfinished))
    return map(_to_ascii, pieces)


def _apply(mark: str, step: Callable[[str], str], pieces: Iterable[str]) -> Iterator[str]:
    return (step(piece) if mark in piece else piece for piece in pieces)


def _recut(pieces: Iterable[str], unfinished: re.Pattern[str]) -> Iterator[str]:
    """Moves the unfinished end of each piece to the start of the next piece."""
    held = ""
    for piece in pieces:
        text = held + piece
        found = unfinished.search(text, max(0, len(text) - _LONGEST_UNFINISHED))
        held = found[0] if found else ""
        yield text.removesuffix(held)
    yield held


def _decode_json(text: str) -> str:
    return _replace_runs(_JSON_CHARACTERS, _unescape, _JSON_SPACE.sub(" ", text))


def _decode_form(text: str) -> str:
    return _FORM_SPACE.sub(" ", text)


def _decode_percent(text: str) -> str:
    return _replace_runs(_PERCENT, _unquote, text)


def _to_ascii(text: str) -> bytes:
    """Maps lookalike characters to ASCII, and every other non-ASCII character to "?".

    A "?" ends a word, so a card is still found in Chinese, which puts no space before a number.
    """
    if not text.isascii():
        text = _replace_runs(_LOOKALIKES, lambda runs: runs.translate(_TRANSLATION), text)
    return text.encode("ascii", errors="replace")


def _replace_runs(pattern: re.Pattern[str], convert: Callable[[str], str], text: str) -> str:
    """Replaces every match with its converted group, in one call of `convert`.

    `convert` gets the groups with a NUL between them, and must add no NUL of its own. It decodes
    an escaped NUL to another control character, which the guard treats alike.
    """
    parts = pattern.split(text)
    if len(parts) > 1:
        parts[1::2] = convert("\0".join(parts[1::2])).split("\0")
    return "".join(parts)


def _unescape(runs: str) -> str:
    escapes = runs.replace("u0000", "u0001").encode().translate(None, b"\\").replace(b"u", b"\\u")
    return escapes.decode("unicode_escape")


def _unquote(runs: str) -> str:
    pairs = runs.replace("00", "01").replace("\0", "00").replace("%", " ")
    return bytes.fromhex(pairs).decode(errors="replace")


# Each of these matches the end of a piece that cannot be decoded without the next piece.
_UNFINISHED_JSON = re.compile(r"\\\\?(?:u[0-9a-fA-F]{0,3})?\Z")
_UNFINISHED_FORM = re.compile(r"[\w.-]\Z", re.ASCII)
_UNFINISHED_PERCENT = re.compile(
    r"""
    (?: %[c-f][\da-f] (?:%[89ab][\da-f]){0,3}    # the bytes of one UTF-8 character
      | %[\da-f]{2} )?                           # after an escape, a "%" is never a wildcard
    %[\da-f]{0,14} \Z                            # an escape, or a wildcard and part of a card
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_LONGEST_UNFINISHED = 27

# Escapes are decoded twice, to reach JSON inside a form field or a URL inside a query string.
_STEPS = 2 * (
    ("\\", _decode_json, _UNFINISHED_JSON),
    ("+", _decode_form, _UNFINISHED_FORM),
    ("%", _decode_percent, _UNFINISHED_PERCENT),
)
