"""An approval with `shown_revision`, and the searches of the audit trail that it rests on."""

from datetime import timedelta

import pytest

from authz import FailedPrecondition, paginate
from authz.store import Store, changes
from authz_server.operating.prompt import latest_revision

pytestmark = pytest.mark.stores
MANIFEST = {"capabilities": ["network", "scheduler"]}


def refuse(authority, **where):
    authority.consent(broker_id="w", capabilities=["network"], approved=False, **where)


def refuse_everywhere(authority):
    authority.refuse_everywhere(broker_id="w", capabilities=["network"])


def change_roles_and_back(authority):
    authority.register(broker_id="w", manifest=MANIFEST | {"role_defs": {"guest": {"caps": ["*"]}}})
    authority.register(broker_id="w", manifest=MANIFEST)


@pytest.fixture(params=["consent", "register"])
def approve(request, authority):
    """Submits a prompt that was shown before the test began."""
    shown = authority.register(broker_id="w", manifest=MANIFEST)
    answer = {
        "broker_id": "w",
        "refuse": ["scheduler"],
        "capability_hash": shown.capability_hash,
        "shown_revision": latest_revision(authority),
    }
    if request.param == "consent":
        return lambda: authority.consent(**answer, capabilities=["network"], approved=True)
    return lambda: authority.register(**answer, approve=["network"], manifest=MANIFEST)


@pytest.mark.parametrize("meanwhile", [refuse, refuse_everywhere, change_roles_and_back])
def test_a_stale_prompt_changes_nothing(authority, approve, meanwhile):
    meanwhile(authority)
    before = latest_revision(authority)
    with pytest.raises(FailedPrecondition, match="out of date"):
        approve()
    assert latest_revision(authority) == before


def test_a_refusal_just_after_the_search_is_not_lifted(authority, approve, monkeypatch):
    search = Store.changes

    def search_then_refuse(*arguments):
        found = list(search(*arguments))
        refuse(authority)
        return found

    monkeypatch.setattr(Store, "changes", search_then_refuse)
    with pytest.raises(FailedPrecondition, match="out of date"):
        approve()
    assert not authority.check(broker_id="w", capability="network")


def test_changes_elsewhere_leave_a_prompt_current(authority, approve):
    refuse(authority, cluster="eu")
    authority.register(broker_id="other", manifest={}, actor="w")
    answers = {each.name: each.approved for each in approve().capabilities if each.requested}
    assert answers == {"network": True, "scheduler": False}


@pytest.mark.parametrize("rpc", ["consent", "register"])
def test_the_shared_manifest_is_no_concern_of_a_cluster_that_has_its_own(authority, rpc):
    def approve(**shown):
        if rpc == "consent":
            return authority.consent(**answer, **shown, capabilities=["network"], approved=True)
        return authority.register(**answer, **shown, approve=["network"], manifest=MANIFEST)

    answer = {"broker_id": "w", "cluster": "eu"}
    authority.register(**answer, manifest=MANIFEST)
    shown = latest_revision(authority)
    change_roles_and_back(authority)
    approve(shown_revision=shown)
    assert authority.check(**answer, capability="network")
    shown = latest_revision(authority)
    refuse_everywhere(authority)
    with pytest.raises(FailedPrecondition, match="refused network"):
        approve(shown_revision=shown)


@pytest.mark.parametrize("newest_first", [False, True])
def test_filters_hold_across_batches_and_pages(authority, monkeypatch, newest_first):
    monkeypatch.setattr(changes, "_LATER_BATCH", 2)
    odd = 'ü"%\\'
    for number in range(9):
        actor, broker = (odd, f"b{number}") if number % 4 else ("ada", odd)
        authority.register(broker_id=broker, manifest={"n": number}, actor=actor, caller="key")

    def found(**filters):
        options = {"newest_first": newest_first, "page_size": 1}
        listed = [each.revision for each in paginate(authority.list_changes, **options, **filters)]
        return listed[::-1] if newest_first else listed

    assert found(broker_id=odd) == found(broker_id=odd, actor="key") == [1, 5, 9]
    assert found(actor=odd) == [2, 3, 4, 6, 7, 8]
    assert found(tenant=odd) == []
    first = authority.list_changes().items[0].changed_at
    assert found(actor="ada", start_time=first, end_time=first + timedelta(days=1)) == [1, 5, 9]
    assert found(end_time=first) == []
