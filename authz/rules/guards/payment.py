"""Payment data: card numbers and CVV mentions, in prose, JSON, forms and URLs."""

import re

from authz.rules.guards.cards import holds_card
from authz.rules.guards.windows import windows
from authz.values.decision import Denial, Reason

# "cv" must start a word or follow "card": card_cvv, cardCvv, cvvCode.
_CV = rb"cv(?:(?<![a-z\d]cv)|(?<=cardcv))"
_CVV = re.compile(_CV + rb"(?:v2?|c2|v\d{3,4})(?:code|number)?(?![a-z\d])")
# "CVC" and "security code" also name firms and one-time passwords, so they need 3 or 4 digits too.
_SECURITY = rb"security[ _-]?code"
_NAME = rb"(?:%bc|%b)" % (_CV, _SECURITY)
_FILLER = rb"(?:[\W_]{0,4}+(?:is|was|the|my|code|number|no)){0,3}"
_CODE = rb"\d{3,4}+(?![a-z\d]|[.-]\d\d\b)"  # not the start of a price or a date
_NAME_THEN_CODE = re.compile(rb"%b%b[\W_]{0,12}+%b" % (_NAME, _FILLER, _CODE))
_CODE_THEN_NAME = re.compile(
    rb"\d(?<![a-z\d.]\d)\d{2,3}+[ (-]{1,3}+(?:is )?(?:the |my )?%b(?![a-z\d])" % _NAME
)
# Each of these starts with a literal, which `re` finds far sooner than the patterns above.
_CVV_OR_CVC = re.compile(_CV + rb"[vc]")
_SECURITY_CODE = re.compile(_SECURITY)


def judge(content: str, *urls: str) -> Denial | None:
    """Denies payment data in the content or the URLs. The denial never quotes what was found."""
    if content and (found := _find(content)):
        return Denial(Reason.PAYMENT_DATA, f"the content holds {found}; remove it and send again")
    for url in dict.fromkeys(urls):
        if url and (found := _find(url)):
            return Denial(Reason.PAYMENT_DATA, f"the URL holds {found}; remove it and send again")
    return None


def _find(text: str) -> str | None:
    has_code = False
    for plain, start, stop in windows(text):
        if holds_card(plain, start, stop):
            return "a card number"
        has_code = has_code or _mentions_code(plain, start, stop)
    return "a CVV or security code" if has_code else None


def _mentions_code(text: bytes, start: int, stop: int) -> bool:
    if not (_CVV_OR_CVC.search(text) or _SECURITY_CODE.search(text)):
        return False
    return any(
        (found := pattern.search(text, start)) and found.start() < stop
        for pattern in (_CVV, _NAME_THEN_CODE, _CODE_THEN_NAME)
    )
