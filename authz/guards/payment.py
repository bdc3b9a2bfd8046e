"""Payment data: card numbers and CVV mentions."""

from authz.decision import Denial, Reason


def judge(content: str, *urls: str) -> Denial | None:
    return Denial(Reason.PAYMENT_DATA, "this version cannot scan for payment data; send no content")
