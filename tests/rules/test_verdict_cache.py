"""A remembered verdict must be the one that would have been worked out."""

import pytest

from authz import Authority, InvalidArgument, Reason
from authz.rules.policy import verdict_cache

WRITE = {"broker_id": "hello", "capability": "rooms.write"}


@pytest.fixture
def remembered(authority):
    authority.register(broker_id="hello", manifest={"capabilities": ["rooms.write"]})
    authority.consent(broker_id="hello", approved=True, capabilities=["rooms.write"])
    assert authority.check(**WRITE)
    return authority


def test_each_repeat_has_its_own_request_id(remembered):
    assert remembered.check(**WRITE, request_id="mine").request_id == "mine"
    assert len({remembered.check(**WRITE).request_id for _ in range(3)}) == 3


@pytest.mark.parametrize(
    "mistake",
    [
        {"request_id": "x" * 257},
        {"request_id": 7},
        {"dry_run": "no"},
        {"role": ""},
        {"cluster": ["default"]},
        {"clutser": "staging"},
    ],
    ids=str,
)
def test_a_malformed_repeat_is_still_malformed(remembered, mistake):
    with pytest.raises(InvalidArgument, match=next(iter(mistake))):
        remembered.check(**WRITE | mistake)


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"cluster": "staging"}, Reason.CONSENT_REQUIRED),
        ({"role": "guest"}, Reason.ROLE_LACKS_CAPABILITY),
        ({"gateway": "acme"}, Reason.TOKEN_MISSING),
        ({"content": "4111 1111 1111 1111"}, Reason.PAYMENT_DATA),
    ],
)
def test_a_repeat_that_says_more_is_judged_on_all_of_it(remembered, more, reason):
    assert remembered.check(**WRITE, **more).reason is reason


@pytest.mark.stores
def test_a_change_made_elsewhere_is_seen_at_once(remembered, db):
    with Authority(db) as other:
        other.consent(broker_id="hello", approved=False, capabilities=["rooms.write"])
    assert remembered.check(**WRITE).reason is Reason.CONSENT_REFUSED


def test_a_new_configuration_is_seen(db, tmp_path):
    config, read = tmp_path / "authz.toml", {"broker_id": "hello", "capability": "rooms.read"}
    config.write_text("[breakers]\nfailures = 5\n")
    with Authority(db, config=config) as authority:
        authority.register(broker_id="hello", manifest={})
        assert authority.check(**read)
        config.write_text('[services.web]\ncapabilities = ["rooms.read"]\nhosts = ["example.com"]')
        authority.reload()
        assert authority.check(**read).reason is Reason.TARGET_MISSING


def test_new_names_cannot_grow_the_memory(remembered, monkeypatch):
    monkeypatch.setattr(verdict_cache, "_MOST_VERDICTS", 10)
    for number in range(95):
        remembered.check(broker_id="hello", capability=f"new_{number}")
    assert 0 < len(remembered._core._snapshot().verdicts) <= 10
