"""Card numbers in lower-case ASCII text: a card's layout, an issuer's prefix and length, and Luhn.

Every pattern opens with a character that prose seldom holds and only then looks behind, which
lets `re` skip ahead. Every repeat is bounded or possessive, so a scan is linear.
"""

import re

# The first four digits, from and to, and the lengths issued under them.
_ISSUERS = (
    (1001, 1999, {15}),  # UATP; a Unix time has 10, 13, 16 or 19 digits
    (2200, 2204, {16, 17, 18, 19}),  # Mir
    (2221, 2720, {16}),  # Mastercard
    (3000, 3059, {14, 16}),  # Diners Club
    (3400, 3499, {15}),  # American Express
    (3528, 3589, {16, 17, 18, 19}),  # JCB
    (3600, 3699, {14, 16}),  # Diners Club
    (3700, 3799, {15}),  # American Express
    (3800, 3999, {14, 16}),  # Diners Club
    (4000, 4999, {13, 16, 19}),  # Visa
    (5000, 5099, {16, 17, 18, 19}),  # Maestro, Dankort, Elo, Verve
    (5100, 5599, {16}),  # Mastercard
    (5600, 6999, {16, 17, 18, 19}),  # Maestro, Discover, UnionPay, RuPay
    (6200, 6299, {14, 15}),  # UnionPay
    (7050, 7059, {17}),  # BP fuel cards
    (8100, 8299, {16, 19}),  # UnionPay, RuPay
    (9792, 9792, {16}),  # Troy
)
_PREFIXES = {
    length: {
        p for low, high, lengths in _ISSUERS if length in lengths for p in range(low, high + 1)
    }
    for length in range(13, 20)
}

_DIGITS = b"0123456789"
_SEPARATORS = b" \t\r\n-.+"
_ZEROED = bytes.maketrans(_DIGITS, b"0000000000")
_DOUBLED = bytes.maketrans(_DIGITS, b"0246813579")

_NOT_CARDS = (
    # A UUID, from its first dash.
    re.compile(rb"-(?:[\da-f]{4}-){3}[\da-f]{12}\b"),
    # A phone number, which has at most 15 digits.
    re.compile(rb"\+(?:\d{8,15}+|\d(?:[ .-]?\d){7,14}+(?![ .-]\d))(?!\d)"),
    # A decimal, which has one point. A lone ".0" is an integer that passed through a float.
    re.compile(rb"\d(?<![\d.]\d)\d*+\.(?!0\b)\d++(?!\.\d)"),
)

# Only the first four digits are consumed, so that every group is tried as the start of a card.
_LAYOUT = re.compile(
    rb"""
    ([1-9]\d{3}) (?<![a-z\d]\d{4})
    (?=
        (   \d{9,15}+                           # plain
          | ~? \d{4} ~? \d{4} ~? \d{4}          # 4-4-4-4, with any of its gaps left out
          | ~ \d{4} (?: ~ \d{4} ~ \d{1,3}+      # 4-4-4-3 and shorter
                      | ~ \d{5}                 # 4-4-5
                      | \d ~ \d{6}              # 4-5-6
                      | \d{2} ~ \d{4,5}+        # 4-6-4, 4-6-5
                      | \d{4} ~ \d{5} )         # 4-8-5
          | (?: [ -] \d{3} ){3}                 # 4-3-3-3, but not a port and an IP address
          | \d ~ \d{9} ~ \d{3}                  # 5-9-3
          | \d{2} ~ \d{13}                      # 6-13
        ) (?![a-z\d])
        ( (?<=\D\d{4}) ~ \d{1,3}+ (?![a-z\d]) )?    # a longer card's end, or a neighbour
    )
    """.replace(b"~", b"(?:[%s]{1,3}+)" % re.escape(_SEPARATORS)),
    re.VERBOSE,
)


def holds_card(text: bytes) -> bool:
    if b"0" * 13 not in text.translate(_ZEROED, _SEPARATORS):
        return False
    for pattern in _NOT_CARDS:
        text = pattern.sub(b"|", text)
    for head, rest, end in map(re.Match.groups, _LAYOUT.finditer(text)):
        if _is_card(head + rest) or (end and _is_card(head + rest + end)):
            return True
    return False


def _is_card(number: bytes) -> bool:
    digits = number.translate(None, _SEPARATORS)
    if int(digits[:4]) not in _PREFIXES[len(digits)]:
        return False
    luhn = digits[::-2] + digits[-2::-2].translate(_DOUBLED)
    return (sum(luhn) - ord("0") * len(luhn)) % 10 == 0
