"""Payment data: card numbers and CVV mentions, in prose, JSON, forms and URLs."""

import re

from authz.rules.guards.cards import holds_card
from authz.values.decision import Denial, Reason

_JSON_SPACE = re.compile(r"\\\\?[bfnrt]")
_JSON_CHARACTER = re.compile(r"\\\\?u([0-9a-fA-F]{4})")
# A "+" after a word is a form-encoded space. Any other "+" may start a phone number, and is kept.
_FORM_SPACE = re.compile(r"\+(?<=[\w.-]\+)", re.ASCII)
# Matches percent-escapes, but not the SQL wildcard before a card number in LIKE '%4242…'.
_PERCENT = re.compile(r"%(?![345][0-9]{14})[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*")

# NFKC normalisation would do much of this, but takes quadratic time over a run of combining marks.
_TO_ASCII = {
    **{chr(0xFEE0 + code): chr(code) for code in range(0x21, 0x7F)},  # full-width
    # Arabic, Persian and Devanagari digits
    **{chr(zero + n): str(n) for zero in (0x660, 0x6F0, 0x966) for n in range(10)},
    **dict.fromkeys("\u00a0\u2002\u2003\u2007\u2008\u2009\u200a\u202f\u3000", " "),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212\u30fc", "-"),
    **dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", ""),  # invisible
}
_LOOKALIKE = re.compile(f"[{''.join(_TO_ASCII)}]")

# "cv" must start a word or follow "card": card_cvv, cardCvv, cvvCode.
_CV = rb"cv(?:(?<![a-z\d]cv)|(?<=cardcv))"
_CVV = re.compile(_CV + rb"(?:v2?|c2|v\d{3,4})(?:code|number)?(?![a-z\d])")
# "CVC" and "security code" also name firms and one-time passwords, so they need 3 or 4 digits too.
_NAME = rb"(?:%bc|security[ _-]?code)" % _CV
_FILLER = rb"(?:[\W_]{0,4}+(?:is|was|the|my|code|number|no)){0,3}"
_CODE = rb"\d{3,4}+(?![a-z\d]|[.-]\d\d\b)"  # not the start of a price or a date
_NAME_THEN_CODE = re.compile(rb"%b%b[\W_]{0,12}+%b" % (_NAME, _FILLER, _CODE))
_CODE_THEN_NAME = re.compile(
    rb"\d(?<![a-z\d.]\d)\d{2,3}+[ (-]{1,3}+(?:is )?(?:the |my )?%b(?![a-z\d])" % _NAME
)


def judge(content: str, *urls: str) -> Denial | None:
    """Denies payment data in the content or the URLs. The denial never quotes what was found."""
    if content and (found := _find(content)):
        return Denial(Reason.PAYMENT_DATA, f"the content holds {found}; remove it and send again")
    for url in dict.fromkeys(urls):
        if url and (found := _find(url)):
            return Denial(Reason.PAYMENT_DATA, f"the URL holds {found}; remove it and send again")
    return None


def _find(text: str) -> str | None:
    # Escapes are decoded twice, to reach JSON inside a form field or a URL inside a query string.
    plain = _to_ascii(_unescape(_unescape(text))).lower()
    if holds_card(plain):
        return "a card number"
    if _mentions_code(plain):
        return "a CVV or security code"
    return None


def _mentions_code(text: bytes) -> bool:
    if b"cv" not in text and b"security" not in text:
        return False
    return bool(_CVV.search(text) or _NAME_THEN_CODE.search(text) or _CODE_THEN_NAME.search(text))


def _unescape(text: str) -> str:
    if "\\" in text:
        text = _JSON_SPACE.sub(" ", text)
        text = _JSON_CHARACTER.sub(lambda escape: chr(int(escape[1], 16)), text)
    if "+" in text:
        text = _FORM_SPACE.sub(" ", text)
    if "%" in text:
        text = _PERCENT.sub(_unquote, text)
    return text


def _unquote(escapes: re.Match[str]) -> str:
    return bytes.fromhex(escapes[0].replace("%", "")).decode(errors="replace")


def _to_ascii(text: str) -> bytes:
    """Maps lookalike characters to ASCII, and every other non-ASCII character to "?".

    A "?" ends a word, so a card is still found in Chinese, which puts no space before a number.
    """
    if not text.isascii():
        text = _LOOKALIKE.sub(lambda found: _TO_ASCII[found[0]], text)
    return text.encode("ascii", errors="replace")
