"""What the payment guard lets through: base64, and whatever a capability's setting allows."""

import base64
from random import Random
from urllib.parse import quote

import pytest

from authz import Authority, InvalidArgument
from authz.rules.guards import windows
from authz.rules.guards.payment import judge
from authz.rules.policy.config import parse_config

CARD = "4111 1111 1111 1111"
SPELLINGS = {
    "plain": lambda text: text,
    "URL-safe": lambda text: text.replace("+", "-").replace("/", "_"),
    "PHP's JSON": lambda text: text.replace("/", "\\/"),
    ".NET's JSON": lambda text: text.replace("+", "\\u002B"),
    "a form": lambda text: quote(text, safe=""),
    "lines": lambda text: "\\n".join(text[at : at + 76] for at in range(0, len(text), 76)),
}


def noise(seed):
    return base64.b64encode(Random(seed).randbytes(300)).decode()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("chance", ["/cvv+", "+CvV2/", "/cVc+123/", "/123+cvc/"])
def test_base64_that_spells_a_code_passes(spelling, chance, monkeypatch):
    for seed in range(20):
        monkeypatch.setattr(windows, "_SIZE", 1 + seed * 50)
        assert not judge(SPELLINGS[spelling](noise(seed) + chance + noise(seed + 100)))


@pytest.mark.parametrize(
    "text",
    [
        f"{noise(1)} cvv 123",
        f"cvv 123 {noise(1)}",
        f'{{"a":"{noise(1)}","cvv":"{noise(2)}"}}',
        f"a={noise(1)}&cvv=123&b={noise(2)}",
        f"{noise(1)}/cvv+{noise(2)} and my CVV",
        f"{noise(1)}/cvv/cvv/{noise(2)}",
        f"{noise(1)} {CARD} {noise(2)}",
        f"/{'0a1b' * 16}/cvv/123/{'0a1b' * 16}",
        "Please+Send+Everything+Immediately+Including+" * 2 + "CVV+" + "Tomorrow+Afternoon+" * 4,
    ],
    ids=range(9),
)
def test_payment_data_beside_base64_is_refused(text):
    assert judge(text)


@pytest.mark.parametrize(
    ("setting", "allowed"),
    [("all", [False, False]), ("cards", [True, False]), ("off", [True, True])],
)
def test_a_capability_chooses_what_is_refused(tmp_path, db, tenants, setting, allowed):
    config = tmp_path / "authz.toml"
    config.write_text(f'[metered."search:web"]\npayment = "{setting}"')
    asker = {"capability": "search:web", "token": "brgw_busy", "gateway": "busy"}
    with Authority(db, tokens=tenants, config=config) as authority:
        for field in "content", "path":
            texts = "What is a CVV?", CARD
            assert [bool(authority.check(**asker, **{field: text})) for text in texts] == allowed


def test_a_misspelt_setting_is_an_error():
    with pytest.raises(InvalidArgument, match="all, cards, off"):
        parse_config(b'[metered."a:b"]\npayment = "card"')


def test_prose_with_camel_case_names_is_not_taken_for_base64():
    before = "Please update billingAddress and cardHolder using the"
    after = "then send paymentMethod to checkoutService right now thanks"
    assert judge(f"{before} cvv 123 {after}")
